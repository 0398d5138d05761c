"""Read a model's own dataset as its training did, so that scoring needs none of those settings again."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from edgeplant.data.dataset import Dataset, Skipped
from edgeplant.data.exclusions import EXCLUDED, name_digest
from edgeplant.data.label_map import load_label_map, orient_label_map
from edgeplant.data.load import load_dataset
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.run import Run

if TYPE_CHECKING:
    from edgeplant.pipeline.eval_model import EvalModel

log = logging.getLogger("edgeplant")
_EXCLUDED_KEY = "excluded"  # beside the settings: the digests of the names that data.exclude listed


def reading_settings(run: Run) -> dict[str, Any]:
    """Return how a run read its dataset, with no path that leads out of it and no photo's name. Bundles keep this."""
    data = run.recipe.data
    left_out = {"root", "split", "group_by", "exclude", "added"}
    settings = data.model_dump(mode="json", exclude=left_out, exclude_none=True)
    if any(source.is_outside for source in data.sources or ()):
        del settings["sources"]
    if isinstance(data.label_map, str):
        del settings["label_map"]
        with suppress(EdgeplantError):  # the file may be gone, and then eval asks for it
            settings["label_map"] = dict(load_label_map(data.label_map).targets)
    if names := [each["name"] for each in run.info.skipped or () if each["reason"].endswith(EXCLUDED)]:
        settings[_EXCLUDED_KEY] = sorted(map(name_digest, names))
    return settings


def read_for_scoring(model: EvalModel, settings: DataSettings) -> Dataset:
    """Read a dataset, with no split of ours. In the model's own, what is not set is as it was in training."""
    stored = dict(model.reading_settings)
    excluded = set(stored.pop(_EXCLUDED_KEY, ()))
    stored = {key: value for key, value in stored.items() if key in DataSettings.model_fields}
    as_trained = DataSettings.model_validate(stored | settings.model_dump(include=settings.model_fields_set))
    if model.trained_on.digests and (excluded or as_trained.model_dump() != settings.model_dump()):
        # Only its photos show whether it is the model's own, so it is read on trial.
        with _log_held_back() as records:
            try:
                dataset = load_dataset(orient_label_map(as_trained, model.classes), make_split=False)
            except EdgeplantError:
                dataset = None
        if dataset is not None and _is_own(model, dataset):
            for record in records:
                log.handle(record)
            if "exclude" in settings.model_fields_set:
                return dataset
            names = (sample.name for sample in dataset.samples if name_digest(sample.name) in excluded)
            return dataset.without(Skipped(name, f"training's list {EXCLUDED}") for name in names)
    return load_dataset(orient_label_map(settings, model.classes), make_split=False)


def _is_own(model: EvalModel, dataset: Dataset) -> bool:
    """A run knows its val and test photos too, and so one split's folder as well as the whole."""
    held_out = {digest for split in ("val", "test") for digest in model.splits.get(split, {}).values()}
    return model.owns(dataset) or any(sample.digest in held_out for sample in dataset.samples)


@contextmanager
def _log_held_back() -> Iterator[list[logging.LogRecord]]:
    records: list[logging.LogRecord] = []

    def hold(record: logging.LogRecord) -> bool:
        records.append(record)
        return False

    log.addFilter(hold)
    try:
        yield records
    finally:
        log.removeFilter(hold)
