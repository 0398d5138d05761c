"""The field loop through random faults.

    python -m benchmarks.faults [--faults 50] [--seed 0]

The loop watches a camera that shows a new drawn leaf every 6 s, and publishes to Mosquitto. The faults overlap:
kill -9, an outage of the broker or the camera, a step of the clock, and a full disk. Every logged finding should reach
the broker, none be counted twice, and every second without a logged frame be a gap in the report. The model is a
stand-in that goes by a leaf's tint, so that each finding can be traced to its leaf.

It needs Linux, mosquitto and unshare. The disk that fills is a small tmpfs in a mount namespace of its own.
"""

import argparse
import contextlib
import http.server
import itertools
import json
import math
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import paho.mqtt.client as paho

from edgeplant import field
from edgeplant.field.frames import parse_time
from tests.support import servers
from tests.support.scenes import held, rows, until
from tests.support.scripted import tinted
from tests.support.scripted_loop import start_loop

LABELS = ("rust", "mildew", "healthy")  # in turn, so that a finding's time and label tell which leaf it is of
LEAF_S = 6.0  # longer than many faults, so that a leaf is often still in view after one
FPS = 8
BETWEEN_FAULTS_S = (2.0, 6.0)
FAULT_S = (1.5, 7.0)
STEPS_S = (-3600, 3600, 72 * 3600, -72 * 3600, 20, -20)
DISK = "30m"
SLACK_S = 0.1  # by which the log's times may differ from ours, after all those steps
Span = tuple[float, float]


class Camera(http.server.ThreadingHTTPServer):
    """An MJPEG camera that shows one leaf after another, whether or not anyone looks."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Stream)
        self.began = time.time()
        self.is_out = False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def leaf_at(self, moment: float) -> int:
        return int((moment - self.began) // LEAF_S)

    def leaf_of(self, label: str, moment: float) -> int:
        """Return the latest leaf with this label, since a frame takes a while to arrive."""
        leaf = self.leaf_at(moment + SLACK_S)
        return leaf - (leaf - LABELS.index(label)) % len(LABELS)


class _Stream(http.server.BaseHTTPRequestHandler):
    server: Camera

    def do_GET(self) -> None:
        with contextlib.suppress(OSError):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=next\r\n\r\n")
            while not self.server.is_out:
                leaf = self.server.leaf_at(time.time())
                (pixels,) = held(tinted(LABELS[leaf % len(LABELS)], leaf), 1, seed=time.time_ns())
                jpeg = cv2.imencode(".jpg", pixels)[1].tobytes()
                self.wfile.write(b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg))
                self.wfile.write(jpeg + b"\r\n")
                time.sleep(1 / FPS)


class Broker:
    """Mosquitto, which keeps one subscriber's session over its restarts, and what that subscriber gets."""

    def __init__(self, work: Path) -> None:
        self.port = servers.free_port()
        self.got: list[dict[str, Any]] = []
        lines = [f"listener {self.port} 127.0.0.1", "allow_anonymous true", "user root", "persistence true"]
        (work / "mosquitto.conf").write_text("\n".join([*lines, f"persistence_location {work}/", ""]))
        self.program = servers.Program([servers.program("mosquitto"), "-c", work / "mosquitto.conf"], self.port).start()
        subscribed = threading.Event()
        reader = paho.Client(paho.CallbackAPIVersion.VERSION2, "reader", clean_session=False)
        reader.on_connect = lambda *_: reader.subscribe("edgeplant/finding", qos=1)
        reader.on_subscribe = lambda *_: subscribed.set()
        reader.on_message = lambda _, __, message: self.got.append(json.loads(message.payload))
        reader.reconnect_delay_set(0.2, 0.2)
        reader.connect("127.0.0.1", self.port)
        reader.loop_start()
        subscribed.wait()

    def stop(self) -> None:
        self.program.process.terminate()
        self.program.process.wait()


class Rig:
    """The loop with its camera, broker, disk and clock. Each fault is a method that returns once it is over."""

    def __init__(self, work: Path, chance: random.Random) -> None:
        self.work = work
        self.log = work / "disk" / "log"
        self.printed: list[dict[str, Any]] = []
        self.blind: list[Span] = []  # when the camera was out or the loop was dead, by the true clock
        self.clock_ahead_s = 0.0
        self._chance = chance
        self.log.parent.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK}", "none", self.log.parent], check=True)
        (work / "clock").write_text("0")
        self.camera = Camera()
        self.broker = Broker(work)
        self._start_loop()

    def kill(self, seconds: float) -> None:
        self._loop.kill()
        self._loop.wait()
        killed = time.time()
        time.sleep(seconds / 3)
        self.blind.append((killed, time.time()))
        self._start_loop()

    def broker_outage(self, seconds: float) -> None:
        self.broker.stop()
        time.sleep(2 * seconds)
        self.broker.program.start()

    def camera_outage(self, seconds: float) -> None:
        self.camera.is_out = True
        time.sleep(1)  # for the frames that are on their way
        began = time.time()
        time.sleep(seconds)
        self.blind.append((began, time.time()))
        self.camera.is_out = False

    def clock_step(self, _: float) -> None:
        self.clock_ahead_s += self._chance.choice(STEPS_S)
        (self.work / "clock.new").write_text(str(self.clock_ahead_s))
        (self.work / "clock.new").replace(self.work / "clock")

    def full_disk(self, seconds: float) -> None:
        filler = self.log.parent / "filler"
        with filler.open("wb", buffering=0) as file, contextlib.suppress(OSError):
            while True:
                file.write(bytes(1 << 16))
        time.sleep(2 * seconds)
        filler.unlink()

    def end(self) -> None:
        """Let it run on in peace until the broker has caught up, and stop it."""
        self._await_an_observation()
        until(lambda: not rows(self.log, "messages"), 120)
        self._loop.terminate()
        self._loop.wait()
        time.sleep(2)
        self.broker.stop()

    def _start_loop(self) -> None:
        self._loop = start_loop(
            self.work / "bundle",
            popen={"stderr": (self.work / "stderr").open("a")},
            source=f"http://127.0.0.1:{self.camera.server_port}/",
            out=self.log,
            mqtt=f"127.0.0.1:{self.broker.port}",
            clock_file=self.work / "clock",
        )
        lines = map(json.loads, self._loop.stdout)
        threading.Thread(target=lambda: [self.printed.append(line) for line in lines], daemon=True).start()
        self._await_an_observation()

    def _await_an_observation(self) -> None:
        count = len(self.printed)
        until(lambda: any(line["status"] != "outage" for line in self.printed[count:]), 300)


