"""Finding photos that are copies of one another: re-encoded, resized, cropped a little, brightened, flipped, turned.

A coarse descriptor proposes a few look-alikes for each photo. Leaves on a plain background all look alike at that
scale, so each proposed pair is then aligned, and counts only if its fine detail agrees.
"""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from edgeplant.data.dataset import Sample, Skipped
from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.photos import read_photo, turn_upright
from edgeplant.runtime.progress import track

log = logging.getLogger("edgeplant")
_SIDE, _COLOUR_SIDE = 64, 16
_FREQUENCIES = 8  # of the descriptor, along each axis
_ROUNDS, _BUCKET = 3, 512
_MIN_LIKENESS = 0.7  # of descriptors, for a pair to be examined
_MIN_DETAIL = 0.75  # the correlation of aligned detail
_MIN_SHARED_AREA = 0.5  # with this share of the frame in agreeing texture, a caption or a tint may differ
_MAX_SPOT, _MAX_TINT = 12.0, 8.0  # otherwise no spot may differ by more grey levels than these, in light and colour


@dataclass(frozen=True)
class Duplicates:
    sets: tuple[tuple[Sample, ...], ...]  # each of two photos or more, in the order given
    skipped: tuple[Skipped, ...]  # photos that would not decode


@dataclass(frozen=True)
class _Thumbnail:
    grey: np.ndarray  # (_SIDE, _SIDE) uint8, squeezed to a square
    colour: np.ndarray  # (_COLOUR_SIDE, _COLOUR_SIDE, 2) uint8, Cr and Cb


def find_duplicates(samples: Sequence[Sample]) -> Duplicates:
    """Decode each photo once, and gather those that show the same picture. Time grows as n log n."""
    thumbnails: list[_Thumbnail] = []
    number_of: dict[bytes, int] = {}  # identical thumbnails are examined once, however many there are
    numbered, skipped = [], []
    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    try:
        for sample, found in zip(
            samples, track(pool.map(_thumbnail, samples), "Reading photos", len(samples)), strict=True
        ):
            if isinstance(found, Skipped):
                log.warning("Skipped %s: %s", found.name, found.reason)
                skipped.append(found)
                continue
            number = number_of.setdefault(
                hashlib.sha256(found.grey.tobytes() + found.colour.tobytes()).digest(), len(thumbnails)
            )
            if number == len(thumbnails):
                thumbnails.append(found)
            numbered.append((sample, number))
    finally:
        pool.shutdown(cancel_futures=True)
    same = _match(thumbnails)
    sets: dict[int, list[Sample]] = {}
    for sample, number in numbered:
        sets.setdefault(same[number], []).append(sample)
    return Duplicates(tuple(tuple(members) for members in sets.values() if len(members) > 1), tuple(skipped))


def _thumbnail(sample: Sample) -> _Thumbnail | Skipped:
    try:
        photo = read_photo(sample.path, min_side=2 * _SIDE)
    except PhotoError as error:
        return Skipped(sample.name, error.reason)
    small = cv2.cvtColor(_shrink(photo, _SIDE), cv2.COLOR_BGR2YCrCb)
    return _Thumbnail(small[..., 0].copy(), _shrink(small[..., 1:], _COLOUR_SIDE))


def _shrink(pixels: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)


def _match(thumbnails: Sequence[_Thumbnail]) -> DisjointSet:
    same = DisjointSet(range(len(thumbnails)))
    if len(thumbnails) < 2:
        return same
    descriptors = np.stack([_descriptors(thumbnail) for thumbnail in thumbnails])
    examined: set[tuple[int, int]] = set()
    random = np.random.default_rng(0)
    for _ in range(_ROUNDS):
        pairs = _look_alikes(descriptors, np.array([same[number] for number in range(len(thumbnails))]), random)
        for one, other in track(pairs, "Comparing look-alikes", len(pairs)):
            if (one, other) in examined or same.connected(one, other):
                continue
            examined.add((one, other))
            likeness = descriptors[other] @ descriptors[one, 0]
            # An outline may fit either way round, so every orientation that comes close is tried.
            orientations = np.flatnonzero(likeness >= likeness.max() - 0.03)[:4] + 1
            if any(_same_picture(thumbnails[one], thumbnails[other], int(turn)) for turn in orientations):
                same.merge(one, other)
    return same


