"""The link to a device: what every transport offers, and the refusals that follow from its capabilities."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from edgeplant.devices.device import Address, Device
from edgeplant.devices.search_status import SearchStatus
from edgeplant.devices.survey import Survey
from edgeplant.devices.transports import DEFAULT_SCHEME, EXAMPLE_ADDRESS, TRANSPORTS
from edgeplant.runtime.agent.timing import TimingPlan
from edgeplant.runtime.child import Message, OnNews
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.profile import Profile
from edgeplant.runtime.progress import progress
from edgeplant.runtime.results import Result

log = logging.getLogger("edgeplant")


class LinkError(DeviceError):
    """The device cannot be reached now, and may be again."""


class Link(ABC):
    """A connection to a device, which opens on first use and again after a drop. Bundles are folders on the host.

    A transport implements `survey` and `_measure`; `_predictor` if it scores photos; and `_deploy` and `_roll_back` if
    it takes deployments. The public methods refuse what its row of TRANSPORTS does not declare.
    """

    def __init__(self, device: Device, address: Address) -> None:
        self.device = device
        self.address = address
        self.transport = TRANSPORTS[address.transport]
        self.capabilities = self.transport.capabilities

    @staticmethod
    def parse_place(scheme: str, place: str) -> Address | None:
        """Read the text after `scheme://`, or return None if it is malformed. By default, any text is the `host`."""
        return Address(scheme, host=unquote(place))

    @staticmethod
    def format_place(address: Address) -> str:
        """Return the text after `scheme://`, as `parse_place` reads it."""
        return address.host

    @property
    def title(self) -> str:
        """The device, as a score that was made there names it."""
        return self.device.name

    @property
    def paused_s(self) -> float:
        """How long it has waited for a person so far, which a search's budget does not count."""
        return 0.0

    @abstractmethod
    def survey(self) -> Survey:
        """Ask the device what it is, and which engines and sensors it has."""

    def measure(self, bundles: Sequence[Path], plan: TimingPlan) -> list[Profile]:
        """Time bundles in turns, having checked their answers if this transport can."""
        if plan.fps and not self.capabilities.paces_frames:
            raise self.transport.refusal("--fps")
        for bundle in bundles:
            self._refuse_unless_runnable(bundle)
        return self._measure(bundles, plan)

    def predictor(self, bundle: Path, check: bool = True) -> Callable[[Path], Result]:
        """Return a function from a photo to the device's result, decoded for scoring.

        It works until the next other call on this link. With `check`, the bundle's references are replayed first.
        """
        if not self.capabilities.scores_photos:
            raise self.transport.refusal("Scoring")
        self._refuse_unless_runnable(bundle)
        return self._predictor(bundle, check)

    def deploy(self, bundle: Path, service: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Install a bundle and switch over to it. `service` holds a field loop's settings, to write a unit for.

        Returns the `folder` on the device, and the names of the `release` and of the `previous` one.
        """
        if not self.capabilities.takes_deployments:
            raise self.transport.refusal("deploy")
        return self._deploy(bundle, service)

    def roll_back(self) -> dict[str, Any]:
        """Switch to the previous deployment. Returns what `deploy` does."""
        if not self.capabilities.takes_deployments:
            raise self.transport.refusal("deploy")
        return self._roll_back()

    def build_ahead(self, bundle: Path) -> None:  # noqa: B027  (optional)
        """Have the device build in the background whatever will speed up the first measurement of such a bundle."""

    def show_search(self, status: SearchStatus) -> None:  # noqa: B027  (optional)
        """Show how the search stands, if the device has a screen for that."""

    def close(self) -> None:  # noqa: B027  (optional)
        """End the connection, if one is open."""

    def check_engines(self, names: Iterable[str]) -> None:
        """Refuse an engine that this transport never runs, without asking the device."""
        engines = self.capabilities.engines
        if engines and not set(names) <= set(engines):
            raise DeviceError(f"{self.device.name} takes only {', '.join(engines)}. Export with --engine {engines[0]}.")

    def _refuse_unless_runnable(self, bundle: Path) -> None:
        if self.capabilities.runs_votes and self.capabilities.engines is None:
            return  # without reading the manifest, which hashes every file
        manifest = read_manifest(bundle)
        if manifest.vote and not self.capabilities.runs_votes:
            raise self.transport.refusal(f"{bundle}, a vote,")
        self.check_engines(model.engine for model in manifest.models)

    @abstractmethod
    def _measure(self, bundles: Sequence[Path], plan: TimingPlan) -> list[Profile]:
        """Return a profile for each bundle, whose `device` is a `DeviceInfo.to_dict()` with this link's address."""

    def _predictor(self, bundle: Path, check: bool) -> Callable[[Path], Result]:
        raise NotImplementedError

    def _deploy(self, bundle: Path, service: Mapping[str, Any] | None) -> dict[str, Any]:
        raise NotImplementedError

    def _roll_back(self) -> dict[str, Any]:
        raise NotImplementedError


def link_to(device: Device) -> Link:
    """Return the link for a device's address. Nothing connects until it is used."""
    if device.address is None:
        raise EdgeplantError(
            f"{device.name} has no address. Give one, as in --device {device.name}@{EXAMPLE_ADDRESS}, or "
            f"{device.name}@{DEFAULT_SCHEME} on the device itself; or set address in a copy of its file."
        )
    link_class = TRANSPORTS[device.address.transport].link_class()
    return link_class(device, device.address)


@contextmanager
def showing_news(title: str) -> Iterator[OnNews]:
    """Yield a function that shows a device's news: its notes in the log, and its progress under `title`."""
    with progress(title, 1.0) as advance:

        def show(news: Message) -> None:
            if "note" in news:
                log.info("%s", news["note"])
            advance(news.get("done", 0.0))

        yield show
