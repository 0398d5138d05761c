"""`export`: a run or an Ultralytics checkpoint in, a verified bundle out."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeplant.compress import get_converter
from edgeplant.compress.presets import resolve_calibration
from edgeplant.data.dataset import Dataset
from edgeplant.data.load import load_dataset
from edgeplant.devices.device import Device, resolve_device
from edgeplant.devices.link import Link, link_to
from edgeplant.pipeline.data import leak_warning, load_pixels, on_data, other_inputs, with_splits
from edgeplant.pipeline.export.confidence import check_confidence, fit_confidence
from edgeplant.pipeline.export.device_target import DeviceTarget, SizeWH, shaped_like_camera
from edgeplant.pipeline.export.exporter import Exporter
from edgeplant.pipeline.export.writer import CHECKED_INPUTS, TrainedModel
from edgeplant.pipeline.external import read_external
from edgeplant.pipeline.inference import in_model_classes
from edgeplant.pipeline.model_io import load_run, public_part
from edgeplant.pipeline.single_stage import ModelPipeline
from edgeplant.pipeline.two_stage import pipeline_for
from edgeplant.runtime.errors import EdgeplantError, require
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.manifest import Manifest
from edgeplant.runtime.outputs import check_out
from edgeplant.runtime.vote import FINDER
from edgeplant.store.model_settings import TrainSettings
from edgeplant.store.recipe import Recipe, refuse_other_keys, resolve_recipe
from edgeplant.store.run import Run, read_run
from edgeplant.store.section import normal_key
from edgeplant.store.writing import staged_folder
from edgeplant.tasks import (
    LABEL_KEYS,
    SEGMENT_KEYS,
    VOTE_KEYS,
    TwoStageTask,
    check_tiles,
    get_task,
    network_task,
    refuse_keys,
)

log = logging.getLogger("edgeplant")
_KEYS: tuple[str, ...] = (
    "export",
    "data",
    "severity",
    "vote",
    "model.imgsz",
    "model.reduced_jpeg",
    "model.tile",
    "model.tile_overlap",
    "train.cache_mb",
)
_KEYS += ("adapt.target", "external.val", "external.label_map", "confidence")
_TRIAL_S = 1.0


def export(
    run: str | Path,
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    device: str | Path | Device | None = None,
) -> Manifest:
    """Export a run or an Ultralytics `.pt` file, calibrate it on train and score it on val.

    `data` replaces a run's own dataset, and a checkpoint needs it. `device` decides the engine, the calibration
    preset and, by its camera, the shape of a padded input. If it has an address, it checks the bundle's answers. The
    bundle is written even if it lost more than `export.max_drop`: see the manifest's `gate["passed"]`.
    """
    refuse_other_keys(overrides, "export", _KEYS)
    source, folder, overrides = Path(run).expanduser(), Path(out).expanduser(), dict(overrides or {})
    check_out(folder, [source])
    is_checkpoint, link = source.suffix.lower() == ".pt" and not source.is_dir(), None
    camera_wh = None
    with ExitStack() as stack:
        if device is not None:
            resolved = resolve_device(device)
            link = stack.enter_context(closing(link_to(resolved))) if resolved.address else None
            camera_wh = None if "model.imgsz" in map(normal_key, overrides) else resolved.camera
            overrides = _for_device(
                DeviceTarget.of(resolved, link), Recipe() if is_checkpoint else read_run(source).recipe, overrides
            )
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        make = _export_checkpoint if is_checkpoint else _export_run
        manifest = make(source, data, overrides, camera_wh, folder, work)
        if stand_in := manifest.provenance["stand_in"]:
            log.warning(
                "These scores come from %s on this CPU, which stands in for the device by working out the same graph "
                "in float. `edgeplant eval --device` scores the bundle there.",
                stand_in,
            )
        return _tried_on(link, manifest, folder) if link else manifest


def _for_device(target: DeviceTarget, own: Recipe, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The overrides, over what follows from the device. The run's own engine stays if the device has it."""
    engine = own.export.engine if own.export.engine in target.engines else target.engines[0]
    target.check(wanted := own.changed({"export.engine": engine, **overrides}))
    settings = target.settings(wanted.export.engine, wanted.export.precision)
    return {"export.engine": engine, "export.calibration.preset": None, **settings, **overrides}


def _tried_on(link: Link, manifest: Manifest, folder: Path) -> Manifest:
    """Have the device check and briefly time the bundle, and note that in its manifest."""
    if manifest.vote and not link.runs_the_runtime:
        return manifest
    try:
        (profile,) = link.measure([folder], link.device.plan(seconds=_TRIAL_S))
    except EdgeplantError as error:
        raise type(error)(f"{folder} is written, but failed on {link.device.name}. {error}") from error
    measured = {key: getattr(profile, key) for key in ("latency_ms", "frame_wh", "answer_difference", "engine_only")}
    device = {key: value for key, value in profile.device.items() if key not in ("name", "address")}  # bundles travel
    manifest = replace(manifest, provenance=manifest.provenance | {"on_device": measured | {"device": device}})
    manifest.save(folder)
    return manifest


