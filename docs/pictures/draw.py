"""Draw the manual's pictures from synthetic leaves. It needs Chromium. The report's figures are made up.

python -m docs.pictures.draw                # every picture
python -m docs.pictures.draw app severity   # or only these
"""

from __future__ import annotations

import argparse
import io
import shutil
import tempfile
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import edgeplant
from edgeplant import field, workflows
from edgeplant.data.synthetic import draw_dataset, draw_leaf, draw_masked_dataset
from tests.support.phone_app import Phone, phone, static_host
from tests.support.studies import reported_study

HERE = Path(__file__).parent
SIDE = 256
CLASSIFIER = {
    "model.pretrained": False,
    "model.stages": 1,
    "model.imgsz": 32,
    "train.batch_size": 16,
    "train.lr": 0.004,
    "train.epochs": 12,
    "export.precision": "fp32",
}
SEGMENTER = {
    "model.name": "unet-resnet10t",
    "model.pretrained": False,
    "model.stages": 1,
    "model.imgsz": 128,
    "train.batch_size": 8,
    "train.lr": 0.01,
    "train.epochs": 20,
    "export.precision": "fp32",
}
WORDS = "key,text,advice\nrust,Rust,Remove the spotted leaves. Tell your extension officer.\n"
MORNING = datetime(2026, 5, 4, 9, tzinfo=timezone.utc).timestamp()


class Pictures:
    """Each method that PICTURES names returns one picture. The models are kept in `work`."""

    def __init__(self, work: Path, scratch: Path) -> None:
        self.work = work
        self.scratch = scratch

    def labels(self) -> Image.Image:
        return _overlays(self._classifier(), ["healthy", "mildew", "rust"], seed=5)

    def severity(self) -> Image.Image:
        return _overlays(self._segmenter(), ["rust", "mildew", "blight"], seed=5)

    def report(self) -> Image.Image:
        study = reported_study(self.scratch / "study", trials=24)
        return self._page(study.folder / "report.html", (1000, 900))

    def labelling(self) -> Image.Image:
        draw_dataset(self.scratch, {"new-photos": 15}, seed=1)
        workflows.suggest(self._classifier(), self.scratch / "new-photos", 40, self.scratch / "batch")
        return self._page(self.scratch / "batch" / "label.html", (900, 480))

    def app(self) -> Image.Image:
        (self.scratch / "words.csv").write_text(WORDS, encoding="utf-8")
        workflows.app(self._segmenter(), self.scratch / "app", self.scratch / "words.csv")
        rng = np.random.default_rng(5)
        with static_host(self.scratch / "app") as host, phone(self.scratch / "app-profile") as browser:
            browser.visit(host.url)
            screens = [self._screen(browser)]
            for label in ("healthy", "blight", "rust"):
                photo = self.scratch / f"{label}.png"
                cv2.imwrite(str(photo), draw_leaf(label, rng, SIDE))
                browser.choose(photo)
            screens.append(self._screen(browser))
            browser.go_back("home")
            browser.press("history", then="history")
            screens.append(self._screen(browser))
        return _side_by_side(screens, gap=24)

    def field_report(self) -> Image.Image:
        """A walk along eight rows, with a focus of rust in one place and a little mildew everywhere."""
        rng = np.random.default_rng(0)
        corner = field.Position(-20.6, -41.5)
        frames = []
        for number, (row, step) in enumerate(np.ndindex(8, 25)):
            east_m = 2.0 * (24 - step if row % 2 else step)
            north_m = 3.0 * row
            label = "healthy"
            if rng.random() < np.exp(-(np.hypot(east_m - 34, north_m - 13) ** 2) / 70):
                label = "rust"
            elif rng.random() < 0.05:
                label = "mildew"
            pixels = draw_leaf(label, rng, SIDE)
            frames.append(field.Frame(pixels, MORNING + 2 * number, corner.moved(east_m, north_m), f"{number}.jpg"))
        field.run(self._segmenter(), frames, self.scratch / "monday")
        field.write_report(self.scratch / "monday")
        return self._page(self.scratch / "monday" / "report.html", (1000, 1000))

    def _classifier(self) -> Path:
        bundle = self.work / "classify"
        if not bundle.exists():
            draw_dataset(self.scratch / "leaves", {"train": 30, "val": 10})
            workflows.export(workflows.train(self.scratch / "leaves", self.scratch / "classifier", CLASSIFIER), bundle)
        return bundle

    def _segmenter(self) -> Path:
        bundle = self.work / "segment"
        if not bundle.exists():
            draw_masked_dataset(self.scratch / "masks", {"train": 16, "val": 3}, SIDE)
            workflows.export(workflows.train(self.scratch / "masks", self.scratch / "segmenter", SEGMENTER), bundle)
        return bundle

    def _page(self, file: Path, size_wh: tuple[int, int]) -> Image.Image:
        with phone(tempfile.mkdtemp(dir=self.scratch), "--hide-scrollbars") as browser:
            browser.page.open(file, size_wh)
            return self._screen(browser)

    def _screen(self, browser: Phone) -> Image.Image:
        browser.value_of("new Promise((done) => setTimeout(done, 500))")  # for its pictures to be drawn
        browser.page.screenshot(self.scratch / "screen.png")
        return Image.open(io.BytesIO((self.scratch / "screen.png").read_bytes())).convert("RGB")


PICTURES = ("labels", "severity", "report", "labelling", "app", "field-report")


def _overlays(bundle: Path, labels: Sequence[str], seed: int) -> Image.Image:
    model = edgeplant.load(bundle)
    rng = np.random.default_rng(seed)
    row = _side_by_side([model.predict(draw_leaf(label, rng, SIDE)).plot() for label in labels], gap=16)
    row.thumbnail((1200, 1200))
    return row


def _side_by_side(pictures: Sequence[Image.Image], gap: int) -> Image.Image:
    width, height = pictures[0].size
    row = Image.new("RGB", (len(pictures) * (width + gap) - gap, height), "lightgrey")
    for number, picture in enumerate(pictures):
        row.paste(picture, (number * (width + gap), 0))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=PICTURES, metavar="NAME", help=", ".join(PICTURES))
    parser.add_argument("--work", type=Path, help="A folder in which to keep the trained models.")
    arguments = parser.parse_args()
    scratch = Path(tempfile.mkdtemp())
    try:
        pictures = Pictures(arguments.work or scratch, scratch)
        for name in arguments.names:
            getattr(pictures, name.replace("-", "_"))().save(HERE / f"{name}.webp", quality=75)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)  # Chromium may still be writing its profile


if __name__ == "__main__":
    main()
