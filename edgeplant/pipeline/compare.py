"""Models of one task side by side: scored on the same photos, and timed in turns on the same machine."""

from __future__ import annotations

import logging
import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from edgeplant.data.dataset import Sample
from edgeplant.data.subsets import balanced_subset
from edgeplant.devices.local import time_bundles
from edgeplant.metrics.paired import difference
from edgeplant.pipeline.eval_model import open_model
from edgeplant.pipeline.evaluation import Evaluation
from edgeplant.pipeline.evaluator import score_split, split_for
from edgeplant.pipeline.own_data import read_for_scoring
from edgeplant.report.comparison import Comparison, Entry, Panel, write_comparison
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import write_csv
from edgeplant.runtime.manifest import Manifest, read_manifest
from edgeplant.runtime.outputs import check_out
from edgeplant.runtime.profile import Profile
from edgeplant.runtime.trained_on import TrainedOn
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.run import Epoch, is_run, read_run
from edgeplant.store.writing import staged_folder
from edgeplant.tasks import get_task

log = logging.getLogger("edgeplant")
PANELS = 6
MAX_MODELS = 32


def compare_models(
    folders: Sequence[Path],
    settings: DataSettings,
    out: Path,
    split: str,
    seconds: float,
    threads: int | None,
    frame_wh: tuple[int, int] | None,
) -> Comparison:
    """Score and time runs and bundles, and write the tables and pictures to `out`."""
    _check_comparable(folders)
    first = open_model(folders[0])
    dataset = read_for_scoring(first, settings)
    inputs = [*folders, *dataset.inputs]
    check_out(out, inputs)

    names = _names(folders)
    dataset = split_for(first, dataset, settings, split)  # the first model's split is everyone's
    photos = dataset.split(split)
    learners = _learners(photos, folders, names)
    left_out = len(learners) if len(learners) < len(photos) else 0  # with nothing left, each model warns instead
    if left_out:
        log.warning("%d of the %d photos are left out, since a model was trained on them.", left_out, len(photos))
        dataset = replace(dataset, samples=tuple(sample for sample in photos if sample.name not in learners))
    evaluations = []
    for index, folder in enumerate(folders):
        log.info("Scoring %s.", folder)
        evaluations.append(score_split(first if index == 0 else open_model(folder), dataset, split))
    if len({tuple(sample.name for sample, _ in each.rows) for each in evaluations}) > 1:
        log.warning("The models know different classes, so they are not all scored on the same photos.")

    samples = [sample for sample, _ in evaluations[0].rows]
    if frame_wh is None:
        frame_wh = sorted((sample.size_wh for sample in samples), key=math.prod)[len(samples) // 2]
    with tempfile.TemporaryDirectory() as work:
        bundles = [_as_bundle(folder, samples, frame_wh, Path(work, str(i))) for i, folder in enumerate(folders)]
        manifests = [read_manifest(bundle) for bundle in bundles]
        profiles = time_bundles(bundles, seconds, threads, frame_wh)
    entries: list[Entry] = []
    for name, evaluation, manifest, profile in zip(names, evaluations, manifests, profiles, strict=True):
        for warning in profile.warnings:
            log.warning("%s: %s.", name, warning)
        entry = _entry(name, evaluation, manifest, profile, frame_wh)
        if entries:
            entry = replace(entry, difference=difference(evaluation, evaluations[0]))
        entries.append(entry)
    comparison = Comparison(dataset.name, split, tuple(entries), left_out, trained_on=len(learners) - left_out)
    with staged_folder(out, inputs) as staging:
        write_comparison(comparison, _panels(evaluations), staging)
        _write_predictions(staging / "predictions.csv", photos, learners, names, evaluations)
    return comparison


def _check_comparable(folders: Sequence[Path]) -> None:
    if not 0 < len(folders) <= MAX_MODELS:
        raise EdgeplantError(f"compare takes 1 to {MAX_MODELS} models, since each is timed in a process of its own.")
    by_task = {_task_of(folder): folder for folder in folders}
    if len(by_task) > 1:
        kinds = ", ".join(f"{folder} is for {task}" for task, folder in by_task.items())
        raise EdgeplantError(f"Scores of different tasks cannot be compared: {kinds}. Compare each task apart.")


def _task_of(folder: Path) -> str:
    return read_run(folder).task if is_run(folder) else read_manifest(folder).task


def _learners(photos: Sequence[Sample], folders: Sequence[Path], names: Sequence[str]) -> dict[str, list[str]]:
    """Map each photo that some model was trained on to the names of those models."""
    learners: dict[str, list[str]] = {}
    for name, folder in zip(names, folders, strict=True):
        digests = read_run(folder).trained_on() if is_run(folder) else TrainedOn.read(folder).digests
        for sample in photos:
            if sample.digest in digests:
                learners.setdefault(sample.name, []).append(name)
    return learners


def _write_predictions(
    path: Path,
    photos: Sequence[Sample],
    learners: Mapping[str, Sequence[str]],
    names: Sequence[str],
    evaluations: Sequence[Evaluation],
) -> None:
    """Write a row for each photo, with every model's answer. One that was not scored has no answers."""
    answers = [{sample.name: answer for sample, answer in each.rows} for each in evaluations]
    header = ["image", "true", "trained_on", "trained_on_by"]
    for name in names:
        header += [f"predicted_{name}", f"confidence_{name}"]
    rows = []
    for sample in photos:
        by = learners.get(sample.name, ())
        row: list[object] = [sample.name, "; ".join(sample.labels), bool(by), "; ".join(by)]
        for answer in (each.get(sample.name) for each in answers):
            row += [None, None] if answer is None else ["; ".join(answer.labels) or answer.label, answer.confidence]
        rows.append(row)
    write_csv(path, header, rows)


def _as_bundle(folder: Path, samples: Sequence[Sample], frame_wh: tuple[int, int], scratch: Path) -> Path:
    """Return a bundle to time: the folder itself, or a run's FP32 export in `scratch`."""
    if not is_run(folder):
        return folder
    from edgeplant.pipeline.factory import model_of  # only runs need torch

    model_of(read_run(folder)).export_for_timing(samples, frame_wh, scratch).save()
    return scratch


def _entry(name: str, evaluation: Evaluation, manifest: Manifest, profile: Profile, frame_wh: tuple[int, int]) -> Entry:
    preprocess = manifest.models[0].preprocess
    info = manifest.export_info
    windows = len(preprocess.layout(frame_wh).windows)
    return Entry(
        name=name,
        model=info.model_name,
        input_wh=preprocess.size_wh,
        parameters=info.parameters,
        flops=info.flops * windows + info.flops_per_lesion * (profile.lesions or 0),
        exported=evaluation.exported,
        score=evaluation.score,
        profile=profile,
        history=tuple(Epoch(**epoch) for epoch in info.history),
        gate_passed=manifest.gate_passed if evaluation.exported else None,
    )


def _names(folders: Sequence[Path]) -> list[str]:
    """Name each folder by as much of the end of its path as tells them apart."""
    paths = [folder.resolve() for folder in folders]
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        names = ["/".join(path.parts[-depth:]) for path in paths]
        if len(set(names)) == len(set(paths)):
            break
    return names


def _panels(evaluations: Sequence[Evaluation]) -> list[Panel]:
    """Choose photos from each class in turn, without a look at any result."""
    first = evaluations[0]
    task = get_task(first.score.task)
    _, example = first.rows[0]
    answers = [{sample.name: result for sample, result in each.rows} for each in evaluations]
    shared = [sample for sample, _ in first.rows if all(sample.name in each for each in answers)]
    return [
        Panel(sample.path, task.truth(sample, example), [each[sample.name] for each in answers])
        for sample in balanced_subset(shared, PANELS)
    ]