def inflict(rig: Rig, count: int, chance: random.Random) -> Counter[str]:
    """Start a fault every few seconds. Those of different kinds overlap."""
    kinds: list[Callable[[float], None]] = [
        rig.kill,
        rig.broker_outage,
        rig.camera_outage,
        rig.clock_step,
        rig.full_disk,
    ]
    running: dict[Callable[[float], None], threading.Thread] = {}
    inflicted: Counter[str] = Counter()
    for fault in chance.sample(kinds * math.ceil(count / len(kinds)), count):
        time.sleep(chance.uniform(*BETWEEN_FAULTS_S))
        if fault in running:
            running[fault].join()
        running[fault] = threading.Thread(target=fault, args=(chance.uniform(*FAULT_S),))
        running[fault].start()
        inflicted[fault.__name__] += 1
    for thread in running.values():
        thread.join()
    return inflicted


def uncovered_s(spans: list[Span], gaps: list[Span]) -> float:
    """Return the seconds of the spans that lie in no gap, counted in hundredths."""
    moments = (start + step / 100 for start, end in spans for step in range(round(100 * (end - start))))
    return sum(not any(start - SLACK_S <= each <= end + SLACK_S for start, end in gaps) for each in moments) / 100


def figures(rig: Rig) -> dict[str, Any]:
    """The log is dated by the system's last word, so its times less all the steps are the true ones."""
    summary = field.write_report(rig.log)
    gaps = [
        (parse_time(gap["start"]) - rig.clock_ahead_s, parse_time(gap["end"]) - rig.clock_ahead_s)
        for gap in summary["gaps"]
    ]
    times = sorted(row["time"] - rig.clock_ahead_s for row in rows(rig.log, "frames"))
    pauses = [(before, after) for before, after in itertools.pairwise(times) if after - before >= 1]
    observations = rows(rig.log, "observations")
    findings = {row["id"]: row for row in observations if row["status"] == "finding"}
    leaves = Counter(rig.camera.leaf_of(row["label"], row["time"] - rig.clock_ahead_s) for row in findings.values())
    delivered = Counter(message["id"] for message in rig.broker.got)
    said_logged = {line["id"] for line in rig.printed if line["status"] != "outage" and line.get("logged", True)}
    return {
        "seconds": round(times[-1] - times[0]),
        "frames": len(times),
        "findings_logged": len(findings),
        "of_those_not_at_the_broker": len(findings.keys() - delivered.keys()),
        "messages_repeated": delivered.total() - len(delivered),
        "at_the_broker_and_not_logged": len(delivered.keys() - findings.keys()),
        "printed_as_logged_and_not_in_the_log": len(said_logged - {row["id"] for row in observations}),
        "leaves_counted_twice": sum(count > 1 for count in leaves.values()),
        "findings_in_the_report": sum(row["findings"] for row in summary["diseases"].values()),
        "seconds_without_frames": round(sum(end - start for start, end in pauses), 1),
        "of_those_in_no_gap": uncovered_s(pauses, gaps),
        "seconds_known_blind": round(sum(end - start for start, end in rig.blind), 1),
        "blind_and_in_no_gap": uncovered_s(rig.blind, gaps),
        "longest_observation_s": round(max(row["last_seen"] - row["first_seen"] for row in observations), 1),
        "shortest_observation_s": round(min(row["last_seen"] - row["first_seen"] for row in observations), 1),
        "gaps": Counter(gap["kind"] for gap in summary["gaps"]),
        "lost": summary["lost"],
    }


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="A new folder for a copy of the log, its report and its stderr.")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.inside is None:
        alone = ["unshare", "--user", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with tempfile.TemporaryDirectory() as work:
            command = [*alone, sys.executable, "-m", "benchmarks.faults", *sys.argv[1:], "--inside", work]
            sys.exit(subprocess.run(command, check=False).returncode)
    rig = Rig(asked.inside, random.Random(asked.seed + 1))
    inflicted = inflict(rig, asked.faults, random.Random(asked.seed))
    rig.end()
    print(json.dumps({"faults": inflicted, **figures(rig)}, indent=2), flush=True)
    if asked.keep:
        shutil.copytree(rig.log, asked.keep)
        shutil.copy(rig.work / "stderr", asked.keep)


if __name__ == "__main__":
    main()
