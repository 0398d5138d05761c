"""`compare`: models of one task side by side, on the same photos and interleaved on the same machine."""

from __future__ import annotations

import logging
import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgeplant.data.dataset import Sample
from edgeplant.data.label_map import orient_label_map
from edgeplant.data.load import load_dataset
from edgeplant.data.subsets import balanced_subset
from edgeplant.devices.local import time_bundles
from edgeplant.pipeline.eval_model import open_model
from edgeplant.pipeline.evaluator import Evaluation, score_split, split_for
from edgeplant.pipeline.export.compose import join
from edgeplant.report.comparison import Comparison, Entry, Panel, write_comparison
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.outputs import check_out
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.vote import CLASSIFIER, FINDER
from edgeplant.store.model_settings import ExportSettings
from edgeplant.store.recipe import refuse_other_keys, resolve_recipe
from edgeplant.store.run import Epoch, is_run, read_run
from edgeplant.store.writing import staged_folder
from edgeplant.tasks import TwoStageTask, get_task

log = logging.getLogger("edgeplant")
PANELS, MAX_MODELS = 6, 32


def compare(
    models: Sequence[str | Path],
    data: str | Path,
    out: str | Path,
    split: str = "test",
    seconds: float = 3.0,
    threads: int | None = None,
    frame_wh: tuple[int, int] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Comparison:
    """Score and time runs and bundles. A run's score is unexported, and it is timed in FP32 on ONNX Runtime."""
    refuse_other_keys(overrides, "compare", ("data",))
    folders = [Path(model).expanduser() for model in models]
    if not 0 < len(folders) <= MAX_MODELS:
        raise EdgeplantError(f"compare takes 1 to {MAX_MODELS} models, since each is timed in a process of its own.")
    tasks = {(read_run(each) if is_run(each) else read_manifest(each)).task: each for each in folders}
    if len(tasks) > 1:
        kinds = ", ".join(f"{folder} is for {task}" for task, folder in tasks.items())
        raise EdgeplantError(f"Scores of different tasks cannot be compared: {kinds}. Compare each task apart.")
    settings, first = resolve_recipe(data, overrides).data, open_model(folders[0])
    dataset = load_dataset(orient_label_map(settings, first.classes), make_split=False)
    check_out(Path(out), inputs := [*folders, *dataset.inputs])

    evaluations: list[Evaluation] = []
    for folder in folders:
        log.info("Scoring %s.", folder)
        model = open_model(folder) if evaluations else first
        if not evaluations:  # the first model's split is everyone's; a model that was trained on some of it warns
            dataset = split_for(model, dataset, settings, split)
        evaluations.append(score_split(model, dataset, split))
    if len({tuple(sample.name for sample, _ in each.rows) for each in evaluations}) > 1:
        log.warning("The models know different classes, so they are not all scored on the same photos.")

    samples = [sample for sample, _ in evaluations[0].rows]
    frame_wh = frame_wh or sorted((sample.size_wh for sample in samples), key=math.prod)[len(samples) // 2]
    with tempfile.TemporaryDirectory() as work:
        bundles = [
            _timeable(folder, samples, frame_wh, Path(work, str(index))) if is_run(folder) else folder
            for index, folder in enumerate(folders)
        ]
        manifests, profiles = list(map(read_manifest, bundles)), time_bundles(bundles, seconds, threads, frame_wh)
    entries = []
    for name, evaluation, manifest, profile in zip(_names(folders), evaluations, manifests, profiles, strict=True):
        for warning in profile.warnings:
            log.warning("%s: %s.", name, warning)
        preprocess, facts = manifest.models[0].preprocess, manifest.provenance
        flops = facts["flops"] * len(preprocess.layout(frame_wh).windows)
        flops += facts.get("flops_per_lesion", 0) * (profile.lesions or 0)
        history = tuple(Epoch(**epoch) for epoch in facts.get("history", ()))
        described = facts["recipe"]["model"]["name"], preprocess.size_wh, facts["parameters"], flops
        entries.append(Entry(name, *described, evaluation.exported, evaluation.score, profile, history))
    comparison = Comparison(dataset.root.name, split, tuple(entries))
    with staged_folder(Path(out), inputs) as staging:
        write_comparison(comparison, _panels(evaluations), staging)
    return comparison


def _timeable(run: Path, samples: Sequence[Sample], frame_wh: tuple[int, int], folder: Path) -> Path:
    """An FP32 bundle, for which the photos only check the export and fill the frame."""
    from edgeplant.pipeline.export.writer import BundleWriter
    from edgeplant.pipeline.model_io import load_run

    if isinstance(get_task((own := read_run(run)).task), TwoStageTask):
        parts = (_timeable(run / name, samples, frame_wh, Path(f"{folder}-{name}")) for name in (FINDER, CLASSIFIER))
        join(next(parts), next(parts), own.recipe.vote.rule(), folder)
        return folder
    trained, settings = load_run(own), ExportSettings(precision="fp32")

    def inputs(count: int) -> list[np.ndarray]:
        return [trained.preprocess(read_photo(sample.path))[0].copy() for sample in balanced_subset(samples, count)]

    BundleWriter(trained, inputs, frame_wh, folder.with_suffix(".onnx")).write(
        settings, None, trained.postprocess, folder
    )
    return folder


def _names(folders: Sequence[Path]) -> list[str]:
    """As much of the end of each path as tells them apart."""
    paths = [folder.resolve() for folder in folders]
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        if len(set(names := ["/".join(path.parts[-depth:]) for path in paths])) == len(set(paths)):
            break
    return names


def _panels(evaluations: Sequence[Evaluation]) -> list[Panel]:
    """Photos from each class in turn, chosen without a look at any result."""
    answers = [{sample.name: result for sample, result in each.rows} for each in evaluations]
    task, (_, first) = get_task(evaluations[0].score.task), evaluations[0].rows[0]
    shared = [sample for sample, _ in evaluations[0].rows if all(sample.name in each for each in answers)]
    return [
        Panel(sample.path, task.truth(sample, first), [each[sample.name] for each in answers])
        for sample in balanced_subset(shared, PANELS)
    ]
