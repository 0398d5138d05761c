"""One export from end to end: planned for a device, staged, checked there, and saved."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeplant.devices.device import Device
from edgeplant.devices.link import Link, link_to
from edgeplant.pipeline.export.device_target import DeviceTarget
from edgeplant.pipeline.export.plans import ExportPlan, plan_imported_export, plan_run_export
from edgeplant.pipeline.export.portable import PortableModel
from edgeplant.pipeline.export.reference_photo import write_reference_photo
from edgeplant.pipeline.export.staged import StagedBundle
from edgeplant.pipeline.foreign.exporting import import_model
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.manifest import Manifest, read_manifest
from edgeplant.runtime.model_files import is_model_file
from edgeplant.runtime.outputs import check_out
from edgeplant.runtime.provenance import OnDeviceCheck
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import read_run
from edgeplant.store.section import normal_key
from edgeplant.store.writing import staged_folder

log = logging.getLogger("edgeplant")
_DEVICE_CHECK_S = 1.0


def export_model(
    source: Path,
    out: Path,
    overrides: Mapping[str, Any],
    data: str | Path | None,
    device: Device | None,
    portable: bool = False,
) -> Manifest:
    """Export a run, or a model's file, into the bundle `out`."""
    check_out(out, [source])
    is_imported = is_model_file(source)
    link = None
    camera_wh = None
    with ExitStack() as stack:
        if device is not None:
            if device.address:
                link = stack.enter_context(closing(link_to(device)))
            if "model.imgsz" not in map(normal_key, overrides):
                camera_wh = device.camera
            recipe = Recipe() if is_imported else read_run(source).recipe
            if link and "export.engine" in overrides:  # before the survey, which may wait for a person
                link.check_engines([recipe.changed(overrides).export.engine])
            overrides = DeviceTarget.of(device, link).export_overrides(recipe, overrides)
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if is_imported:
            plan = plan_imported_export(import_model(source, data, overrides, camera_wh), overrides, work, portable)
        else:
            plan = plan_run_export(read_run(source), data, overrides, camera_wh, work, portable)
        _carry_out(plan, out, link)
    return read_manifest(out)


def _carry_out(plan: ExportPlan, out: Path, link: Link | None) -> None:
    """A bundle that fails the device's check, or whose check is interrupted, is written all the same."""
    failure: BaseException | None = None
    with staged_folder(out, plan.inputs) as folder:
        bundle = plan.stage(folder)
        write_reference_photo(bundle, PortableModel(bundle).predict if bundle.manifest.export_info.portable else None)
        if stand_in := bundle.manifest.export_info.stand_in:
            log.warning(
                "These scores come from %s on this CPU, which stands in for the device by working out the same graph "
                "in float. `edgeplant eval --device` scores the bundle there.",
                stand_in,
            )
        if (gate := bundle.manifest.gate_result) and gate.doubt:
            log.warning("It passed its gate, but %s. `edgeplant compare` with FP32 on more photos tells.", gate.doubt)
        if link is not None:
            try:
                bundle = _checked_on_device(bundle, link, out)
            except (Exception, KeyboardInterrupt) as error:
                failure = error
        bundle.save()
    if failure is not None:
        raise failure


def _checked_on_device(bundle: StagedBundle, link: Link, out: Path) -> StagedBundle:
    """Have the device check the bundle's answers and time it briefly, and add that to the manifest."""
    if bundle.manifest.vote and not link.capabilities.runs_votes:
        return bundle
    try:
        with bundle.scratch_copy(out.resolve().name) as copy:
            (profile,) = link.measure([copy], link.device.plan(seconds=_DEVICE_CHECK_S))
    except EdgeplantError as error:
        raise type(error)(f"{out} is written, but failed on {link.device.name}. {error}") from error
    check = OnDeviceCheck(
        latency_ms=profile.latency_ms,
        frame_wh=profile.frame_wh,
        answer_difference=profile.answer_difference,
        engine_only=profile.engine_only,
        device={key: value for key, value in profile.device.items() if key not in ("name", "address")},
    )
    return bundle.with_export_info(replace(bundle.manifest.export_info, on_device=check))
