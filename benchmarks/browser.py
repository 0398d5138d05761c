"""A search's winner in Chromium: its time beside the bare engine's, its labels beside `eval`'s, and the app's size."""

from benchmarks import WORK, Figures, classifiers, dataset_folder
from benchmarks.app_load import first_load
from benchmarks.browser_runtime import compare
from edgeplant import workflows

BUNDLE = WORK / "browser"
FOR_BROWSERS = {"export.engine": "onnxruntime", "export.precision": "int8", "export.cpu_kind": "wasm"}


def prepare() -> None:
    """The model comes from the part `classifiers`, so there is nothing to train."""


def measure() -> Figures:
    search = classifiers.LIMITED
    if not BUNDLE.exists():
        workflows.export(classifiers.study_of(search) / "run", BUNDLE, FOR_BROWSERS)
    return {"runtime": compare(BUNDLE, dataset_folder(search.dataset)), "app": first_load(BUNDLE)}
