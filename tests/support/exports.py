"""Bundles that several tests share."""

import functools

from edgeplant import workflows


def exporter(run_of, tmp_path_factory):
    """(task, engine, precision) -> the folder of a bundle of `run_of(task)`, exported once."""

    @functools.cache
    def export(task, engine="onnxruntime", precision="fp32"):
        folder = tmp_path_factory.mktemp(f"{task}-{engine}-{precision}")
        workflows.export(run_of(task).folder, folder, {"export.engine": engine, "export.precision": precision})
        return folder

    return export
