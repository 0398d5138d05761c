"""All that a new transport takes: this module, and its row. It reaches nothing, and reports no memory or CPU use."""

from edgeplant.devices.link import Link
from edgeplant.devices.survey import Survey
from edgeplant.devices.transports import Capabilities, TransportSpec
from edgeplant.runtime.device_info import DeviceInfo, EngineInfo, MachineInfo, PackageReport, SensorReport
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.profile import Profile

ROW = TransportSpec(
    scheme="pigeon",
    place="LOFT",
    link="tests.support.dummy_transport:PigeonLink",
    capabilities=Capabilities(is_remote=True, engines=("onnxruntime",)),
    remedy="is too heavy for a pigeon. Use a van.",
)


class PigeonLink(Link):
    def survey(self):
        packages = {"onnxruntime": PackageReport(version="1.0", providers=["CPU"])}
        return Survey(self._machine(), packages, SensorReport())

    def _machine(self):
        return MachineInfo(name=self.address.host, board=None, cpu="Beak", cpu_kind="arm64", cores=1, system="Feather")

    def _measure(self, bundles, plan):
        return [self._profile(bundle) for bundle in bundles]

    def _profile(self, bundle):
        manifest = read_manifest(bundle)
        device = DeviceInfo(self._machine(), threads=1, engine=EngineInfo("1.0", "CPU"), address=str(self.address))
        times = {"p50": 1.0, "p90": 2.0, "p99": 3.0}
        return Profile(
            bundle=str(bundle),
            engine=manifest.engine,
            precision=manifest.precision,
            latency_ms=times,
            preprocess_ms={},
            engine_ms=times,
            postprocess_ms={},
            calls=100,
            frame_wh=list(manifest.photo_size_wh),
            load_ms=None,
            peak_rss_bytes=None,
            cpu_percent=None,
            size_bytes=manifest.size_bytes(bundle),
            device=device.to_dict(),
            warnings=[],
        )
