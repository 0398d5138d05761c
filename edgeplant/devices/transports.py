"""The table of transports, which are the ways of reaching a device.

The command line's help reads it, so it imports a transport's module only when that is used.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from edgeplant.runtime.engines.table import ONNX_ENGINE
from edgeplant.runtime.errors import EdgeplantError

if TYPE_CHECKING:
    from edgeplant.devices.link import Link


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a transport can do besides surveying a device and timing a bundle, which all can."""

    is_remote: bool  # the device is another machine, so work on the host does not disturb its timings
    checks_answers: bool = False  # it replays a bundle's reference inputs before timing it
    scores_photos: bool = False  # it answers photos that the host sends, as `eval --device` needs
    runs_votes: bool = False  # it runs a bundle of two models
    paces_frames: bool = False  # it can hold a frame rate, as `profile --fps` needs
    takes_deployments: bool = False
    measures_memory: bool = True
    shows_searches: bool = False  # it has a screen for a search's progress
    engines: tuple[str, ...] | None = None  # the only engines that it can run; None: all that the device has


@dataclass(frozen=True, kw_only=True)
class TransportSpec:
    """One transport. Its addresses are `scheme` alone, `scheme://PLACE`, or both."""

    scheme: str
    link: str  # its subclass of Link, as "module:Class", which also parses and prints the place
    capabilities: Capabilities
    place: str | None = None  # what follows `scheme://`, as help and messages show it; None: nothing may
    bare: bool = False  # whether the scheme alone is an address
    remedy: str = "is not possible on this device."  # ends a refusal, which begins with what was asked for

    @property
    def usage(self) -> list[str]:
        """The forms of its address, as help and messages show them."""
        forms = []
        if self.bare:
            forms.append(self.scheme)
        if self.place:
            forms.append(f"{self.scheme}://{self.place}")
        return forms

    def link_class(self) -> type[Link]:
        return pkgutil.resolve_name(self.link)

    def refusal(self, what: str) -> EdgeplantError:
        """Return the error for something that this transport cannot do. `what` is the subject of its sentence."""
        return EdgeplantError(f"{what} {self.remedy}")


def _agent_capabilities(is_remote: bool) -> Capabilities:
    """A transport that starts our agent can do everything."""
    return Capabilities(
        is_remote=is_remote,
        checks_answers=True,
        scores_photos=True,
        runs_votes=True,
        paces_frames=True,
        takes_deployments=True,
    )


_ROWS = (
    TransportSpec(
        scheme="local",
        bare=True,
        link="edgeplant.devices.local:LocalLink",
        capabilities=_agent_capabilities(is_remote=False),
    ),
    TransportSpec(
        scheme="ssh",
        place="USER@HOST:PORT",
        link="edgeplant.devices.ssh:SshLink",
        capabilities=_agent_capabilities(is_remote=True),
    ),
    TransportSpec(
        scheme="adb",
        bare=True,
        place="SERIAL",
        link="edgeplant.devices.adb.link:AdbLink",
        capabilities=Capabilities(is_remote=True, engines=(ONNX_ENGINE,)),
        remedy="needs our runtime on the phone. Reach it through Termux and SSH, and not adb.",
    ),
    TransportSpec(
        scheme="browser",
        bare=True,
        place="HOST:PORT",
        link="edgeplant.devices.browser.link:BrowserLink",
        capabilities=Capabilities(
            is_remote=True,
            checks_answers=True,
            scores_photos=True,
            runs_votes=True,
            measures_memory=False,
            shows_searches=True,
            engines=(ONNX_ENGINE,),
        ),
        remedy="is not possible in a browser. It needs our runtime on the phone, through Termux and SSH.",
    ),
)
TRANSPORTS = {spec.scheme: spec for spec in _ROWS}

DEFAULT_SCHEME = "local"  # this machine, which is the device when none is named
EXAMPLE_ADDRESS = "ssh://USER@HOST"  # for a message that shows one way of reaching another machine


def address_forms() -> str:
    """List every form of an address, for help and messages."""
    return _one_of([form for spec in TRANSPORTS.values() for form in spec.usage])


def url_forms() -> str:
    """List the forms of an address that name a place."""
    return _one_of([f"{spec.scheme}://{spec.place}" for spec in TRANSPORTS.values() if spec.place])


def _one_of(forms: Sequence[str]) -> str:
    return f"{', '.join(forms[:-1])} or {forms[-1]}"
