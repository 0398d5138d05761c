"""Find photos that are copies of one another: re-encoded, resized, cropped a little, brightened, flipped, turned.

A coarse descriptor proposes a few look-alikes for each photo. Leaves on a plain background all look alike at that
scale, so each proposed pair is then aligned, and counts only if its fine detail agrees.
"""

from __future__ import annotations

import hashlib
import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from edgeplant.data.dataset import Sample, Skipped
from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.photos import read_photo, turn_upright
from edgeplant.runtime.progress import track

log = logging.getLogger("edgeplant")
_MAX_THREADS = 8
_SIDE = 64  # of a thumbnail
_ALIGN_SIDE = 32
_COLOUR_SIDE = 16
_ORIENTATIONS = 8  # EXIF's: four turns, each with its mirror image
_FREQUENCIES = 8  # of the descriptor, along each axis
_CUTS = (0, 4)  # each thumbnail is described whole, and less this margin, to meet a cropped copy
_POINTS = _ORIENTATIONS * len(_CUTS)  # of one photo
_CHUNK_POINTS = 4096
_CHUNK_PHOTOS = 64  # decoded ahead
_ROUNDS = 3  # each builds a new random projection tree
_BUCKET_SIZE = 512
_MIN_SIMILARITY = 0.7  # of descriptors, for a pair to be examined
# An outline may fit either way round, so a few orientations that come this close to the best are all tried.
_ORIENTATION_SLACK = 0.03
_MAX_ORIENTATIONS_TRIED = 4
_MAX_DISTORTION = 0.35  # of an aligning warp's linear part, from the identity
_MIN_OVERLAP = 0.5  # the share of the frame that both photos cover once aligned
_COVERED = 0.99  # a warped mask of ones is above this wherever no border is blended in
_MIN_LOCAL_AGREEMENT = 0.25  # of detail, for a spot to count as shared
# Where detail correlates this well, and agrees over this share of the frame, a caption or a tint may differ.
_MIN_CORRELATION = 0.62
_MIN_SHARED_AREA = 0.6
# Otherwise it must correlate better, and no spot may differ by more levels than these, in light and in colour.
_MIN_PLAIN_CORRELATION = 0.8
_MAX_SPOT = 16.0
_MAX_TINT = 8.0


@dataclass(frozen=True)
class Duplicates:
    """The result of `find_duplicates`."""

    sets: tuple[tuple[Sample, ...], ...]  # each of two photos or more, in the order given
    skipped: tuple[Skipped, ...]  # photos that would not decode


@dataclass(frozen=True)
class _Thumbnail:
    grey: np.ndarray  # (_SIDE, _SIDE) uint8, squeezed to a square
    colour: np.ndarray  # (_COLOUR_SIDE, _COLOUR_SIDE, 2) uint8, Cr and Cb


class _Thumbnails:
    """Thumbnails in a temporary file, since at 4.6 KB each they would be most of a large dataset's memory."""

    _GREY_BYTES = _SIDE * _SIDE
    _BYTES = _GREY_BYTES + 2 * _COLOUR_SIDE * _COLOUR_SIDE

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._numbers: dict[bytes, int] = {}  # by digest

    def __len__(self) -> int:
        return len(self._numbers)

    def add(self, thumbnail: _Thumbnail) -> int:
        """Return the thumbnail's number. Identical ones share it, and so are examined once."""
        contents = thumbnail.grey.tobytes() + thumbnail.colour.tobytes()
        digest = hashlib.sha256(contents).digest()
        if digest not in self._numbers:
            self._file.seek(len(self) * self._BYTES)
            self._file.write(contents)
            self._numbers[digest] = len(self)
        return self._numbers[digest]

    def __getitem__(self, number: int) -> _Thumbnail:
        self._file.seek(number * self._BYTES)
        grey, colour = np.split(np.frombuffer(self._file.read(self._BYTES), np.uint8), [self._GREY_BYTES])
        return _Thumbnail(grey.reshape(_SIDE, _SIDE), colour.reshape(_COLOUR_SIDE, _COLOUR_SIDE, 2))


