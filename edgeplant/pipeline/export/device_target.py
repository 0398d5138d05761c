"""What a device means for an export or a search: its engines, its kind of CPU, its preset and its camera."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from edgeplant.compress.presets import read_preset
from edgeplant.devices.device import Device
from edgeplant.devices.link import Link, link_to
from edgeplant.devices.survey import Survey
from edgeplant.runtime.engines.table import DEFAULT_ENGINE
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.store.recipe import Recipe
from edgeplant.tasks import BaseTask

log = logging.getLogger("edgeplant")
SizeWH = tuple[int, int]


@dataclass(frozen=True)
class DeviceTarget:
    """A device that bundles are made for."""

    device: Device
    survey: Survey | None  # None: it has no address, so its file's word is taken

    @classmethod
    def of(cls, device: Device, link: Link | None) -> DeviceTarget:
        """Survey the device if there is a link to it. It refuses one on which no engine works."""
        if link is None:
            if not (device.engines and device.cpu_kind):
                link_to(device)  # which says how to give an address
            return cls(device, survey=None)
        target = cls(device, link.survey())
        if not target.engines:
            problems = (str(target.problem(name)) for name in device.engines or [DEFAULT_ENGINE])
            raise DeviceError(" ".join(dict.fromkeys(problems)))
        return target

    @property
    def engines(self) -> list[str]:
        """Those that can be used there, the preferred first."""
        if self.survey:
            return self.survey.engines(self.device)
        return list(self.device.engines or ())

    def problem(self, engine: str) -> str | None:
        """Say why an engine cannot be used there, or return None if it can."""
        if self.survey:
            return self.survey.problem(engine, self.device)
        if engine not in self.engines:
            return f"{self.device.name} takes only {', '.join(self.engines)}."
        return None

    def settings(self, engine: str | None, precision: str) -> dict[str, Any]:
        """Return the recipe keys that follow from the device. `engine` is None where it is still to be searched."""
        settings = {"export.cpu_kind": self.survey.machine.cpu_kind if self.survey else self.device.cpu_kind}
        preset = self.device.calibration
        if preset and precision == "int8" and engine in (None, read_preset(preset).engine):
            settings["export.calibration.preset"] = preset
        return settings

    def check(self, recipe: Recipe) -> None:
        """Refuse a recipe that exports for an engine which cannot be used there."""
        for engine in filter(None, (recipe.export.engine, recipe.export.classifier_engine)):
            if problem := self.problem(engine):
                raise EdgeplantError(problem)

    def export_overrides(self, recipe: Recipe, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Lay the overrides over what follows from the device. The recipe's own engine stays if the device has it."""
        engine = recipe.export.engine if recipe.export.engine in self.engines else self.engines[0]
        wanted = recipe.changed({"export.engine": engine, **overrides})
        self.check(wanted)
        settings = self.settings(wanted.export.engine, wanted.export.precision)
        return {"export.engine": engine, "export.calibration.preset": None, **settings, **overrides}


def shaped_like_camera(
    recipe: Recipe, task: BaseTask, camera_wh: SizeWH | None, check_size: Callable[[SizeWH], object]
) -> Recipe:
    """Give the recipe an input without padding around the camera's frames, unless `check_size` refuses that size."""
    if camera_wh is None:
        return recipe
    size_wh = task.preprocess(recipe.model).fitted_to(camera_wh)
    if size_wh == recipe.model.imgsz:
        return recipe
    try:
        shaped = recipe.changed({"model.imgsz": size_wh})
        task.check(shaped)
        check_size(size_wh)
    except EdgeplantError:
        log.warning("%s cannot take the camera's shape, %dx%d, so its frames are padded.", recipe.model.name, *size_wh)
        return recipe
    log.info("The input is %dx%d, to fit the camera's %dx%d frames. --imgsz sets another.", *size_wh, *camera_wh)
    return shaped
