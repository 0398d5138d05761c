"""A link through our agent, for a transport that can start a Python on the device."""

from __future__ import annotations

import base64
import json
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import cv2

from edgeplant.devices.device import Address, Device
from edgeplant.devices.link import Link, LinkError, showing_news
from edgeplant.devices.survey import Survey
from edgeplant.runtime.agent.cache import Source
from edgeplant.runtime.agent.timing import TimingPlan
from edgeplant.runtime.child import Child, ChildDiedError, ChildTimeoutError, Message, OnNews, ignore_news
from edgeplant.runtime.errors import DeviceError, PhotoError
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.manifest import MANIFEST, read_manifest
from edgeplant.runtime.photos import is_plain, read_header, read_photo
from edgeplant.runtime.profile import Profile
from edgeplant.runtime.progress import progress
from edgeplant.runtime.results import Result
from edgeplant.runtime.wire import unpack

SILENCE_S = 120.0  # at work, the agent gives a sign of life every few seconds
_EXIT_GRACE_S = 2.0  # for the agent to remove its work folder
_PART_BYTES = 1 << 20
# The agent imports the module by name, since runtime/ may not import field/.
_SERVICE = {"module": "edgeplant.field.service", "file": "field.json"}


class AgentLink(Link):
    """A link that does everything through the agent. A subclass has only to `start` it."""

    def __init__(self, device: Device, address: Address) -> None:
        super().__init__(device, address)
        self._agent: Child | None = None

    @abstractmethod
    def start(self) -> Child:
        """Start an agent on the device, which then waits for its first request."""

    def survey(self) -> Survey:
        return Survey.from_dict(self._ask("survey"))

    def build_ahead(self, bundle: Path) -> None:
        (source,) = self._push([bundle])
        self._ask("build_ahead", source=source, plan=asdict(self.device.plan()))

    def close(self) -> None:
        if self._agent is not None:
            self._agent.close(grace_s=_EXIT_GRACE_S)
            self._agent = None

    def _measure(self, bundles: Sequence[Path], plan: TimingPlan) -> list[Profile]:
        sources = self._push(bundles)
        with showing_news("Timing") as on_news:
            summaries = self._ask("measure", on_news, sources=sources, plan=asdict(plan))["summaries"]
        profiles = []
        for bundle, summary in zip(bundles, summaries, strict=True):
            profile = Profile(bundle=str(bundle), **summary)
            device = replace(profile.device_info, address=str(self.address))
            profiles.append(replace(profile, device=device.to_dict()))
        return profiles

    def _predictor(self, bundle: Path, check: bool) -> Callable[[Path], Result]:
        with showing_news("Loading") as on_news:
            (source,) = self._push([bundle])
            self._ask("open", on_news, source=source, plan=self._untimed_plan() | {"check": check})
        manifest = read_manifest(bundle)

        def predict(photo: Path) -> Result:
            photo_wh = read_header(photo).size_wh
            reduction = manifest.reduction(photo_wh)
            if reduction == 1 and is_plain(photo):
                encoded = photo.read_bytes()
            else:  # the device has only OpenCV, so what that might read otherwise is decoded here
                encoded = cv2.imencode(".png", read_photo(photo, min(photo_wh) // reduction))[1].tobytes()
            answer = self._ask("answer", photo=base64.b64encode(encoded).decode(), photo_wh=photo_wh)
            if "unreadable" in answer:
                raise PhotoError(photo, answer["unreadable"])
            return unpack(answer["result"])

        return predict

    def _deploy(self, bundle: Path, service: Mapping[str, Any] | None) -> dict[str, Any]:
        settings = None if service is None else json.loads(json.dumps(dict(service), default=str))  # paths as text
        (source,) = self._push([bundle])
        plan = asdict(self.device.plan(choose_threads=True))
        request = {"source": source, "plan": plan, "service": _SERVICE | {"settings": settings}}
        deployment = self._switch("deploy", **request)
        if settings is not None and "service" not in deployment:  # the link dropped, perhaps before that was written
            with showing_news("Deploying") as on_news:
                return self._ask("deploy", on_news, home=self.device.deploy_to, **request)
        return deployment

    def _roll_back(self) -> dict[str, Any]:
        return self._switch("roll_back", plan=self._untimed_plan(), service=_SERVICE)

    def _switch(self, method: str, **arguments: Any) -> Message:
        """Have the device switch to another release. If the link drops meanwhile, find out whether it has."""
        where = {"home": self.device.deploy_to, "wait_s": self.device.plan().wait_s}
        with showing_news("Deploying") as on_news:
            before = self._ask("deployed", on_news, **where)["release"]
            was = "no release" if before is None else f"release {before}"
            try:
                return self._ask(method, on_news, home=self.device.deploy_to, **arguments)
            except LinkError as dropped:
                try:
                    now = self._ask("deployed", on_news, **where)
                except LinkError as error:
                    raise LinkError(
                        f"{dropped} It may have switched before that, or may still have {was}. The link `current` in "
                        f"{self.device.deploy_to} tells which. It is safe to deploy again."
                    ) from error
                if now["release"] == before:
                    raise LinkError(f"{dropped} Nothing was switched, and it still has {was}.") from dropped
                return now

    def _untimed_plan(self) -> Message:
        """Return the plan for a runner that is not timed, and so needs no frame."""
        return asdict(replace(self.device.plan(), frame_wh=None))

    def _push(self, bundles: Sequence[Path]) -> list[Source]:
        """Send the files that the device does not have yet, and return each bundle as the agent will find it."""
        digests_by_bundle = [
            read_manifest(bundle).hashes | {MANIFEST: sha256_of(bundle / MANIFEST)} for bundle in bundles
        ]
        if not self.capabilities.is_remote:
            return [str(bundle.absolute()) for bundle in bundles]
        paths = {}
        for bundle, digests in zip(bundles, digests_by_bundle, strict=True):
            for name, digest in digests.items():
                paths[digest] = bundle / name
        sizes = {digest: path.stat().st_size for digest, path in paths.items()}
        missing = self._ask("missing", sizes=sizes, cap_bytes=int(1e6 * self.device.cache_mb))["digests"]
        with progress("Copying", sum(sizes[digest] for digest in missing)) as advance:
            for digest in missing:
                self._send_file(paths[digest], digest, sizes[digest], advance)
        return list(digests_by_bundle)

    def _send_file(self, path: Path, digest: str, size: int, advance: Callable[[float], None]) -> None:
        parts = size // _PART_BYTES + 1  # the last may be empty
        with path.open("rb") as file:
            for index in range(parts):
                part = file.read(_PART_BYTES)
                self._ask("put", digest=digest, data=base64.b64encode(part).decode(), last=index == parts - 1)
                advance(len(part))

    def _ask(self, method: str, on_news: OnNews = ignore_news, **arguments: Any) -> Message:
        """Send the agent a request, having started it if need be."""
        if self._agent is None:
            self._agent = self.start()
        try:
            return self._agent.ask({"method": method, **arguments}, SILENCE_S, on_news)
        except (ChildDiedError, ChildTimeoutError) as error:
            self._agent = None
            why = error.last_line if isinstance(error, ChildDiedError) else "It fell silent."
            raise LinkError(f"The link to {self.device.name} dropped. {why}".strip()) from error
        except DeviceError as error:
            raise DeviceError(f"{self.device.name}: {error}") from error
        except KeyboardInterrupt:
            self.close()  # its answer is still to come, and must not pass for the next one's
            raise
