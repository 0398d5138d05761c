"""A classifier's bundle, given its temperature and the rules by which it abstains."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from edgeplant.data.dataset import Dataset, Sample, Skipped
from edgeplant.data.load import log_skipped
from edgeplant.data.pixels import prepare_each
from edgeplant.metrics.confidence import fit_colours, fit_temperature, fit_threshold, reliability
from edgeplant.runtime.bundle import as_scored
from edgeplant.runtime.colours import palette_of
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import read_document, sha256_of, write_document
from edgeplant.runtime.manifest import FORMAT_VERSION, TRAINED_ON, Manifest, read_manifest
from edgeplant.runtime.stage import Stage
from edgeplant.store.adapt_settings import ConfidenceSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.section import normal_key
from edgeplant.tasks.classify import TASK as CLASSIFY

log = logging.getLogger("edgeplant")
_Answered = tuple[list[Sample], np.ndarray, np.ndarray]  # photos, their logits and their palettes


def check_confidence(recipe: Recipe, one_label: bool, adapted: bool, overrides: Mapping[str, Any]) -> None:
    if not one_label and (recipe.confidence != ConfidenceSettings() or "external.val" in map(normal_key, overrides)):
        raise EdgeplantError("--max-error and --external-val are for classifiers with one label to a photo.")
    if adapted and recipe.confidence.max_error and not (recipe.external.val or recipe.search.transfer):
        raise EdgeplantError(
            "An error rate that is fitted on the source's val does not hold in the field. For an adapted model, give "
            "--external-val with labelled field photos."
        )


def fit_confidence(folder: Path, settings: ConfidenceSettings, dataset: Dataset, field_val: Dataset | None) -> Manifest:
    """Fit on the field's val photos, or else on the dataset's, by the bundle's own answers. Other models stay."""
    manifest = read_manifest(folder)
    if "confidence" in manifest.provenance:  # a search that was extended has kept its winner
        return manifest
    if (
        manifest.vote
        or manifest.models[0].postprocess.kind != "softmax"
        or not (settings.temperature or settings.max_error)
    ):
        return manifest
    if field_val is None and "adaptation" in manifest.provenance["run"]:
        log.warning("No temperature is fitted: the source's val would make it worse in the field. Give --external-val.")
        return manifest
    stage = as_scored(folder).stages[0]
    own = _answered(stage, dataset.split("val"))
    samples, logits, palettes = fitted = _answered(stage, field_val.samples) if field_val else own
    truth = np.array([manifest.classes.index(sample.labels[0]) for sample in samples])
    post = replace(stage.postprocess, temperature=fit_temperature(logits, truth) if settings.temperature else 1.0)
    before, confidence = (softmax(logits / each, axis=1).max(axis=1) for each in (1.0, post.temperature))
    right, unsure, met = logits.argmax(axis=1) == truth, None, None
    if settings.max_error:
        known = fit_colours(palettes)
        strange = np.array([known.is_strange(palette) for palette in palettes])
        threshold = fit_threshold(confidence[~strange], right[~strange], settings.max_error)
        post, met = replace(post, unsure_below=threshold.confidence, colours=known), threshold.met
        unsure = strange | (confidence < threshold.confidence)
    after = asdict(reliability(confidence, right, unsure))
    facts = {
        "fitted_on": "external val" if field_val else "val",
        "images": len(samples),
        "max_error": settings.max_error,
        "met": met,
        "calibration_error_before": reliability(before, right).calibration_error,
        **{key: after[key] for key in ("calibration_error", "coverage", "answered_error", "answered_error_interval")},
    }
    scores = manifest.scores | {"val": _score(own, post, stage)}
    scores |= {"external_val": _score(fitted, post, stage)} if field_val else {}
    known_photos = read_document(folder / TRAINED_ON, FORMAT_VERSION)
    write_document(
        folder / TRAINED_ON,
        FORMAT_VERSION,
        known_photos | {"field_val": [s.digest for s in samples] if field_val else []},
    )
    manifest = replace(manifest, hashes=manifest.hashes | {TRAINED_ON: sha256_of(folder / TRAINED_ON)})
    model = replace(manifest.models[0], postprocess=post)
    manifest = replace(manifest, models=(model,), scores=scores, provenance=manifest.provenance | {"confidence": facts})
    manifest.save(folder)
    return manifest


def _score(answered: _Answered, post: Postprocess, stage: Stage) -> dict[str, Any]:
    (samples, logits, _), layout = answered, stage.preprocess.layout(stage.preprocess.size_wh)
    return CLASSIFY.score([post([[row[None]]], stage.classes, layout) for row in logits], samples, post).to_dict()


def _answered(stage: Stage, samples: Sequence[Sample]) -> _Answered:
    """Of those that can be read, and have one label."""
    rows, skipped = [], []
    for sample, inputs in prepare_each(
        [s for s in samples if len(s.labels) == 1], [stage.preprocess], "Fitting confidence"
    ):
        if isinstance(inputs, Skipped):
            skipped.append(inputs)
        else:
            rows.append((sample, next(stage.runner(inputs[0]))[0][0].copy(), palette_of(inputs[0][0])))
    log_skipped(skipped)
    if not rows:
        raise EdgeplantError("Confidence is fitted on val photos with one label each, and there is none. Add some.")
    kept, logits, palettes = zip(*rows, strict=True)
    return list(kept), np.array(logits), np.array(palettes)
