"""What the JavaScript runtime adds to the bare WebAssembly engine, from pixels to label.

    python -m benchmarks.browser_runtime BUNDLE DATA [--browser chromium|firefox] [--rounds 9] [--batch-ms 40]

It also counts the test photos, read from their files, that get the label which `eval` scores. The Python runtime is no
reference on a CPU without VNNI, where a browser's 8-bit weights can overflow.
"""

import argparse
import json
import tempfile
from pathlib import Path

import cv2
import numpy as np

from edgeplant import workflows
from edgeplant.runtime.photos import read_photo
from tests.support.js_parity import PREDICT_FILES, pixels_for_page
from tests.support.pages import BROWSERS, Page, open_page

MOST_TIMED = 12  # photos
CAMERA_WH = (1280, 720)
# A browser's clock is coarse, so each figure is the mean of a batch. The two jobs take turns at going first.
TIME_IN_TURNS = """async (folder, frames, rounds, batchMs) => {
  const bundle = await edgeplant.loadBundle(folder, { threads: 1 });
  const meanMs = async (job) => {
    const start = performance.now();
    let calls = 0;
    do {
      await job();
      calls++;
    } while (performance.now() - start < batchMs);
    return (performance.now() - start) / calls;
  };
  const jobs = [];
  for (const pixels of frames) {
    jobs.push([async () => (await bundle.predict(pixels)).label, (await bundle.workloads(pixels)).engine]);
  }
  const times = [];
  for (let round = 0; round <= rounds; round++) {
    for (const pair of jobs) {
      const both = [];
      for (const which of round % 2 ? [0, 1] : [1, 0]) {
        both[which] = await meanMs(pair[which]);
      }
      times.push(both);
    }
  }
  await bundle.release();
  return times.slice(frames.length); // the first round warms up
}"""


def timing(page: Page, address: str, frames: list[np.ndarray], rounds: int, batch_ms: float) -> dict[str, float]:
    """The mean over the frames of each one's median over the rounds."""
    times = page.call(TIME_IN_TURNS, address, list(map(pixels_for_page, frames)), rounds, batch_ms, timeout_s=1500)
    whole_ms, engine_ms = np.median(np.reshape(times, (rounds, len(frames), 2)), axis=0).mean(axis=0).tolist()
    return {"whole_ms": whole_ms, "engine_ms": engine_ms}


def compare(bundle: Path, folder: Path, browser: str = "chromium", rounds: int = 9, batch_ms: float = 40) -> dict:
    """Time a bundle on some test photos, at their own size and at a camera's, and compare the labels of all."""
    rows = workflows.evaluate(bundle, folder).rows
    photos = [sample.path for sample, _ in rows]
    own_size = [read_photo(photo) for photo in photos[:: max(1, len(photos) // MOST_TIMED)][:MOST_TIMED]]
    camera_size = [cv2.resize(bgr, CAMERA_WH) for bgr in own_size]
    expected = [result.label for _, result in rows]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, open_page(browser, Path(scratch)) as page:
        address = page.serve(bundle)
        found = page.call(PREDICT_FILES, address, list(map(page.serve, photos)), {}, timeout_s=1500)
        return {
            "browser": page.call("() => navigator.userAgent"),
            "photos": len(photos),
            "same_label": sum(document["label"] == label for document, label in zip(found, expected, strict=True)),
            "own_size": timing(page, address, own_size, rounds, batch_ms),
            "camera_size": timing(page, address, camera_size, rounds, batch_ms),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("folder", type=Path, metavar="data")
    parser.add_argument("--browser", choices=BROWSERS, default="chromium")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--batch-ms", type=float, default=40)
    print(json.dumps(compare(**vars(parser.parse_args())), indent=2))
