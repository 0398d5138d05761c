"""What both sides are given: photos of leaves, frames, and a folder of large photos."""

import shutil
from pathlib import Path

import cv2
import numpy as np

import benchmarks

WORK = benchmarks.WORK / "peers"
FRAME_WH, PHOTO_WH = (1280, 720), (4000, 3000)
SPLITS = {"train": "train", "val": "valid", "test": "test"}


def labelled(split: str) -> list[tuple[Path, np.ndarray]]:
    """Each photo of plantdoc, with its boxes as YOLO has them: (n, 4)."""
    folder = benchmarks.dataset_folder("plantdoc") / SPLITS[split]
    photos = sorted((folder / "images").iterdir())
    lines = ((folder / "labels" / f"{photo.stem}.txt").read_text().splitlines() for photo in photos)
    boxes = (np.array([line.split()[1:] for line in each if line], float).reshape(-1, 4) for each in lines)
    return list(zip(photos, boxes, strict=True))


def mosaic(
    cells: list[tuple[Path, np.ndarray]], columns: int, size_wh: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    grid = np.array([columns, len(cells) // columns])
    pixels = [
        cv2.resize(cv2.imread(str(path)), (size_wh // grid).tolist(), interpolation=cv2.INTER_CUBIC)
        for path, _ in cells
    ]
    boxes = [
        (own + np.array([index % columns, index // columns, 0, 0])) / np.tile(grid, 2)
        for index, (_, own) in enumerate(cells)
    ]
    return np.vstack([np.hstack(pixels[at : at + columns]) for at in range(0, len(cells), columns)]), np.vstack(boxes)


def _save_labels(root: Path, split: str, name: str, boxes: np.ndarray) -> Path:
    """Write one photo's boxes as the class `leaf`, and return where the photo belongs."""
    for kind in ("images", "labels"):
        (root / kind / split).mkdir(parents=True, exist_ok=True)
    np.savetxt(root / "labels" / split / f"{name}.txt", boxes, "0 %.6f %.6f %.6f %.6f")
    (root / "data.yaml").write_text("train: images/train\nval: images/val\ntest: images/test\nnames: [leaf]\n")
    return root / "images" / split / f"{name}.jpg"


def leaves() -> Path:
    """A YOLO dataset of plantdoc's photos with one class. It is a copy, since Ultralytics writes into its data."""
    if not (root := WORK / "leaves").exists():
        for split in SPLITS:
            for path, boxes in labelled(split):
                shutil.copyfile(path, _save_labels(root, split, path.stem[-32:], boxes))
    return root


def frames() -> Path:
    """A YOLO dataset of frames, each eight photos of one split side by side."""
    if not (root := WORK / "frames").exists():
        for split in SPLITS:
            cells = labelled(split)
            cells = [cells[index] for index in np.random.default_rng(0).permutation(len(cells))]
            for number in range(len(cells) // 8):
                pixels, boxes = mosaic(cells[8 * number :][:8], 4, FRAME_WH)
                cv2.imwrite(str(_save_labels(root, split, f"{number:03}", boxes)), pixels)
    return root


def test_frames() -> Path:
    return frames() / "images" / "test"


def large_photos() -> Path:
    """Twelve test photos in each. A sensor's noise is added, without which they would be too quick to decode."""
    if not (root := WORK / "large").exists():
        cells, rng = labelled("test"), np.random.default_rng(0)
        for number in range(len(cells) // 12):
            pixels, boxes = mosaic(cells[number :: len(cells) // 12][:12], 4, PHOTO_WH)
            noisy = (pixels + 4 * rng.standard_normal((*pixels.shape[:2], 1), np.float32)).clip(0, 255)
            path = _save_labels(root, "test", f"{number:03}", boxes)
            cv2.imwrite(str(path), noisy.astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 92])
    return root / "images" / "test"


def large_photos_boxes() -> list[np.ndarray]:
    """For each large photo, its labelled boxes: corners in pixels, and a confidence of 1."""
    files = sorted((WORK / "large").glob("labels/test/*"))
    boxes = (np.loadtxt(file, ndmin=2)[:, 1:] * np.tile(PHOTO_WH, 2) for file in files)
    return [np.column_stack([b[:, :2] - b[:, 2:] / 2, b[:, :2] + b[:, 2:] / 2, np.ones(len(b))]) for b in boxes]
