"""The public Python functions, one for each command. Each imports its libraries on first use.

DATA is a dataset folder or file, a recipe file, or a shipped recipe's name. `overrides` maps dotted recipe keys,
such as `train.epochs`, to values. Progress and warnings go to the `edgeplant` logger, which a notebook shows.
What one function returns stands for its folder in the next. With `overwrite`, one replaces its own earlier output.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from edgeplant.runtime.errors import require
from edgeplant.runtime.notebook import show_log_in_notebook

if TYPE_CHECKING:
    from edgeplant.workflows._adapt import adapt as adapt
    from edgeplant.workflows._app import app as app
    from edgeplant.workflows._app import app_template as app_template
    from edgeplant.workflows._audit import audit as audit
    from edgeplant.workflows._compare import compare as compare
    from edgeplant.workflows._compose import compose as compose
    from edgeplant.workflows._convert import convert as convert
    from edgeplant.workflows._crops import crops as crops
    from edgeplant.workflows._demo import demo as demo
    from edgeplant.workflows._deploy import deploy as deploy
    from edgeplant.workflows._deploy import roll_back as roll_back
    from edgeplant.workflows._devices import check_device as check_device
    from edgeplant.workflows._devices import list_devices as list_devices
    from edgeplant.workflows._devices import selftest as selftest
    from edgeplant.workflows._evaluate import evaluate as evaluate
    from edgeplant.workflows._explain import explain as explain
    from edgeplant.workflows._export import export as export
    from edgeplant.workflows._fetch import fetch as fetch
    from edgeplant.workflows._inspect import inspect_data as inspect_data
    from edgeplant.workflows._predict import predict as predict
    from edgeplant.workflows._profile import profile as profile
    from edgeplant.workflows._retrain import retrain as retrain
    from edgeplant.workflows._search import search as search
    from edgeplant.workflows._suggest import suggest as suggest
    from edgeplant.workflows._sweep import sweep as sweep
    from edgeplant.workflows._train import cross_validate as cross_validate
    from edgeplant.workflows._train import train as train

_MODULE_OF = {
    "adapt": "_adapt",
    "app": "_app",
    "app_template": "_app",
    "audit": "_audit",
    "check_device": "_devices",
    "compare": "_compare",
    "compose": "_compose",
    "convert": "_convert",
    "crops": "_crops",
    "cross_validate": "_train",
    "demo": "_demo",
    "deploy": "_deploy",
    "evaluate": "_evaluate",
    "explain": "_explain",
    "export": "_export",
    "fetch": "_fetch",
    "inspect_data": "_inspect",
    "list_devices": "_devices",
    "predict": "_predict",
    "profile": "_profile",
    "retrain": "_retrain",
    "roll_back": "_deploy",
    "search": "_search",
    "selftest": "_devices",
    "suggest": "_suggest",
    "sweep": "_sweep",
    "train": "_train",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    show_log_in_notebook()
    return getattr(require(f"{__name__}.{_MODULE_OF[name]}"), name)
