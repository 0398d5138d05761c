"""Choosing the unlabelled photos that are most worth labelling, and writing them with a bundle's guesses."""

from __future__ import annotations

import logging
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgeplant.data.dataset import Sample, Skipped
from edgeplant.data.duplicates import find_duplicates
from edgeplant.data.load import log_skipped
from edgeplant.data.safe_names import safe_name
from edgeplant.data.unlabelled import find_target, read_unlabelled
from edgeplant.data.writers import prelabels
from edgeplant.field.log import LOG
from edgeplant.metrics import active_learning
from edgeplant.report.labelling import write_labelling_page
from edgeplant.runtime.bundle import Bundle, as_scored
from edgeplant.runtime.decode import Outputs
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.files import write_csv
from edgeplant.runtime.inputs import Original
from edgeplant.runtime.outputs import check_out
from edgeplant.runtime.photos import placed_photos, read_photo
from edgeplant.runtime.products import LABELS, Product, Products
from edgeplant.runtime.progress import track
from edgeplant.runtime.results import Result
from edgeplant.runtime.trained_on import TrainedOn
from edgeplant.store import suggestions
from edgeplant.store.suggestions import Suggestion, Suggestions
from edgeplant.store.writing import staged_folder

log = logging.getLogger("edgeplant")
MAX_COUNT = 2000
_LEAST_BOX_CONFIDENCE = 0.05
_THUMBNAIL_SIDE = 192
_TABLE = "csv"


@dataclass(frozen=True)
class _Candidate:
    sample: Sample
    uncertainty: float
    descriptor: np.ndarray


def suggest_photos(
    bundle_folder: Path, photos: Path, count: int, out: Path, label_format: str | None, skip: Sequence[Path]
) -> Suggestions:
    """Write the `count` best of a folder's or a field log's photos to `out`. Those in `skip` are not among them."""
    if not 1 <= count <= MAX_COUNT:
        raise EdgeplantError(f"--count is from 1 to {MAX_COUNT:,}, not {count}. Several small rounds teach the most.")
    inputs = [bundle_folder, photos, *skip]
    check_out(out, inputs)
    bundle = as_scored(bundle_folder)
    label_format = _format_for(bundle, label_format)
    samples, unreadable = read_unlabelled(photos, find_target(photos, role="source of photos"))
    log_skipped(unreadable)
    if not samples and (photos / LOG).is_file():
        raise EdgeplantError(f"The field log {photos} saved no unsure frame. Record with a higher --min-confidence.")
    if not samples:
        raise EdgeplantError(f"{photos} has no photo that can be read. Give a folder of photos, or a field log.")

    passed_over: Counter[str] = Counter()
    groups = _new_pictures(samples, _photos_in(skip), TrainedOn.read(bundle_folder).digests, passed_over)
    candidates = _candidates(bundle, groups, passed_over)
    for reason, number in passed_over.items():
        log.info("Passed over %s: %s.", "1 photo" if number == 1 else f"{number:,} photos", reason)
    if not candidates:
        raise EdgeplantError(f"No photo of {photos} is both new and usable. Give other photos.")
    if len(candidates) < count:
        log.warning("Only %d photos are new, usable and unlike each other, so all of them are chosen.", len(candidates))
    uncertainty = np.array([each.uncertainty for each in candidates])
    order = active_learning.choose(uncertainty, np.array([each.descriptor for each in candidates]), count)

    with staged_folder(out, inputs) as folder:
        chosen = _write(bundle, [candidates[index] for index in order], label_format, folder, out.resolve())
        result = Suggestions(folder, label_format, chosen, len(candidates), dict(passed_over))
        result.save()
    return replace(result, folder=out)


def _format_for(bundle: Bundle, wanted: str | None) -> str:
    produces = bundle.manifest.produces
    if produces <= LABELS:
        if wanted is not None:
            raise EdgeplantError(f"--format is for boxes and outlines, and {bundle.folder} finds none. Leave it out.")
        return _TABLE
    if wanted is None:
        return _usual_format(produces)
    prelabels.check_format(wanted, produces, bundle.folder)
    return wanted


def _usual_format(produces: Products) -> str:
    if produces == {Product.CLASS_MAP}:
        return "masks"
    return "yolo" if produces == {Product.BOXES} else "labelme"


def _photos_in(folders: Sequence[Path]) -> list[Sample]:
    samples = []
    for folder in folders:
        if not folder.is_dir():
            raise EdgeplantError(f"--skip takes a folder of photos, and {folder} is none.")
        found, _ = read_unlabelled(folder, [photo for photo, _ in placed_photos([folder])])
        samples += found
    return samples


