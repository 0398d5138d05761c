"""An Android phone over `adb`. With no Python there, the user's `onnxruntime_perf_test` times the engine alone."""

from __future__ import annotations

import contextlib
import hashlib
import shlex
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgeplant.devices.adb.phone import QUICK_S, Phone
from edgeplant.devices.device import Address, Device
from edgeplant.devices.link import Link, showing_news
from edgeplant.devices.survey import Survey
from edgeplant.runtime.agent.lock import device_lock
from edgeplant.runtime.agent.timing import TimingPlan, cool_down
from edgeplant.runtime.benchmark import percentiles, warnings_for
from edgeplant.runtime.child import OnNews
from edgeplant.runtime.device_info import Conditions, DeviceInfo, EngineInfo, PackageReport
from edgeplant.runtime.engines.table import ONNX_ENGINE
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.manifest import Manifest, read_manifest
from edgeplant.runtime.profile import Profile

PROVIDERS = ("cpu", "xnnpack", "nnapi")
ENGINE_ONLY = "this is engine time only, on made-up input, and the answers are unchecked"
_DEFAULT_FOLDER = "/data/local/tmp/edgeplant"
# As in our runtime, since that optimizer would quantize a layer that was left in float.
_SESSION_SETTING = "optimization.disable_specified_optimizers|WeightBiasQuantization"
_DEFAULT_PROVIDER = "cpu"
_DEFAULT_THREADS = 4
_ROUNDS = 3
_WARM_UP_RUNS = 5  # the tool itself warms up only once
_PILOT_RUNS = 5  # whose median decides how many runs fill a round
_FEWEST_RUNS = 3
_MOST_RUNS = 100_000
_SECONDS, _PEAK_BYTES, _CPU_PERCENT = range(3)  # the columns of a table of runs


class AdbLink(Link):
    """A phone that runs `onnxruntime_perf_test`. Each call of `adb` stands alone, so there is nothing to close."""

    def __init__(self, device: Device, address: Address) -> None:
        super().__init__(device, address)
        self._folder = device.folder if device.folder else _DEFAULT_FOLDER
        if not self._folder.startswith("/"):
            raise EdgeplantError(f"On a phone, folder must be an absolute path, and not {self._folder!r}.")
        self._phone = Phone(device.name, address.host, self._folder)

    def survey(self) -> Survey:
        packages = {ONNX_ENGINE: self._tool_report()}
        return Survey(self._phone.machine(), packages, self._phone.sensors())

    def _tool_report(self) -> PackageReport:
        """Report on the user's build of the tool, which is all of the engine that the phone has."""
        tool = self.device.perf_test
        if tool is not None and tool.is_file():
            return PackageReport(version=tool.name, providers=PROVIDERS)
        where = f"{tool} is not there" if tool else "the device file sets no perf_test"
        return PackageReport(problem=f"{where}. Build onnxruntime_perf_test for Android, and name it so")

    def _measure(self, bundles: Sequence[Path], plan: TimingPlan) -> list[Profile]:
        manifests = [read_manifest(bundle) for bundle in bundles]
        survey = self.survey()
        for manifest in manifests:
            if problem := survey.problem(manifest.engine, self.device):
                raise DeviceError(problem)

        lock_name = f"adb-{_short_digest(self._phone.serial_number())}"
        with showing_news("Timing") as on_news, device_lock(on_news, plan.wait_s, lock_name):
            self._push_tool()
            try:
                models = self._push_models(bundles, manifests, plan)
                heat_warnings = cool_down(lambda: self._phone.sensors().temperature_c, plan, on_news)
                tables, conditions = self._time_in_turns(models, plan, on_news)
            finally:
                self._remove_models()

        # The tool does not tell which layers fell back to the CPU.
        engine = EngineInfo(self._tool_report().version, provider=f"{_provider(plan)}, as asked for")
        device = DeviceInfo(survey.machine, _threads(plan), engine, conditions, address=str(self.address))
        warnings = [ENGINE_ONLY, *heat_warnings, *conditions.warnings()]
        return [
            _profile(bundle, manifest, table, device, warnings)
            for bundle, manifest, table in zip(bundles, manifests, tables, strict=True)
        ]

    def _push_tool(self) -> None:
        """Copy the tool and the libraries that lie beside it, unless the phone has these very files."""
        tool = self.device.perf_test
        assert tool is not None
        libraries = sorted(tool.parent.glob("libonnxruntime*.so"))
        digest = _short_digest("".join(sha256_of(file) for file in (tool, *libraries)))
        home = shlex.quote(self._folder)
        present = self._phone.shell(f"mkdir -p -m 700 {home} {home}/models; cat {home}/tool/digest 2>/dev/null || true")
        if present == digest:
            return
        self._phone.shell(f"rm -f {home}/tool/digest && mkdir -p -m 700 {home}/tool")
        self._phone.push(tool, f"{self._folder}/tool/perf_test", self.device.timeout)
        for library in libraries:
            self._phone.push(library, f"{self._folder}/tool/{library.name}", self.device.timeout)
        self._phone.shell(f"chmod 700 {home}/tool/perf_test && echo {digest} > {home}/tool/digest")

    def _push_models(self, bundles: Sequence[Path], manifests: Sequence[Manifest], plan: TimingPlan) -> list[str]:
        """Copy each bundle's model, and return their paths on the phone."""
        models = []
        for index, (bundle, manifest) in enumerate(zip(bundles, manifests, strict=True)):
            model = f"{self._folder}/models/{index}.onnx"
            self._phone.push(bundle.absolute() / manifest.models[0].files[0], model, plan.patience_s)
            models.append(model)
        return models

    def _remove_models(self) -> None:
        with contextlib.suppress(EdgeplantError):
            self._phone.shell(f"cd {shlex.quote(self._folder)}/models && rm -f [0-9]*.onnx times.csv")

    def _time_in_turns(
        self, models: Sequence[str], plan: TimingPlan, on_news: OnNews
    ) -> tuple[list[np.ndarray], Conditions]:
        """Return each model's table of runs, and the conditions meanwhile. The models' order rotates by round."""
        readings = [self._phone.sensors()]
        runs = [self._runs_in_a_round(model, plan) for model in models]
        tables: list[list[np.ndarray]] = [[] for _ in models]
        for turn in range(_ROUNDS):
            for offset in range(len(models)):
                index = (turn + offset) % len(models)
                tables[index].append(self._run(models[index], runs[index], plan))
            readings.append(self._phone.sensors())
            on_news({"done": 1 / _ROUNDS})
        return [np.vstack(rounds) for rounds in tables], Conditions.of(readings)

    def _runs_in_a_round(self, model: str, plan: TimingPlan) -> int:
        run_s = float(np.median(self._run(model, _PILOT_RUNS, plan)[:, _SECONDS]))
        runs = plan.seconds / _ROUNDS / max(run_s, 1e-6)
        return round(min(max(runs, _FEWEST_RUNS), _MOST_RUNS))

    def _run(self, model: str, runs: int, plan: TimingPlan) -> np.ndarray:
        """Run a model, and return a (runs, 3) table of the seconds, the peak memory and the CPU use."""
        tool_folder = shlex.quote(f"{self._folder}/tool")
        csv = shlex.quote(f"{self._folder}/models/times.csv")
        limit_s = plan.patience_s + plan.seconds
        flags = f"-I -m times -r {runs + _WARM_UP_RUNS} -x {_threads(plan)} -e {shlex.quote(_provider(plan))}"
        flags += f" -C {shlex.quote(_SESSION_SETTING)}"
        # The tool appends to its table. `timeout` ends it even if the cable is pulled.
        run = f"LD_LIBRARY_PATH=. timeout {limit_s:.0f} ./perf_test {flags} {shlex.quote(model)} {csv} >&2"
        start = time.monotonic()
        try:
            text = self._phone.shell(f"cd {tool_folder} && rm -f {csv} && {run} && cat {csv}", limit_s + QUICK_S)
            return _parse_runs(text, runs)
        except DeviceError:
            raise
        except (EdgeplantError, ValueError) as error:
            why = str(error)
            if time.monotonic() - start > limit_s - 1:
                why = f"it was stopped after {limit_s:.0f} s"
            raise EdgeplantError(f"onnxruntime_perf_test failed on {self.device.name}: {why}") from error


