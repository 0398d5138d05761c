"""A classifier's bundle, given its temperature and the rules by which it abstains. It needs no torch."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from edgeplant.data.dataset import Dataset, Sample, Skipped
from edgeplant.data.load import log_skipped
from edgeplant.data.pixels import prepare_each
from edgeplant.metrics.confidence import fit_colours, fit_threshold, helpful_temperature, reliability
from edgeplant.pipeline.export.staged import StagedBundle
from edgeplant.runtime.colours import palette_of
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.products import Product
from edgeplant.runtime.provenance import ConfidenceFit
from edgeplant.runtime.stage import Stage
from edgeplant.store.confidence_settings import ConfidenceSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.score import Score
from edgeplant.store.section import normal_key
from edgeplant.tasks import BaseTask, get_task

log = logging.getLogger("edgeplant")


@dataclass(frozen=True)
class _Answers:
    samples: list[Sample]
    logits: np.ndarray  # (photos, classes)
    palettes: np.ndarray  # a row for each photo


def gives_one_label(task: BaseTask, dataset: Dataset) -> bool:
    """Whether the task's models give each photo of this dataset one label, so that their confidence can be fitted."""
    return task.calibratable and not dataset.multi_label


def check_confidence(recipe: Recipe, one_label: bool, adapted: bool, overrides: Mapping[str, Any]) -> None:
    """Refuse confidence settings that the model cannot take, or that would not hold in the field."""
    if not one_label and (recipe.confidence != ConfidenceSettings() or "external.val" in map(normal_key, overrides)):
        raise EdgeplantError("--max-error and --external-val are for classifiers with one label to a photo.")
    if adapted and recipe.confidence.max_error and not (recipe.external.val or recipe.search.transfer):
        raise EdgeplantError(
            "An error rate that is fitted on the source's val does not hold in the field. For an adapted model, give "
            "--external-val with labelled field photos."
        )


def fit_confidence(
    bundle: StagedBundle, settings: ConfidenceSettings, dataset: Dataset, field_val: Dataset | None
) -> StagedBundle:
    """Fit on the field's val photos, or else on the dataset's, by the bundle's own logits.

    A bundle that gives anything but one label comes back as it is. Nothing is written.
    """
    manifest = bundle.manifest
    if Product.ONE_LABEL not in manifest.produces or not (settings.temperature or settings.max_error):
        return bundle
    if field_val is None and manifest.export_info.adaptation:
        log.warning("No temperature is fitted: the source's val would make it worse in the field. Give --external-val.")
        return bundle
    stage = bundle.open().stages[0]
    own = _answer(stage, dataset.split("val"))
    field = _answer(stage, field_val.samples) if field_val else None
    if field is None:
        postprocess, fit = _fit(stage, own, settings, fitted_on="val")
    else:
        postprocess, fit = _fit(stage, field, settings, fitted_on="external val")

    assert bundle.trained_on is not None
    field_digests = frozenset(sample.digest for sample in field.samples) if field else frozenset()
    bundle = StagedBundle(
        folder=bundle.folder,
        manifest=replace(manifest, models=(replace(manifest.models[0], postprocess=postprocess),)),
        trained_on=replace(bundle.trained_on, field_val=field_digests),
    )
    task = get_task(manifest.task)
    bundle = bundle.with_score("val", _score(task, stage, own, postprocess))
    if field is not None:
        bundle = bundle.with_score("external_val", _score(task, stage, field, postprocess))
    return bundle.with_export_info(replace(manifest.export_info, confidence=fit))


def _fit(
    stage: Stage, answers: _Answers, settings: ConfidenceSettings, fitted_on: str
) -> tuple[Postprocess, ConfidenceFit]:
    truth = np.array([stage.classes.index(sample.labels[0]) for sample in answers.samples])
    right = answers.logits.argmax(axis=1) == truth
    temperature = helpful_temperature(answers.logits, truth) if settings.temperature else 1.0
    postprocess = replace(stage.postprocess, temperature=temperature)
    confidence = _confidence(answers.logits, temperature)
    unsure = None
    met = None
    if settings.max_error:
        colours = fit_colours(answers.palettes)
        strange = np.array([colours.is_strange(palette) for palette in answers.palettes])
        threshold = fit_threshold(confidence[~strange], right[~strange], settings.max_error)
        postprocess = replace(postprocess, unsure_below=threshold.confidence, colours=colours)
        unsure = strange | (confidence < threshold.confidence)
        met = threshold.met
    before = reliability(_confidence(answers.logits, temperature=1.0), right)
    after = reliability(confidence, right, unsure)
    fit = ConfidenceFit(
        fitted_on=fitted_on,
        images=len(answers.samples),
        max_error=settings.max_error,
        met=met,
        calibration_error_before=before.calibration_error,
        calibration_error=after.calibration_error,
        coverage=after.coverage,
        answered_error=after.answered_error,
        answered_error_interval=after.answered_error_interval,
    )
    return postprocess, fit


def _confidence(logits: np.ndarray, temperature: float) -> np.ndarray:
    return softmax(logits / temperature, axis=1).max(axis=1)


def _score(task: BaseTask, stage: Stage, answers: _Answers, postprocess: Postprocess) -> Score:
    layout = stage.preprocess.layout(stage.preprocess.size_wh)
    results = [postprocess([[logits[None]]], stage.classes, layout) for logits in answers.logits]
    return task.score(results, answers.samples, postprocess)


def _answer(stage: Stage, samples: Sequence[Sample]) -> _Answers:
    """Run the model on those photos that can be read, and have one label."""
    answered = []
    logits = []
    palettes = []
    skipped = []
    with_one_label = [sample for sample in samples if len(sample.labels) == 1]
    for sample, prepared in prepare_each(with_one_label, [stage.preprocess], "Fitting confidence"):
        if isinstance(prepared, Skipped):
            skipped.append(prepared)
            continue
        (inputs,) = prepared
        outputs = next(stage.runner(inputs))
        answered.append(sample)
        logits.append(outputs[0][0].copy())  # the engine may reuse its buffer
        palettes.append(palette_of(inputs[0]))
    log_skipped(skipped)
    if not answered:
        raise EdgeplantError("Confidence is fitted on val photos with one label each, and there is none. Add some.")
    return _Answers(answered, np.array(logits), np.array(palettes))