class _Descriptors:
    """Unit vectors of each thumbnail's low frequencies: a point for each cut in each EXIF orientation, in that order.

    A mirror only changes the signs of the odd frequencies, so one point in four is stored.
    """

    def __init__(self, thumbnails: _Thumbnails) -> None:
        spectra = np.empty((len(thumbnails), len(_CUTS), 2, _FREQUENCIES, _FREQUENCIES), np.float32)
        for number in range(len(thumbnails)):
            grey = thumbnails[number].grey
            for index, cut in enumerate(_CUTS):
                spectrum = _spectrum(grey[cut : _SIDE - cut, cut : _SIDE - cut])
                spectra[number, index] = spectrum, spectrum.T
        self._stored = spectra.reshape(-1, _FREQUENCIES**2)
        across = np.tile((-1) ** np.arange(_FREQUENCIES), (_FREQUENCIES, 1))
        self._signs = np.reshape([np.ones_like(across), across, across * across.T, across.T], (4, -1)).astype(
            np.float32
        )

    def __len__(self) -> int:
        return len(self._stored) * len(self._signs)

    def __getitem__(self, points: np.ndarray) -> np.ndarray:
        stored, flip = np.divmod(points, len(self._signs))
        return self._stored[stored] * self._signs[flip]

    def of_photo(self, number: int) -> np.ndarray:
        """Return one thumbnail's points as (cuts, 8, values)."""
        return self[number * _POINTS + np.arange(_POINTS)].reshape(len(_CUTS), _ORIENTATIONS, -1)


def find_duplicates(samples: Sequence[Sample]) -> Duplicates:
    """Decode each photo once, and gather those that show the same picture. Time grows as n log n."""
    numbered = []
    skipped = []
    with tempfile.TemporaryFile() as file, ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as pool:
        thumbnails = _Thumbnails(file)
        starts = range(0, len(samples), _CHUNK_PHOTOS)
        decoded = (found for start in starts for found in pool.map(_thumbnail, samples[start : start + _CHUNK_PHOTOS]))
        for sample, found in zip(samples, track(decoded, "Reading photos", len(samples)), strict=True):
            if isinstance(found, Skipped):
                log.warning("Skipped %s: %s", found.name, found.reason)
                skipped.append(found)
            else:
                numbered.append((sample, thumbnails.add(found)))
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


def _match(thumbnails: _Thumbnails) -> DisjointSet:
    """Partition the thumbnails' indices into sets that show the same picture."""
    same = DisjointSet(range(len(thumbnails)))
    if len(thumbnails) < 2:
        return same
    descriptors = _Descriptors(thumbnails)
    examined: set[tuple[int, int]] = set()
    rng = np.random.default_rng(0)
    for _ in range(_ROUNDS):
        pairs = _look_alikes(descriptors, np.array([same[number] for number in range(len(thumbnails))]), rng)
        for one, other in track(pairs, "Comparing look-alikes", len(pairs)):
            if (one, other) in examined or same.connected(one, other):
                continue
            examined.add((one, other))
            similarity = (descriptors.of_photo(other) @ descriptors.of_photo(one)[:, 0].T).max(axis=(0, 2))
            close = np.flatnonzero(similarity >= similarity.max() - _ORIENTATION_SLACK)
            orientations = close[:_MAX_ORIENTATIONS_TRIED] + 1  # EXIF counts from 1
            if any(_same_picture(thumbnails[one], thumbnails[other], int(turn)) for turn in orientations):
                same.merge(one, other)
    return same


def _spectrum(grey: np.ndarray) -> np.ndarray:
    """Return a picture's low frequencies, weighted and of unit length."""
    spectrum = cv2.dct(grey.astype(np.float32))[:_FREQUENCIES, :_FREQUENCIES]
    steps = np.arange(_FREQUENCIES)
    # The lowest frequencies are strong in every photo, and tell the least.
    spectrum = spectrum * np.hypot(steps, steps[:, None]) ** 0.5
    return spectrum / max(float(np.linalg.norm(spectrum)), 1e-3)