def _parse_runs(csv: str, runs: int) -> np.ndarray:
    """Read the tool's lines: the model's name, which may hold commas, our three columns, and the run's number."""
    table = np.array([line.rsplit(",", 4)[1:4] for line in csv.splitlines()], float)[_WARM_UP_RUNS:]
    if table.shape != (runs, 3):
        raise ValueError(f"it wrote {len(table)} of {runs} timings")
    return table


def _provider(plan: TimingPlan) -> str:
    return plan.provider.lower() if plan.provider else _DEFAULT_PROVIDER


def _threads(plan: TimingPlan) -> int:
    return plan.threads if plan.threads else _DEFAULT_THREADS


def _short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _profile(bundle: Path, manifest: Manifest, table: np.ndarray, device: DeviceInfo, warnings: list[str]) -> Profile:
    times_ms = 1000 * table[:, _SECONDS]
    preprocess = manifest.models[0].preprocess
    tools_cores = max(1, device.machine.cores // 2)  # its 100%: on Android it takes every two cores for one
    if preprocess.tile_wh:
        warnings = [*warnings, "it is the time of one tile"]
    return Profile(
        bundle=str(bundle),
        engine=manifest.engine,
        precision=manifest.precision,
        latency_ms=percentiles(times_ms),
        preprocess_ms={},
        engine_ms=percentiles(times_ms),
        postprocess_ms={},
        calls=len(table),
        frame_wh=list(preprocess.size_wh),
        load_ms=None,
        peak_rss_bytes=int(table[:, _PEAK_BYTES].max()),
        cpu_percent=float(table[:, _CPU_PERCENT].mean()) * tools_cores,
        size_bytes=manifest.size_bytes(bundle),
        device=device.to_dict(),
        warnings=[*warnings, *warnings_for(times_ms, others_share=0.0)],
        engine_only=True,
    )
