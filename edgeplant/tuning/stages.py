"""Which stage of a trial each searched recipe key belongs to: the training, or the export that follows it."""

from __future__ import annotations

from edgeplant.search.space import Settings


def is_export_key(name: str) -> bool:
    """Whether a variable can change with no new training."""
    return name.startswith("export.")


def affects_latency(name: str) -> bool:
    """Whether a variable changes the exported graph, and not only the values of its weights."""
    return not name.startswith(("train.", "export.calibration."))


def training_settings(settings: Settings) -> Settings:
    """The part of a candidate's settings that decides its weights."""
    return {name: value for name, value in settings.items() if not is_export_key(name)}


def training_key(settings: Settings) -> str:
    """A key that is equal for candidates that can share weights."""
    return repr(training_settings(settings))
