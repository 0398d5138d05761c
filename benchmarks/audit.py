"""The audit's targets. Run: EDGEPLANT_DATA=FOLDER python -m benchmarks.audit [leaks] [edits] [flips] [scale] [memory]

It looks for PlantDoc's own near-duplicates, for edited copies that it plants, and for 5% of the labels that it flips at
random. It also times the audit and measures its memory. It exits 3 if a target is missed.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import combinations, pairwise
from pathlib import Path

import cv2
import numpy as np

from benchmarks import dataset_folder
from edgeplant.data.dataset import Dataset, Sample
from edgeplant.data.duplicates import find_duplicates
from edgeplant.data.groups import linked
from edgeplant.data.load import load_dataset
from edgeplant.metrics.label_noise import LabelCheck, check_labels, items_of, pictures_of
from edgeplant.pipeline.audit import PHOTO_SIDE
from edgeplant.store.data_settings import DataSettings
from edgeplant.workflows._inspect import inspect_data

WORK = Path(__file__).resolve().parent / "work" / "audit"
MEMORY_PHOTOS = (2_000, 12_000)
FLIP_SEEDS = range(100, 105)  # the check's settings were chosen on seeds 0 and 1


def dataset_named(name: str) -> Dataset:
    return load_dataset(DataSettings(root=dataset_folder(name)), make_split=False)


def fresh(name: str) -> Path:
    shutil.rmtree(WORK / name, ignore_errors=True)
    (WORK / name).mkdir(parents=True)
    return WORK / name


def leaks() -> bool:
    """Pairs across PlantDoc's splits, beside those whose 16 x 16 grey thumbnails correlate above 0.98."""
    samples = dataset_named("plantdoc").samples
    sets = find_duplicates(samples).sets
    ours = {pair for members in sets for pair in combinations(members, 2) if pair[0].split != pair[1].split}
    greys = (cv2.imread(str(sample.path), cv2.IMREAD_GRAYSCALE) for sample in samples)
    similarity = np.corrcoef([cv2.resize(grey, (16, 16), interpolation=cv2.INTER_AREA).ravel() for grey in greys])
    alike = ((samples[one], samples[other]) for one, other in np.argwhere(np.triu(similarity, 1) > 0.98))
    crude = {pair for pair in alike if pair[0].split != pair[1].split}
    print(
        f"leaks: {len(sets)} sets; {len(ours)} pairs across splits; crude finds {len(crude)}, {len(crude & ours)} ours"
    )
    folder = fresh("leaks")
    for name, pairs in (("audit", ours), ("crude-only", crude - ours)):
        draw_pairs(folder / f"{name}.png", sorted(pairs, key=lambda pair: (pair[0].name, pair[1].name)))
    print(f"  the pairs are drawn in {folder}")
    return len(ours) >= 17 and crude <= ours


def draw_pairs(path: Path, pairs: list[tuple[Sample, Sample]]) -> None:
    tiles = [np.hstack([cv2.resize(cv2.imread(str(each.path)), (140, 140)) for each in pair]) for pair in pairs]
    tiles += [np.zeros((140, 280, 3), np.uint8)] * (-len(tiles) % 5)
    tiles = [np.pad(tile, ((4, 4), (8, 8), (0, 0))) for tile in tiles]
    if tiles:
        cv2.imwrite(str(path), np.vstack([np.hstack(tiles[start : start + 5]) for start in range(0, len(tiles), 5)]))


def cut(photo: np.ndarray, left: float, top: float, right: float, bottom: float) -> np.ndarray:
    height, width = photo.shape[:2]
    return photo[int(height * top) : height - int(height * bottom), int(width * left) : width - int(width * right)]


EDITS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "JPEG quality 30": lambda photo: cv2.imdecode(cv2.imencode(".jpg", photo, (cv2.IMWRITE_JPEG_QUALITY, 30))[1], 1),
    "half size": lambda photo: cv2.resize(photo, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
    "20% brighter": lambda photo: cv2.convertScaleAbs(photo, alpha=1.2),
    "flipped and turned": cv2.transpose,
    "5% off every side": lambda photo: cut(photo, 0.05, 0.05, 0.05, 0.05),
    "10% off one side": lambda photo: cut(photo, 0.1, 0, 0, 0),
}


