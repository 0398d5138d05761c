"""The field loop's throughput, frame age, recovery and memory.

    EDGEPLANT_DATA=FOLDER python -m benchmarks.field BUNDLE... [--only throughput|stream|memory]

Run it on a quiet machine, with ffmpeg and mediamtx. The last bundle should be slower than 30 frames a second on one
thread: it is the one on the stream. The video is 720p H.264 that drives past PlantDoc's photos. Throughput stands
beside decoding alone and inference alone, each of which has every core to itself.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import psutil

import edgeplant
from benchmarks import dataset_folder
from edgeplant import field
from edgeplant.field.sources.cameras import escaped
from edgeplant.runtime.photos import find_photos
from tests.support import servers
from tests.support.scenes import rows, until

VIDEO = Path(__file__).parent / "work" / "row.mp4"
FRAMES, STEP_PX, ROUNDS, STREAM_S, OUTAGES_S, LONG_RUN = 900, 12, 5, 60, (1, 3, 6, 10, 15), 100_000
H264 = [
    "-c:v",
    "libx264",
    "-preset",
    "veryfast",
    "-tune",
    "zerolatency",
    "-g",
    "30",
    "-b:v",
    "4M",
    "-pix_fmt",
    "yuv420p",
]
BITS, BIT_PX = 16, 32


def make_video() -> None:
    """A drive past PlantDoc's val photos at 720p. Each frame carries its number as a row of bits."""
    photos = find_photos(dataset_folder("plantdoc") / "valid")[::17]
    row = np.hstack([cv2.resize(cv2.imread(str(path)), (720, 720), interpolation=cv2.INTER_CUBIC) for path in photos])
    raw = ["-f", "rawvideo", "-pix_fmt", "bgr24", "-s", "1280x720", "-r", "30", "-i", "-"]
    with subprocess.Popen(["ffmpeg", "-v", "error", *raw, *H264, VIDEO], stdin=subprocess.PIPE) as encoder:
        for number in range(FRAMES):
            frame = row[:, number * STEP_PX :][:, :1280].copy()
            frame[:BIT_PX, : BITS * BIT_PX] = np.repeat(255 * (number >> np.arange(BITS) & 1), BIT_PX)[:, None]
            encoder.stdin.write(frame.tobytes())


def decoded() -> Iterator[np.ndarray]:
    video = cv2.VideoCapture(str(VIDEO))
    while (frame := video.read()[1]) is not None:
        yield frame


def throughput(bundle: str, work: Path) -> dict[str, float]:
    model, sample = edgeplant.load(bundle), list(itertools.islice(decoded(), 0, None, 15))

    def timed(job: Callable[[], object], frames: int) -> float:
        start = time.perf_counter()
        job()
        return frames / (time.perf_counter() - start)

    def loop() -> None:
        with Path(os.devnull).open("w") as lines:
            assert field.run(bundle, VIDEO, tempfile.mkdtemp(dir=work), lines=lines)["frames"] == FRAMES

    jobs = {
        "decoding_fps": (lambda: deque(decoded(), 0), FRAMES),
        "inference_fps": (lambda: deque(map(model.predict, sample * 3), 0), 3 * len(sample)),
        "loop_fps": (loop, FRAMES),
    }
    turns = [{name: timed(*job) for name, job in jobs.items()} for _ in range(ROUNDS)]
    for turn in turns:
        turn["of_the_slower"] = turn["loop_fps"] / min(turn["decoding_fps"], turn["inference_fps"])
    return {name: round(statistics.median(turn[name] for turn in turns), 3) for name in turns[0]}