def _descriptors(thumbnail: _Thumbnail) -> np.ndarray:
    """(8, frequencies squared): unit vectors of low frequencies, in the order of the EXIF orientations."""
    spectrum = cv2.dct(thumbnail.grey.astype(np.float32))[:_FREQUENCIES, :_FREQUENCIES]
    steps = np.arange(_FREQUENCIES)
    # The lowest frequencies are strong in every photo, and tell the least.
    spectrum = spectrum * np.hypot(steps, steps[:, None]) ** 0.5
    spectrum /= max(float(np.linalg.norm(spectrum)), 1e-3)
    across = (-1) ** steps  # a mirror changes the sign of the odd frequencies
    flips = (1, across, across * across[:, None], across[:, None])
    return np.stack([(base * flip).ravel() for base in (spectrum, spectrum.T) for flip in flips]).astype(np.float32)


def _look_alikes(descriptors: np.ndarray, sets: np.ndarray, random: np.random.Generator) -> list[tuple[int, int]]:
    """For each photo, the most alike photo that a random projection tree finds outside its own set.

    All 8 orientations are in the tree, so a pair has 8 chances to share a bucket.
    """
    points = descriptors.reshape(-1, descriptors.shape[2])
    likeness, nearest = np.zeros(len(points), np.float32), np.zeros(len(points), int)
    for bucket in _buckets(points, np.arange(len(points)), random):
        owners = bucket // 8
        table = points[bucket] @ points[bucket].T
        table[sets[owners] == sets[owners, None]] = 0
        likeness[bucket], nearest[bucket] = table.max(axis=1), owners[table.argmax(axis=1)]
    best = likeness.reshape(-1, 8).argmax(axis=1) + 8 * np.arange(len(descriptors))
    pairs = ((point // 8, int(nearest[point])) for point in best[likeness[best] >= _MIN_LIKENESS].tolist())
    return sorted({(min(pair), max(pair)) for pair in pairs})


def _buckets(points: np.ndarray, indices: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    if len(indices) <= _BUCKET:
        yield indices
        return
    one, other = points[random.choice(indices, 2, replace=False)]
    for half in np.array_split(indices[np.argsort(points[indices] @ (one - other), kind="stable")], 2):
        yield from _buckets(points, half, random)


def _same_picture(one: _Thumbnail, other: _Thumbnail, orientation: int) -> bool:
    found = _measure(one, other, orientation)
    return (
        found is not None
        and found[0] >= _MIN_DETAIL
        and (found[1] >= _MIN_SHARED_AREA or (found[2] <= _MAX_SPOT and found[3] <= _MAX_TINT))
    )


def _measure(one: _Thumbnail, other: _Thumbnail, orientation: int) -> tuple[float, float, float, float] | None:
    ours, theirs = one.grey.astype(np.float32), turn_upright(other.grey.astype(np.float32), orientation)
    warp = np.eye(2, 3, dtype=np.float32)
    try:
        stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)
        cv2.findTransformECC(
            _shrink(ours, _SIDE // 2), _shrink(theirs, _SIDE // 2), warp, cv2.MOTION_AFFINE, stop, None, 3
        )
    except cv2.error:  # it did not converge
        return None
    if np.abs(warp[:, :2] - np.eye(2)).max() > 0.35:
        return None

    def aligned(pixels: np.ndarray, border: int = cv2.BORDER_REPLICATE) -> np.ndarray:
        side = len(pixels)
        scale = side / (_SIDE // 2)
        shift = warp[:, 2] * scale + (scale - 1) / 2 * (1 - warp[:, :2].sum(axis=1))  # pixel centres move with scale
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(
            pixels, np.column_stack([warp[:, :2], shift]), (side, side), flags=flags, borderMode=border
        )

    inside = cv2.erode(aligned(np.ones_like(ours), cv2.BORDER_CONSTANT), np.ones((3, 3))) > 0.99
    if inside.mean() < 0.5:
        return None
    theirs = aligned(theirs)
    our_detail, their_detail = _detail(ours), _detail(theirs)
    a, b = our_detail[inside], their_detail[inside]
    detail = float(a @ b / (np.sqrt((a @ a) * (b @ b)) + 1e-6))
    shared = float((_blur(our_detail * their_detail, 2)[inside] > 0.25).mean())
    x, y = theirs[inside], ours[inside]
    gain = y.std() / (x.std() + 1e-6)
    spot = float(np.abs(_blur((ours - y.mean() - gain * (theirs - x.mean())) * inside, 1)).max())
    tint = one.colour - 128.0 - gain * (aligned(turn_upright(other.colour.astype(np.float32), orientation)) - 128)
    return detail, shared, spot, float(np.abs(tint[_shrink(inside.astype(np.float32), _COLOUR_SIDE) > 0.99]).max())


def _detail(grey: np.ndarray) -> np.ndarray:
    """Fine structure at even contrast, so that a leaf's veins weigh as much as its outline. Flat areas stay near 0."""
    band = _blur(grey, 0.7) - _blur(grey, 1.5)
    return band / np.sqrt(_blur(band * band, 2) + 0.5)


def _blur(pixels: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), sigma)