def edits() -> bool:
    """How many of 50 edited copies of each sort are found, when planted in a whole dataset. It has no target."""
    for name in ("plantdoc", "plantvillage", "coffee-symptoms", "coffee-leaves"):
        samples, folder = dataset_named(name).samples, fresh("edits")
        planted = []
        for number, index in enumerate(np.random.default_rng(100).permutation(len(samples))[: 50 * len(EDITS)]):
            edit, path = list(EDITS)[number % len(EDITS)], folder / f"{number}.jpg"
            cv2.imwrite(str(path), EDITS[edit](cv2.imread(str(samples[index].path))))
            planted.append((edit, samples[index], replace(samples[index], path=path, name=path.name)))
        sets = find_duplicates([*samples, *(copy for *_, copy in planted)]).sets
        set_of = {sample: members for members in sets for sample in members}
        found = [edit for edit, original, copy in planted if original in set_of.get(copy, ())]
        print(f"edits, {name}: " + ", ".join(f"{edit} {found.count(edit)}" for edit in EDITS))
    return True


def features_of(name: str, dataset: Dataset) -> np.ndarray:
    """The label check's features, which ignore the labels, and so are kept between seeds and between runs."""
    from edgeplant.store.model_settings import TrainSettings

    kept = WORK / f"{name}-{PHOTO_SIDE}.npy"
    if not kept.exists():
        from edgeplant.training.features import load_extractor
        from edgeplant.training.hardware import choose_hardware

        extract = load_extractor(PHOTO_SIDE, choose_hardware(TrainSettings()).device)
        WORK.mkdir(parents=True, exist_ok=True)
        np.save(kept, extract(pictures_of(items_of(dataset))))
    return np.load(kept)


def flip_scores(dataset: Dataset, features: np.ndarray, seeds: Iterable[int] = FLIP_SEEDS) -> float:
    """Flip 5% of the labels to another class at random, print how many are found, and return the mean recall."""
    duplicates = find_duplicates(dataset.samples).sets

    def check(samples: list[Sample]) -> LabelCheck:
        items = items_of(replace(dataset, samples=tuple(samples)))
        return check_labels(items, features, linked(samples, duplicates), False)

    plain = check(list(dataset.samples))
    print(f"  no flips: {len(plain.suspects)} of {len(dataset.samples)} doubted, {plain.agreement:.1%} agreement")
    rows = []
    for seed in seeds:
        random, samples, flipped = np.random.default_rng(seed), list(dataset.samples), set()
        for index in random.choice(len(samples), round(0.05 * len(samples)), replace=False):
            others = [name for name in dataset.classes if name not in samples[index].labels]
            samples[index] = replace(samples[index], labels=(str(random.choice(others)),))
            flipped.add(samples[index].name)
        hits = [each.item.sample.name in flipped for each in check(samples).suspects]
        rows.append((sum(hits) / len(flipped), np.mean(hits), np.mean(hits[:50])))
    for title, values in zip(("recall", "precision", "precision of the first 50"), np.array(rows).T, strict=True):
        print(f"  {len(flipped)} flips, {title}: mean {values.mean():.1%}, {values.min():.1%} to {values.max():.1%}")
    return float(np.mean(rows, axis=0)[0])


def flips() -> bool:
    """The label check's recall and precision. The target is a recall of 80% on coffee-symptoms."""
    recalls = {}
    for name in ("beans", "field-leaves", "coffee-symptoms"):
        print(f"flips, {name}:")
        dataset = dataset_named(name)
        recalls[name] = flip_scores(dataset, features_of(name, dataset))
    return recalls["coffee-symptoms"] >= 0.8