def _look_alikes(points: _Descriptors, sets: np.ndarray, rng: np.random.Generator) -> list[tuple[int, int]]:
    """Pair each photo and cut with the most alike photo that a random projection tree finds outside its own set.

    Every orientation is in the tree, so a pair has 8 chances to meet.
    """
    similarity = np.zeros(len(points), np.float32)
    nearest = np.zeros(len(points), np.int32)
    for bucket in _buckets(points, np.arange(len(points), dtype=np.int32), rng):
        owners = bucket // _POINTS
        table = points[bucket] @ points[bucket].T
        table[sets[owners] == sets[owners, None]] = 0
        similarity[bucket] = table.max(axis=1)
        nearest[bucket] = owners[table.argmax(axis=1)]
    best = similarity.reshape(-1, _ORIENTATIONS).argmax(axis=1) + np.arange(0, len(points), _ORIENTATIONS)
    pairs = ((point // _POINTS, int(nearest[point])) for point in best[similarity[best] >= _MIN_SIMILARITY].tolist())
    return sorted({(min(pair), max(pair)) for pair in pairs})


def _buckets(points: _Descriptors, indices: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the leaves of a random projection tree over `points[indices]`."""
    if len(indices) <= _BUCKET_SIZE:
        yield indices
        return
    one, other = points[rng.choice(indices, 2, replace=False)]
    chunks = (indices[start : start + _CHUNK_POINTS] for start in range(0, len(indices), _CHUNK_POINTS))
    along = np.concatenate([points[chunk] @ (one - other) for chunk in chunks])
    for half in np.array_split(indices[np.argsort(along, kind="stable")], 2):
        yield from _buckets(points, half, rng)


def _same_picture(one: _Thumbnail, other: _Thumbnail, orientation: int) -> bool:
    ours = one.grey.astype(np.float32)
    theirs = turn_upright(other.grey.astype(np.float32), orientation)
    warp = _alignment(ours, theirs)
    if warp is None:
        return False
    theirs = _warped(theirs, warp)
    inside = cv2.erode(_warped(np.ones_like(ours), warp, cv2.BORDER_CONSTANT), np.ones((3, 3))) > _COVERED
    if inside.mean() < _MIN_OVERLAP:
        return False
    our_detail, their_detail = _detail(ours), _detail(theirs)
    agreement = our_detail * their_detail
    correlation = agreement[inside].sum() / (
        np.linalg.norm(our_detail[inside]) * np.linalg.norm(their_detail[inside]) + 1e-6
    )
    shared_area = (_blur(agreement, 2)[inside] > _MIN_LOCAL_AGREEMENT).mean()
    if correlation >= _MIN_CORRELATION and shared_area >= _MIN_SHARED_AREA:
        return True
    if correlation < _MIN_PLAIN_CORRELATION:
        return False
    # Little but an outline agrees, as with two smooth leaves. One spot that differs then tells them apart.
    gain = ours[inside].std() / (theirs[inside].std() + 1e-6)
    light = _blur((ours - ours[inside].mean() - gain * (theirs - theirs[inside].mean())) * inside, 1)
    their_colour = _warped(turn_upright(other.colour.astype(np.float32), orientation), warp)
    colour_inside = _shrink(inside.astype(np.float32), _COLOUR_SIDE) > _COVERED
    colour = (one.colour - 128.0 - gain * (their_colour - 128))[colour_inside]  # Cr and Cb are grey at 128
    return bool(np.abs(light).max() <= _MAX_SPOT and np.abs(colour).max() <= _MAX_TINT)


def _alignment(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray | None:
    """Return the (2, 3) affine map from our pixels to theirs at _ALIGN_SIDE, if a mild one exists."""
    warp = np.eye(2, 3, dtype=np.float32)
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)
    ours, theirs = _shrink(ours, _ALIGN_SIDE), _shrink(theirs, _ALIGN_SIDE)
    try:
        cv2.findTransformECC(ours, theirs, warp, cv2.MOTION_AFFINE, stop, np.ones(ours.shape, np.uint8), 3)
    except cv2.error:  # it did not converge
        return None
    return warp if np.abs(warp[:, :2] - np.eye(2)).max() <= _MAX_DISTORTION else None


def _warped(pixels: np.ndarray, warp: np.ndarray, border: int = cv2.BORDER_REPLICATE) -> np.ndarray:
    side = len(pixels)
    scale = side / _ALIGN_SIDE
    shift = warp[:, 2] * scale + (scale - 1) / 2 * (1 - warp[:, :2].sum(axis=1))  # pixel centres move with scale
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, np.column_stack([warp[:, :2], shift]), (side, side), flags=flags, borderMode=border)


def _detail(grey: np.ndarray) -> np.ndarray:
    """Return fine structure at even contrast, so that veins weigh as much as the outline. Flat areas stay near 0."""
    band = _blur(grey, 0.7) - _blur(grey, 1.5)
    return band / np.sqrt(_blur(band * band, 2) + 0.5)


def _blur(pixels: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), sigma)
