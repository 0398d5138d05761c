"""The commands that put a study's winner to use. They run in the folder that holds the study."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from pathlib import Path

from edgeplant.report.paths import without_paths
from edgeplant.runtime.engines import engine_spec
from edgeplant.runtime.profile import Profile
from edgeplant.store import study as studies
from edgeplant.web.support import browser_engines

_PHONE_BUNDLE = "phone-model"


@dataclass(frozen=True)
class Use:
    """One thing to do with the winner."""

    title: str
    how: str
    commands: tuple[str, ...]


def shell_path(path: Path, study: Path) -> str:
    """A path inside a study as one word for a shell, from the folder that holds the study."""
    text = path.relative_to(study.parent).as_posix()
    return shlex.quote(f"./{text}" if text.startswith("-") else text)


def uses_of_winner(folder: Path, study: Path, profile: Profile, deploy_to: str | None) -> list[Use]:
    """`folder` holds the winner: it is `study`, or one device's part of it. `profile` is the winner's."""
    bundle = shell_path(folder / studies.BEST, study)
    return [
        Use(
            "Diagnose photos",
            "Put your own folder of photos in place of PHOTOS. The answers go into a spreadsheet.",
            (f"edgeplant predict {bundle} PHOTOS --csv answers.csv",),
        ),
        Use(
            "Watch a camera",
            "It keeps a log of what the first camera sees, and prints the address of a live page.",
            (f"edgeplant field run {bundle} --source 0 --out field-log --serve",),
        ),
        _deployment(bundle, deploy_to),
        _app(bundle, shell_path(folder / studies.RUN, study), profile),
    ]


def _deployment(bundle: str, device: str | None) -> Use:
    if device is None:
        device = "ssh://USER@HOST"
        how = "Put your login on a Raspberry Pi, a Jetson or a robot in place of USER@HOST. Its speed will differ."
    elif without_paths(device, []) != device:
        device = "DEVICE"
        how = "Put the --device that you gave the search in place of DEVICE."
    else:
        how = "It copies the model to the device that the search was for, and checks its answers there."
    return Use("Install it on a device", how, (f"edgeplant deploy {bundle} --device {shlex.quote(device)}",))


def _app(bundle: str, run: str, profile: Profile) -> Use:
    title = "Make a phone app"
    own = engine_spec(profile.engine)
    if own.runs_in_browser:
        how = "The app opens in a phone's browser, and then works with no network."
        return Use(title, how, (f"edgeplant app {bundle} --out app",))
    other = engine_spec(browser_engines()[0])
    export = f"edgeplant export {run} --engine {other.name} --out {_PHONE_BUNDLE}"
    how = (
        f"A phone's browser cannot run {own.title}, so first export the same network for {other.title}. "
        "That needs the dataset, and prints the new model's own score."
    )
    if profile.precision not in other.precisions:
        export += " --precision fp32"
    elif profile.precision != "fp32":
        how += " If it loses too much, add --precision fp32."
    return Use(title, how, (export, f"edgeplant app {_PHONE_BUNDLE} --out app"))
