"""Bundles that several tests share."""

import functools

from edgeplant import workflows


def exporter(run_of, tmp_path_factory):
    """Make a function of a task, an engine and a precision that exports `run_of(task)` once, and gives the folder."""

    @functools.cache
    def export(task, engine="onnxruntime", precision="fp32"):
        folder = tmp_path_factory.mktemp(f"{task}-{engine}-{precision}")
        workflows.export(run_of(task).folder, folder, {"export.engine": engine, "export.precision": precision})
        return folder

    return export