def _export_run(
    source: Path, data: str | Path | None, overrides: Mapping[str, Any], camera_wh: SizeWH | None, out: Path, work: Path
) -> Manifest:
    run = read_run(source)
    recipe, task = _recipe_for(run, data, overrides), get_task(run.task)
    task.check(recipe)
    finder = read_run(source / FINDER) if isinstance(task, TwoStageTask) else run
    recipe = shaped_like_camera(
        recipe, task, camera_wh, lambda size: load_run(finder, finder.recipe.model.model_copy(update={"imgsz": size}))
    )
    task.postprocess_overrides(recipe, run.classes)
    _check_export(recipe)
    check_confidence(recipe, one_label := run.postprocess.kind == "softmax", "adaptation" in run.provenance, overrides)
    field_val = read_external(recipe.external, "val", task, run.classes) if one_label else None
    pipeline = pipeline_for(task, with_splits(task.view(load_dataset(recipe.data)), run.splits()), work, run)
    _warn_of_leaks(pipeline.dataset, run.trained_on())
    pipeline.warn(recipe)
    inputs = [source, *pipeline.dataset.inputs, *other_inputs(recipe.model_copy(update={"train": TrainSettings()}))]
    with staged_folder(out, inputs) as folder:
        pipeline.load([recipe.changed({"external.test": None})], _photos_needed(recipe))
        pipeline.bundle(run, recipe, folder)
        manifest = fit_confidence(folder, recipe.confidence, pipeline.dataset, field_val)
    sizes = [each.model.model_dump(include={"imgsz", "tile", "tile_overlap"}) for each in (recipe, run.recipe)]
    if manifest.gate and sizes[0] != sizes[1]:
        log.warning(
            "At this input size FP32 scores %.1f%% on val; at the size that it was trained at, the run had %s. "
            "The gate judges only what the export costs, not the change of size.",
            *(100 * manifest.gate["fp32"], run.unexported_val.describe()),
        )
    return manifest


def _export_checkpoint(
    source: Path, data: str | Path | None, overrides: Mapping[str, Any], camera_wh: SizeWH | None, out: Path, work: Path
) -> Manifest:
    recipe, trained, dataset = _open_checkpoint(source, data, overrides, camera_wh)
    task = network_task(trained.task)
    _warn_of_leaks(dataset, trained.trained_on)
    ModelPipeline(task, dataset, work).warn(recipe)
    with staged_folder(out, [source, *dataset.inputs]) as folder:
        prepared = load_pixels(task, dataset, [trained.preprocess], recipe.train.cache_mb, _photos_needed(recipe))
        return Exporter(trained, prepared, work / "model.onnx").bundle(recipe.export, folder)


def _warn_of_leaks(dataset: Dataset, trained_on: frozenset[str]) -> None:
    if leak := leak_warning(dataset.split("val"), trained_on, "val photos"):
        log.warning("%s", leak)


def _photos_needed(recipe: Recipe) -> int:
    calibration = resolve_calibration(recipe.export)
    return max(calibration.samples if calibration else 0, CHECKED_INPUTS)


def _open_checkpoint(
    path: Path, data: str | Path | None, overrides: Mapping[str, Any], camera_wh: SizeWH | None
) -> tuple[Recipe, TrainedModel, Dataset]:
    if data is None:
        raise EdgeplantError(f"Give --data with the dataset that {path} was trained on, to calibrate and score it.")
    recipe = resolve_recipe(data, overrides)
    _check_export(recipe)
    checkpoint = require("edgeplant.tasks.objects.published_yolo").read_checkpoint(path)
    recipe = recipe.with_defaults({"model.imgsz": checkpoint.size_wh}).changed({"model.name": checkpoint.name})
    check_tiles(recipe)
    refuse_keys(recipe, (*LABEL_KEYS, *SEGMENT_KEYS, *VOTE_KEYS, "adapt.", "external.val"), "a checkpoint")
    if max(recipe.model.imgsz) != max(checkpoint.size_wh):
        sizes = path, max(checkpoint.size_wh), *recipe.model.imgsz
        log.warning(
            "%s was trained at %d px and is exported at %dx%d. The gate does not judge what that costs.", *sizes
        )
    recipe = shaped_like_camera(recipe, task := network_task(checkpoint.task), camera_wh, checkpoint.network)
    network = checkpoint.network(recipe.model.imgsz)
    dataset = in_model_classes(task.view(load_dataset(recipe.data)), checkpoint.classes)
    if dataset.own_split:
        log.warning("%s brings no whole split, so %s may have been trained on what is now val.", dataset.root, path)
    settings = public_part(recipe)
    model = {key: settings["model"][key] for key in ("name", "imgsz", "tile", "tile_overlap")}
    trained = TrainedModel(
        *(network, task.name, checkpoint.classes),
        preprocess=replace(task.preprocess(recipe.model), antialias=False),  # as it saw photos in training
        postprocess=task.postprocess(dataset, network),
        trained_on=frozenset(sample.digest for sample in dataset.split("train")),
        provenance={"recipe": {"model": model, "data": settings["data"]}, "checkpoint_sha256": sha256_of(path)},
    )
    return recipe, trained, dataset


def _check_export(recipe: Recipe) -> None:
    get_converter(recipe.export)
    resolve_calibration(recipe.export)


def _recipe_for(run: Run, data: str | Path | None, overrides: Mapping[str, Any]) -> Recipe:
    recipe = on_data(run.recipe, data, overrides)
    wanted = recipe.changed(overrides).export
    if (wanted.engine, wanted.precision) != (recipe.export.engine, recipe.export.precision):
        recipe = recipe.changed({"export.calibration": {}})  # the run's own was for another engine or precision
    if wanted.precision != "int8":
        recipe = recipe.changed({"export.mixed": False})
    recipe = recipe.changed(overrides)
    adapted, target = "adaptation" in run.provenance, recipe.adapt.target
    if target != run.recipe.adapt.target and target and not (adapted and wanted.precision == "int8"):
        raise EdgeplantError("--target is for the INT8 export of an adapted run. See `edgeplant adapt`.")
    if wanted.precision != "int8":
        return recipe.changed({"adapt.target": None})
    if target and not target.exists():
        raise EdgeplantError(f"The run's target, {target}, is not there, and INT8 is calibrated on it. Give --target.")
    return recipe