def stream(bundle: str, work: Path) -> dict[str, object]:
    """Age by the log, and again from outside: when each number was diagnosed, against when a bare reader had it."""
    model, stop, done, out = edgeplant.load(bundle, threads=1), threading.Event(), [], work / "stream"
    predict = model.predict_frame

    def noting(bgr: np.ndarray) -> object:
        result, bits = predict(bgr), bgr[BIT_PX // 2, BIT_PX // 2 : BITS * BIT_PX : BIT_PX, 1] > 127
        done.append((time.time(), int(bits @ 2 ** np.arange(BITS))))
        return result

    model.predict_frame = noting
    with servers.mediamtx(work) as server, servers.publisher(VIDEO, server.port, "copy") as camera:
        address = f"rtsp://{servers.USER}:{servers.PASSWORD}@127.0.0.1:{server.port}/cam"
        threading.Thread(target=field.run, args=(model, address, out), kwargs={"stop": stop}).start()
        until(lambda: done)
        arrived = packet_times(address, STREAM_S)
        steady, logged, resumed = list(done), rows(out, "frames", "latency_ms IS NOT NULL"), []
        for seconds in OUTAGES_S:
            camera.kill()
            time.sleep(seconds)
            count, start = len(done), time.time()
            camera.start()
            resumed.append(round(until(lambda count=count: done[count:])[0][0] - start, 2))
            time.sleep(4)
        stop.set()
        time.sleep(1)
    sent = ((at, max((each for each in arrived.get(number, ()) if each < at), default=0)) for at, number in steady)
    outside = [1000 * (at - came) for at, came in sent if at - came < FRAMES / 60]
    ages, inference_ms = [row["age_ms"] for row in logged], statistics.median(row["latency_ms"] for row in logged)
    return {
        "inference_ms": inference_ms,
        "limit_ms": 2 * inference_ms + 100,
        "frames": len(ages),
        "age_p99_ms": {"logged": np.percentile(ages, 99), "from_outside": np.percentile(outside, 99)},
        "median_age_by_third_ms": [np.median(part) for part in np.array_split(outside, 3)],
        "resumed_after_s": dict(zip(OUTAGES_S, resumed, strict=True)),
    }


def packet_times(address: str, seconds: float) -> dict[int, list[float]]:
    """Frame number -> when it left the server, by a second reader that decodes nothing, and goes by sizes."""
    probe = ["ffprobe", "-v", "error", "-show_entries", "packet=size", "-of", "csv=p=0"]
    sizes = np.array(subprocess.check_output([*probe, VIDEO], text=True).replace(",", "").split(), int)
    live = ["stdbuf", "-oL", *probe, "-rtsp_transport", "tcp", escaped(address)]
    with subprocess.Popen(live, stdout=subprocess.PIPE, text=True) as reader:
        end = time.time() + seconds
        lines = itertools.takewhile(lambda _: time.time() < end, filter(str.strip, reader.stdout))
        heard = [(time.time(), int(line.strip(",\n"))) for line in lines][150:]  # the first were held while it probed
        reader.kill()
    seen = np.array([size for _, size in heard])
    first = min(range(FRAMES), key=lambda shift: np.abs(np.resize(np.roll(sizes, -shift), len(seen)) - seen).sum())
    times: dict[int, list[float]] = {}
    for index, (at, _) in enumerate(heard):
        times.setdefault((first + index) % FRAMES, []).append(at)
    return times


def memory(bundle: str, work: Path) -> dict[str, float]:
    """Of the command itself, on the video at half its size and joined to itself, with its log, snapshots and stdout."""
    small, long = work / "small.mp4", work / "long.mp4"
    subprocess.run(["ffmpeg", "-v", "error", "-i", VIDEO, "-s", "640x360", "-preset", "ultrafast", small], check=True)
    loops = ["-stream_loop", str(LONG_RUN // FRAMES + 3), "-i", small, "-c", "copy", long]
    subprocess.run(["ffmpeg", "-v", "error", "-y", *loops], check=True)
    command = [sys.executable, "-m", "edgeplant", "field", "run", bundle, "--source", long, "--out", work / "long"]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as loop:
        resident = []
        for frames in (2000, 2000 + LONG_RUN):
            while not until(lambda: rows(work / "long", "sessions")) or not rows(
                work / "long", "frames", f"rowid = {frames}"
            ):
                time.sleep(0.5)
            resident.append(statistics.median(time.sleep(0.05) or loop.memory_info().rss / 1e6 for _ in range(21)))
        loop.terminate()
    return {"start_mb": resident[0], "growth_mb": resident[1] - resident[0]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("bundles", nargs="+")
    parser.add_argument("--only", choices=["throughput", "stream", "memory"])
    asked = parser.parse_args()
    if not VIDEO.exists():
        make_video()
    plan = [
        *((throughput, bundle) for bundle in asked.bundles),
        (stream, asked.bundles[-1]),
        (memory, asked.bundles[0]),
    ]
    for job, bundle in plan:
        if asked.only in (None, job.__name__):
            with tempfile.TemporaryDirectory() as folder:
                print(job.__name__, bundle, json.dumps(job(bundle, Path(folder))), flush=True)
