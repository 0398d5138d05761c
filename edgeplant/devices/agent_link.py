"""A link through our agent, which a transport has only to start."""

from __future__ import annotations

import base64
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import cv2

from edgeplant.devices.device import Device
from edgeplant.devices.link import Link, LinkError, Survey, listening
from edgeplant.runtime.agent.cache import Source
from edgeplant.runtime.agent.timing import Plan, Tell
from edgeplant.runtime.child import Child, ChildDiedError, ChildTimeoutError, Message
from edgeplant.runtime.errors import DeviceError, PhotoError
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.manifest import MANIFEST, read_manifest
from edgeplant.runtime.photos import is_plain, read_header, read_photo
from edgeplant.runtime.profile import Profile
from edgeplant.runtime.progress import progress
from edgeplant.runtime.results import Result
from edgeplant.runtime.wire import unpacked

SILENCE_S = 120.0  # at work, the agent gives a sign of life every few seconds
_PART_BYTES = 1 << 20


class AgentLink(Link):
    runs_the_runtime = True
    shares_files = False

    def __init__(self, device: Device) -> None:
        self.device = device
        self._agent: Child | None = None

    def start(self) -> Child:
        """An agent that waits for its first request."""
        raise NotImplementedError

    def survey(self) -> Survey:
        return Survey(**self._ask("survey"))

    def measure(self, bundles: Sequence[Path], plan: Plan) -> list[Profile]:
        sources = self._push(bundles)
        with listening("Timing") as hear:
            summaries = self._ask("measure", hear, sources=sources, plan=asdict(plan))["summaries"]
        profiles = [Profile(str(bundle), **summary) for bundle, summary in zip(bundles, summaries, strict=True)]
        return [replace(each, device={"address": str(self.device.address), **each.device}) for each in profiles]

    def build_ahead(self, bundle: Path) -> None:
        self._ask("build_ahead", source=self._push([bundle])[0], plan=asdict(self.device.plan()))

    def predictor(self, bundle: Path) -> Callable[[Path], Result]:
        with listening("Loading") as hear:
            self._ask("open", hear, source=self._push([bundle])[0], plan=self._untimed())
        manifest = read_manifest(bundle)

        def predict(photo: Path) -> Result:
            # The device has only OpenCV, so what that might read otherwise is decoded here.
            photo_wh = read_header(photo).size_wh
            if (reduction := manifest.reduction(photo_wh)) == 1 and is_plain(photo):
                encoded = photo.read_bytes()
            else:
                encoded = cv2.imencode(".png", read_photo(photo, min(photo_wh) // reduction))[1].tobytes()
            answer = self._ask("answer", photo=base64.b64encode(encoded).decode(), photo_wh=photo_wh)
            if "unreadable" in answer:
                raise PhotoError(photo, answer["unreadable"])
            return unpacked(answer["result"])

        return predict

    def deploy(self, bundle: Path | None, service: dict[str, Any] | None = None) -> dict[str, Any]:
        request = {"home": self.device.deploy_to, "plan": self._untimed()}
        extra = None if service is None else {"module": "edgeplant.field.service", "settings": service}
        source = {"source": self._push([bundle])[0], "extra": extra} if bundle else {}
        with listening("Deploying") as hear:
            return self._ask("deploy" if bundle else "roll_back", hear, **request, **source)

    def close(self) -> None:
        if self._agent is not None:
            self._agent.close(grace_s=2.0)
            self._agent = None

    def _untimed(self) -> Message:
        return asdict(replace(self.device.plan(), frame_wh=None))

    def _push(self, bundles: Sequence[Path]) -> list[Source]:
        """Send the files that the device does not have yet."""
        named = [read_manifest(bundle).hashes | {MANIFEST: sha256_of(bundle / MANIFEST)} for bundle in bundles]
        if self.shares_files:
            return [str(bundle.absolute()) for bundle in bundles]
        paths = {
            digest: bundle / name
            for bundle, files in zip(bundles, named, strict=True)
            for name, digest in files.items()
        }
        sizes = {digest: path.stat().st_size for digest, path in paths.items()}
        missing = self._ask("missing", sizes=sizes, cap_bytes=int(1e6 * self.device.cache_mb))["digests"]
        with progress("Copying", sum(sizes[digest] for digest in missing)) as advance:
            for digest in missing:
                with paths[digest].open("rb") as file:
                    for end in range(_PART_BYTES, sizes[digest] + _PART_BYTES + 1, _PART_BYTES):
                        data = base64.b64encode(part := file.read(_PART_BYTES)).decode()
                        self._ask("put", digest=digest, data=data, last=end > sizes[digest])
                        advance(len(part))
        return list(named)

    def _ask(self, method: str, hear: Tell = lambda _: None, **arguments: Any) -> Message:
        if self._agent is None:
            self._agent = self.start()
        try:
            return self._agent.ask({"method": method, **arguments}, SILENCE_S, hear)
        except (ChildDiedError, ChildTimeoutError) as error:
            self._agent = None
            why = error.stderr.rpartition("\n")[2] if isinstance(error, ChildDiedError) else "It fell silent."
            raise LinkError(f"The link to {self.device.name} dropped. {why}".strip()) from error
        except DeviceError as error:
            raise DeviceError(f"{self.device.name}: {error}") from error
        except KeyboardInterrupt:
            self.close()  # its answer is still to come, and must not pass for the next one's
            raise
