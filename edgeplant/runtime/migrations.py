"""Every allowance for a file that an earlier edgeplant wrote.

Readers call these functions on the parsed document, and then see only the present format. The module works on plain
documents and imports nothing of ours, so that any layer can use it. It spells out its values for the same reason: they
describe old files, and must not follow a default that changes. A key that is merely absent where it does not apply
needs no migration: its dataclass field has a default.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

Document = dict[str, Any]

# Settings that an old run's recipe.yaml lacks, each with the value under which that run was trained.
SETTINGS_ADDED_TO_RUNS: Mapping[str, Any] = {"model.reduced_jpeg": False}
# How a bundle read its dataset, if its provenance has no `reading`.
FIRST_READING: Mapping[str, Any] = {"rules": 1}

_OUTLINE_DIGEST = re.compile(r"\[\w*]")
_RUN_IN_STUDY = re.compile(r".*/(work/run-\d+(?:/\w+)*)")
_FIRST_DATA_KEYS = {"sources", "format", "classes", "mask_values", "label_column", "class_folder", "unlabelled"}
_POSITION_LENGTH = 4  # particle, iteration, coordinates, device index
_UNAIDED_PLAN = {"parent": None, "teacher": None, "further": False}


def is_same_data(stored: str, fingerprint: str) -> bool:
    """Whether a stored fingerprint is of this dataset. An old one lacks the parts in brackets, which cover outlines."""
    return stored in (fingerprint, _OUTLINE_DIGEST.sub("", fingerprint))


def path_in_moved_study(stored: str) -> str | None:
    """The end of an absolute path by which an old study's recipe names a run in its work/, such as `work/run-18`."""
    match = _RUN_IN_STUDY.fullmatch(stored.replace("\\", "/"))
    return match[1] if match else None


def upgrade_recipe(recipe: Document) -> Document:
    """Give a stored recipe from before `data.rules` the first rules. Only a stored one spells out every key."""
    data = recipe.get("data")
    if isinstance(data, dict) and data.keys() >= _FIRST_DATA_KEYS and "rules" not in data:
        return {**recipe, "data": {**data, "rules": 1}}
    return recipe


def upgrade_manifest(manifest: Document) -> Document:
    """Upgrade a manifest.json from before bundles could hold two models, or decode JPEGs at a reduced scale."""
    models = []
    for model in manifest["models"]:
        preprocess = {"reduced_jpeg": False, **model["preprocess"]}
        models.append({"classes": [], "references": "references.npz", **model, "preprocess": preprocess})
    return {"vote": None, **manifest, "models": models}


def upgrade_study(study: Document) -> Document:
    """Upgrade a study.json from before a study could have several devices, or had a reference (version 1)."""
    devices = {name: _upgrade_outcome(outcome) for name, outcome in study.get("devices", {}).items()}
    return {**_upgrade_outcome(study), "devices": devices}


def _upgrade_outcome(outcome: Document) -> Document:
    """Only the winner was scored on test, so nothing stands beside it until the study is extended."""
    absent = {"reference": None, "fastest": None, "winner_summary": None, "speed_cost": None}
    return {**absent, "advice": [], "why_lost": {}, **outcome}


def upgrade_trial(trial: Document) -> Document:
    """Upgrade a line of trials.jsonl from before trials recorded their `training`.

    A trial that trained its own weights and was scored gets a record with no curve, whose `val_error` is that of its
    bundle. Any other gets None.
    """
    if trial.get("training"):
        return trial
    training = None
    if trial.get("trained_in") == trial["number"] and trial.get("value") is not None:
        training = {**_UNAIDED_PLAN, "val_error": 1 - trial["value"], "stopped": False}
    return {**trial, "training": training}


def upgrade_resume_state(state: Document) -> Document:
    """Upgrade a study's work/progress.json from before warm starts, teachers and several devices.

    `epochs` becomes a `plan`, and each position gets the index of the only device. An empty `names` means that the
    devices have the names that they are given on resuming.
    """
    upgraded = {"plan": None, "names": [], **state}
    epochs = upgraded.pop("epochs", None)
    if epochs and not upgraded["plan"]:
        upgraded["plan"] = {"epochs": epochs, **_UNAIDED_PLAN}
    upgraded["positions"] = [
        position if len(position) == _POSITION_LENGTH else [*position, 0] for position in state.get("positions", [])
    ]
    return upgraded
