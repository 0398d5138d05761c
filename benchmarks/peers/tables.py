"""The races' figures as tables, each between its two marks in docs/benchmarks.md, and as docs/peers.png."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from edgeplant.runtime.machine import machine_info

DOCS = Path(__file__).parents[2] / "docs"
Figures = dict[str, Any]
Rows = Iterator[Sequence[str]]  # the header first
OURS, SQUARE, SHAPED = "edgeplant, 640x384", "Ultralytics, 640x640", "Ultralytics, 640x384"
ENGINES = {"openvino": "OpenVINO", "onnxruntime": "ONNX Runtime"}


def _each(rounds: Iterable[Figures], key: str) -> np.ndarray:
    return np.array([each[key] for each in rounds])


def _ratio(above: Sequence[float], below: Sequence[float], least: float = 0, most: float = np.inf) -> str:
    """The median and quartiles over the rounds."""
    low, middle, high = np.percentile(np.divide(above, below), (25, 50, 75))
    return f"**{middle:.2f}x** ({low:.2f} to {high:.2f})" + ("" if least <= middle <= most else ", **missed**")


def targets(figures: Figures) -> Rows:
    yield "Against Ultralytics", "Target", "Measured"
    for engine, peer, least in (
        *(("openvino", SQUARE, 1.8), ("openvino", SHAPED, 1.1)),
        *(("onnxruntime", SQUARE, 1.7), ("onnxruntime", SHAPED, 0)),
    ):
        theirs, ours = (_each(figures[engine][name]["turns"], "whole_ms") for name in (peer, OURS))
        what = "its default 640x640" if peer == SQUARE else "it also at 640x384"
        yield f"Speed on {ENGINES[engine]}, {what}", f"{least}x or more" * bool(least), _ratio(theirs, ours, least)
    theirs, ours = (_each(figures["onnxruntime"][name]["turns"], "whole_ms") for name in (f"{SHAPED}, FP32", OURS))
    yield "The same, it in FP32", "", _ratio(theirs, ours)
    rates = figures["folder"]["per_second"]
    yield "A folder of 12-megapixel photos, its default 640x640", "2x or more", _ratio(rates[OURS], rates[SQUARE], 2)
    yield "The same, it also at 640x384", "", _ratio(rates[OURS], rates[SHAPED])
    for key, what in (("seconds", "Time to the first result"), ("peak_mb", "Peak memory")):
        for engine, title in ENGINES.items():
            ours, theirs = (_each(figures["start"][f"{engine} {side}"], key) for side in ("edgeplant", "Ultralytics"))
            yield f"{what} on {title}", "0.25x or less", _ratio(ours, theirs, most=0.25)
    seconds = float(np.median(_each(figures["start"]["help"], "seconds")))
    yield "`edgeplant --help`, by itself", "0.3 s or less", f"**{seconds:.2f} s**" + ", **missed**" * (seconds > 0.3)


def frames(engine: str, figures: Figures) -> Rows:
    yield ENGINES[engine], "Whole call", "Engine", "Boxes in a frame", "Same as the reference", "F1 on the labels"
    for name, own in figures[engine].items():
        times = (f"{np.median(_each(own['turns'], key)):.1f} ms" for key in ("whole_ms", "engine_ms"))
        yield name, *times, f"{own['boxes']:.1f}", f"{own['same']:.1%}", f"{100 * own['f1']:.1f}"


def folder(figures: Figures) -> Rows:
    yield "OpenVINO", "Photos a second"
    yield from ((name, f"{np.median(own):.1f}") for name, own in figures["folder"]["per_second"].items())


def reduced(figures: Figures) -> Rows:
    own = figures["folder"]["reduced"]
    yield "F1, decoded in full", "F1, decoded at a quarter", "Same boxes"
    yield f"{100 * own['whole_f1']:.1f}", f"{100 * own['f1']:.1f}", f"{own['same']:.1%}"


def start(figures: Figures) -> Rows:
    yield "", "To the first result", "Peak memory"
    for engine, title in ENGINES.items():
        for side in ("Ultralytics", "edgeplant"):
            seconds, mb = (
                np.median(_each(figures["start"][f"{engine} {side}"], key)) for key in ("seconds", "peak_mb")
            )
            yield f"{side} on {title}", f"{seconds:.2f} s", f"{mb:.0f} MB"


def tasks(figures: Figures) -> Rows:
    yield "Milliseconds", "Engine", "In the engine", "Before it", "After it", "Allowed outside", "Outside"
    for task, engines in figures["tasks"].items():
        for engine, own in engines.items():
            allowed, outside = own["engine"] / 10 + 0.3, own["preprocess"] + own["postprocess"]
            times = (f"{ms:.2f}" for ms in (own["engine"], own["preprocess"], own["postprocess"], allowed))
            yield f"`{task}`", ENGINES[engine], *times, f"**{outside:.2f}**" + ", **missed**" * (outside > allowed)


def search(figures: Figures) -> Rows:
    parts = figures["search"]["seconds"]
    yield "Trials", *(name.capitalize() for name in parts)
    yield str(figures["search"]["trials"]), *(f"{seconds / sum(parts.values()):.0%}" for seconds in parts.values())


TABLES: dict[str, Callable[[Figures], Rows]] = {
    **{table.__name__: table for table in (targets, folder, reduced, start, tasks, search)},
    **{engine: partial(frames, engine) for engine in ENGINES},
}


def plot(figures: Figures) -> None:
    figure = Figure((9, 2.8), layout="constrained")
    for axes, (engine, title) in zip(figure.subplots(1, 2, sharey=True), ENGINES.items(), strict=True):
        names = list(figures[engine])[::-1]
        inside, whole = (
            np.array([np.median(_each(figures[engine][name]["turns"], key)) for name in names])
            for key in ("engine_ms", "whole_ms")
        )
        axes.barh(names, inside, color="#3b7a57", label="in the engine")
        bars = axes.barh(names, whole - inside, left=inside, color="#e0a030", label="outside it")
        axes.bar_label(bars, [f"{ms:.0f}" for ms in whole], padding=3)
        axes.set(title=title, xlabel="ms for a 1280x720 frame", xlim=(0, 1.12 * whole.max()))
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(DOCS / "peers.png", dpi=100)


def write(figures: Figures, threads: int) -> None:
    """A table whose race has not run stays as it is."""
    machine, packages = machine_info().to_dict(), ("ultralytics-opencv-headless", "openvino", "onnxruntime")
    versions = "Ultralytics {}, OpenVINO {} and ONNX Runtime {}".format(*map(version, packages))
    blocks = {"machine": f"{machine['cpu']} (`{machine['cpu_kind']}`), {threads} threads, with {versions}."}
    for name, table in TABLES.items():
        try:
            header, *rows = table(figures)
        except KeyError:
            continue
        blocks[name] = "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
    page = (DOCS / "benchmarks.md").read_text()
    for name, block in blocks.items():
        marks = f"<!-- {name} -->", f"<!-- /{name} -->"
        page = re.sub(".*?".join(marks), f"{marks[0]}\n\n{block}\n\n{marks[1]}", page, flags=re.S)
        print(block, end="\n\n")
    (DOCS / "benchmarks.md").write_text(page)
    if ENGINES.keys() <= figures.keys():
        plot(figures)