def mosaics(folder: Path, count: int, photos: list[np.ndarray], classes: tuple[str, ...]) -> None:
    """A YOLO dataset of distinct pictures, each four random crops. Every 30th is a mirrored copy of the one before."""
    random, picture = np.random.default_rng(count), photos[0]
    for number in range(count):
        split = ("val", "test", *["train"] * 6)[number % 8]
        tiles = [cut(photos[index], *random.uniform(0, 0.25, 4)) for index in random.choice(len(photos), 4)]
        tiles = [cv2.resize(tile, (160, 160)) for tile in tiles]
        picture = picture[:, ::-1] if number % 30 == 29 else np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])])
        for kind in ("images", "labels"):
            (folder / split / kind).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / split / "images" / f"{number}.jpg"), picture, (cv2.IMWRITE_JPEG_QUALITY, 80))
        boxes = (f"{random.integers(len(classes))} {x} {y} 0.4 0.4\n" for x in (0.25, 0.75) for y in (0.25, 0.75))
        (folder / split / "labels" / f"{number}.txt").write_text("".join(boxes))
    folders = "".join(f"{split}: {split}/images\n" for split in ("train", "val", "test"))
    (folder / "data.yaml").write_text(f"{folders}names: {list(classes)}\n")


def scale() -> bool:
    """`data inspect` with its page, then reading and finding duplicates, at PlantDoc's size and at ten times that."""
    dataset = dataset_named("plantdoc")
    photos = [cv2.resize(cv2.imread(str(sample.path)), (256, 256)) for sample in dataset.samples]
    seconds = []
    for count in (100, len(photos), 10 * len(photos)):  # the first run pays for imports and fonts
        folder = fresh("scale")
        mosaics(folder / "data", count, photos, dataset.classes)
        marks = [(time.perf_counter(), time.process_time())]
        inspect_data(folder / "data", folder / "page")
        marks.append((time.perf_counter(), time.process_time()))
        sets = find_duplicates(load_dataset(DataSettings(root=folder / "data")).samples).sets
        marks.append((time.perf_counter(), time.process_time()))
        seconds.append(np.diff(marks, axis=0))
        print(f"scale, {count} photos: {len(sets)} sets, {count // 30} planted; wall and CPU seconds:", end=" ")
        print(f"inspect {seconds[-1][0].round(1)}, duplicates {seconds[-1][1].round(1)}")
    shutil.rmtree(folder)
    wall, cpu = seconds[2].sum(axis=0) / seconds[1].sum(axis=0)
    print(f"  ten times the photos take {wall:.1f}x the wall time and {cpu:.1f}x the CPU time")
    return max(wall, cpu) <= 12


def memory() -> bool:
    """How the peak memory of `data inspect` grows with class folders that have no split, so duplicates are sought."""
    folder = fresh("memory")
    random = np.random.default_rng(0)
    script = "import sys; from edgeplant.workflows import inspect_data; inspect_data(sys.argv[1]); "
    script += "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"
    peaks_kib = []
    for start, count in pairwise((0, *MEMORY_PHOTOS)):
        for number in range(start, count):
            path = folder / f"disease_{number % 10}" / f"IMG_20240501_{number:06d}.jpg"
            path.parent.mkdir(exist_ok=True)
            cv2.imwrite(str(path), random.integers(0, 256, (16, 16, 3), np.uint8))
        peaks_kib.append(int(subprocess.check_output([sys.executable, "-c", script, folder])))
    shutil.rmtree(folder)
    kb = 1.024 * (peaks_kib[1] - peaks_kib[0]) / (MEMORY_PHOTOS[1] - MEMORY_PHOTOS[0])
    print(f"memory: peaks of {peaks_kib} KiB for {MEMORY_PHOTOS} photos, {kb:.1f} KB for each further photo")
    return kb < 5


if __name__ == "__main__":
    parts = {part.__name__: part for part in (leaks, edits, flips, scale, memory)}
    if "EDGEPLANT_DATA" not in os.environ or not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    if missed := [name for name in sys.argv[1:] or parts if not parts[name]()]:
        print("Missed:", ", ".join(missed))
        sys.exit(3)