def _new_pictures(
    samples: Sequence[Sample], skipped: Sequence[Sample], trained_on: frozenset[str], passed_over: Counter[str]
) -> list[Sequence[Sample]]:
    """Gather the photos into groups that show one picture, and leave out the groups with one that is known already."""
    duplicates = find_duplicates([*samples, *skipped])
    grouped = {sample for members in duplicates.sets for sample in members}
    unreadable = {entry.name for entry in duplicates.skipped}
    alone = [(sample,) for sample in samples if sample not in grouped and sample.name not in unreadable]
    to_skip = set(skipped)
    groups: list[Sequence[Sample]] = []
    for members in (*duplicates.sets, *alone):
        own = [sample for sample in members if sample not in to_skip]
        if any(sample.digest in trained_on for sample in own):
            passed_over["the same as one that the model was trained on"] += len(own)
        elif len(own) == len(members):
            groups.append(own)
        elif own:
            passed_over["the same as one in a folder to --skip"] += len(own)
    return groups


def _candidates(bundle: Bundle, groups: Sequence[Sequence[Sample]], passed_over: Counter[str]) -> list[_Candidate]:
    """Judge the first usable photo of each group."""
    candidates = []
    unreadable = []
    for members in track(groups, "Ranking", len(groups)):
        for number, sample in enumerate(members, start=1):
            try:
                small = read_photo(sample.path, _THUMBNAIL_SIDE)
                if Original.checked(sample.path, small).unusable:
                    passed_over["black or blank"] += 1
                    continue
                result, uncertainty = _answer_with_uncertainty(bundle, sample)
            except PhotoError as error:
                unreadable.append(Skipped(sample.name, error.reason))
                continue
            candidates.append(_Candidate(sample, uncertainty, active_learning.descriptor(result, small)))
            if number < len(members):
                passed_over["nearly the same as another"] += len(members) - number
            break
    log_skipped(unreadable)
    return candidates


def _answer_with_uncertainty(bundle: Bundle, sample: Sample) -> tuple[Result, float]:
    if bundle.manifest.vote:
        result = bundle.predict(sample.path, check_quality=False)
        return result, float(active_learning.of_one_label(result.probabilities))
    stage = bundle.stages[0]
    postprocess = stage.postprocess
    window_uncertainties = []

    def watching_pixels(inputs: Iterable[np.ndarray]) -> Iterator[Outputs]:
        for outputs in stage.runner(inputs):
            window_uncertainties.append(active_learning.of_pixels(outputs[0][0]))
            yield outputs

    has_pixels = Product.CLASS_MAP in postprocess.produces
    runner = watching_pixels if has_pixels else stage.runner
    unsure_too = replace(stage, postprocess=postprocess.for_scoring(_LEAST_BOX_CONFIDENCE), runner=runner)
    result = unsure_too(stage.preprocess.decode(sample.path, sample.size_wh), photo_wh=sample.size_wh)
    if has_pixels:
        return result, float(np.mean(window_uncertainties))
    if result.boxes is not None and postprocess.confidence is not None:
        return result, active_learning.of_boxes(result.boxes.confidence, postprocess.confidence)
    if result.multi_label:
        return result, active_learning.of_several_labels(result.probabilities, np.array(postprocess.thresholds))
    return result, float(active_learning.of_one_label(result.probabilities))


def _write(
    bundle: Bundle, chosen: Sequence[_Candidate], label_format: str, folder: Path, final_folder: Path
) -> tuple[Suggestion, ...]:
    """Write the photos into `folder`, which will be renamed `final_folder`, as a dataset that the bundle labelled."""
    written = []
    copies = []
    for rank, candidate in track(enumerate(chosen, start=1), "Writing", len(chosen)):
        sample = candidate.sample
        stem = f"{rank:04d}_{safe_name(sample.path.stem)}"
        result = bundle.predict(sample.path, check_quality=False)
        written.append(Suggestion(sample.name, stem, result.labels, round(candidate.uncertainty, 4)))
        place = Path(stem + sample.path.suffix)
        if label_format == _TABLE:
            (folder / "images").mkdir(exist_ok=True)
            shutil.copyfile(sample.path, folder / "images" / place)  # unchanged, so that the next round knows it
            copies.append((f"images/{place}", result))
        else:
            prelabels.save_labels(label_format, folder, sample.path, place, sample.size_wh, result)
    if copies:
        _write_table(folder / suggestions.LABELS, copies)
        write_labelling_page(folder, final_folder, copies)
    return tuple(written)


def _write_table(path: Path, photos: Sequence[tuple[str, Result]]) -> None:
    _, first = photos[0]
    if first.multi_label:
        rows = ([name, *(int(each in result.labels) for each in first.classes)] for name, result in photos)
        write_csv(path, ["filename", *first.classes], rows)
    else:
        write_csv(path, ["filename", "label"], ([name, result.labels[0]] for name, result in photos))
