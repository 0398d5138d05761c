"""What a device means for an export or a search: its engines, its kind of CPU, its preset and its camera."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from edgeplant.compress.presets import read_preset
from edgeplant.devices.device import Device
from edgeplant.devices.link import Link, Survey, link_to
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.store.recipe import Recipe
from edgeplant.tasks import BaseTask

log = logging.getLogger("edgeplant")
SizeWH = tuple[int, int]


@dataclass(frozen=True)
class DeviceTarget:
    device: Device
    survey: Survey | None  # None: it has no address, so its file's word is taken

    @classmethod
    def of(cls, device: Device, link: Link | None) -> DeviceTarget:
        if link is None and not (device.engines and device.cpu_kind):
            link_to(device)  # which says how to give an address
        target = cls(device, link.survey() if link else None)
        if target.survey and not target.engines:
            names = device.engines or ["onnxruntime"]
            raise DeviceError(" ".join(dict.fromkeys(str(target.problem(name)) for name in names)))
        return target

    @property
    def engines(self) -> list[str]:
        return self.survey.engines(self.device) if self.survey else list(self.device.engines or ())

    def problem(self, engine: str) -> str | None:
        if self.survey:
            return self.survey.problem(engine, self.device)
        return None if engine in self.engines else f"{self.device.name} takes only {', '.join(self.engines)}."

    def settings(self, engine: str | None, precision: str) -> dict[str, Any]:
        """The recipe keys that follow from the device. `engine` is None where it is still to be searched."""
        settings = {"export.cpu_kind": self.survey.machine["cpu_kind"] if self.survey else self.device.cpu_kind}
        preset = self.device.calibration
        if preset and precision == "int8" and engine in (None, read_preset(preset).engine):
            settings["export.calibration.preset"] = preset
        return settings

    def check(self, recipe: Recipe) -> None:
        for engine in filter(None, (recipe.export.engine, recipe.export.classifier_engine)):
            if problem := self.problem(engine):
                raise EdgeplantError(problem)


def shaped_like_camera(
    recipe: Recipe, task: BaseTask, camera_wh: SizeWH | None, build: Callable[[SizeWH], object]
) -> Recipe:
    """With an input that leaves out the padding around the camera's frames. `build` refuses a size that cannot be."""
    if camera_wh is None or (size_wh := task.preprocess(recipe.model).fitted_to(camera_wh)) == recipe.model.imgsz:
        return recipe
    try:
        task.check(shaped := recipe.changed({"model.imgsz": size_wh}))
        build(size_wh)
    except EdgeplantError:
        log.warning("%s cannot take the camera's shape, %dx%d, so its frames are padded.", recipe.model.name, *size_wh)
        return recipe
    log.info("The input is %dx%d, to fit the camera's %dx%d frames. --imgsz sets another.", *size_wh, *camera_wh)
    return shaped
