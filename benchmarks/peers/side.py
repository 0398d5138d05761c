"""One side in a process of its own, called as its own manual shows. Each line on stdin names a method of `Side`."""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgeplant.runtime.child import take_stdout


class Side:
    def __init__(self, frames: str) -> None:
        self.frames = [cv2.imread(str(path)) for path in sorted(Path(frames).iterdir())]

    def call(self, frame: np.ndarray) -> tuple[Any, float]:
        """The result, and the milliseconds in the engine."""
        raise NotImplementedError

    def rows(self, result: Any) -> list[list[float]]:
        """For each box, its corners and confidence."""
        raise NotImplementedError

    def results(self, folder: str) -> list[Any]:
        raise NotImplementedError

    def turn(self, start: int, count: int) -> dict[str, float]:
        """The median times of these frames. One more comes first, since another side has had the caches."""
        times = []
        for index in range(start - 1, start + count):
            began = time.perf_counter()
            _, engine_ms = self.call(self.frames[index % len(self.frames)])
            times.append((1000 * (time.perf_counter() - began), engine_ms))
        return dict(zip(("whole_ms", "engine_ms"), np.median(times[1:], axis=0).tolist(), strict=True))

    def folder(self, folder: str) -> dict[str, Any]:
        began = time.perf_counter()
        rows = self.results(folder)
        return {"per_second": len(rows) / (time.perf_counter() - began), "rows": rows}


class Ours(Side):
    def __init__(self, model: str, frames: str, threads: int) -> None:
        import edgeplant

        super().__init__(frames)
        self.model = edgeplant.load(model, threads)

    def call(self, frame: np.ndarray) -> tuple[Any, float]:
        return self.model.predict(frame), self.model.last_engine_ns[1] / 1e6

    def rows(self, result: Any) -> list[list[float]]:
        return np.column_stack([result.boxes.xyxy, result.boxes.confidence]).tolist()

    def results(self, folder: str) -> list[Any]:
        return [self.rows(result) for result in self.model.predict_each(sorted(Path(folder).iterdir()))]


class Theirs(Side):
    """Its engines take every physical core that the process may use. Torch and OpenCV get what makes it fastest."""

    def __init__(self, model: str, frames: str, threads: int, settings: dict[str, Any]) -> None:
        import torch
        from ultralytics import YOLO

        super().__init__(frames)
        self.model, self.settings = YOLO(model, task="detect"), settings | {"verbose": False, "device": "cpu"}
        self.turn(0, 2)

        def use(counts: tuple[int, int]) -> None:
            torch.set_num_threads(counts[0])
            cv2.setNumThreads(counts[1])

        times: dict[tuple[int, int], list[float]] = {(a, b): [] for a in {1, threads} for b in {0, threads}}
        for _ in range(3):
            for counts, own in times.items():
                use(counts)
                own.append(self.turn(0, 3)["whole_ms"])
        use(min(times, key=lambda counts: statistics.median(times[counts])))

    def call(self, frame: np.ndarray) -> tuple[Any, float]:
        (result,) = self.model.predict(frame, **self.settings)
        return result, result.speed["inference"]

    def rows(self, result: Any) -> list[list[float]]:
        return result.boxes.data[:, :5].tolist()

    def answers(self, confidence: float) -> dict[str, Any]:
        settings = self.settings | {"conf": confidence}
        return {"rows": [self.rows(self.model.predict(frame, **settings)[0]) for frame in self.frames]}

    def results(self, folder: str) -> list[Any]:
        return [self.rows(result) for result in self.model.predict(folder, stream=True, **self.settings)]


if __name__ == "__main__":
    say, requests = take_stdout(), map(json.loads, sys.stdin)
    first = next(requests)
    side = (Theirs if "settings" in first else Ours)(**first)
    say({})
    for request in requests:
        say(getattr(side, request.pop("method"))(**request))
