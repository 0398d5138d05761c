"""The dummy engine's runtime module."""

import abacus_interpreter


class DummyEngine:
    def __init__(self, model_file, threads, options):
        self._interpreter = abacus_interpreter.Interpreter(model_file.read_bytes())
        self.details = {"version": abacus_interpreter.__version__, "provider": "CPU", "float_type": "f32"}

    def run(self, pixels):
        return self._interpreter.invoke(pixels[None])


def providers():
    return ["CPU"]


open_engine = DummyEngine
