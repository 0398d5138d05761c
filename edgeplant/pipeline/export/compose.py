"""A lesion finder and a classifier as one bundle that votes. It needs only the base install."""

from __future__ import annotations

import logging
import shutil
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeplant import __version__
from edgeplant.pipeline.export.reference_photo import write_reference_photo
from edgeplant.pipeline.export.staged import StagedBundle
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.runtime.manifest import Manifest, read_manifest
from edgeplant.runtime.model_entry import ModelEntry
from edgeplant.runtime.products import LABELS, Product
from edgeplant.runtime.provenance import ExportInfo
from edgeplant.runtime.trained_on import TrainedOn
from edgeplant.runtime.vote import CLASSIFIER, FINDER, HEALTHY, Vote, is_healthy
from edgeplant.store.writing import staged_folder

log = logging.getLogger("edgeplant")
_TASK = "lesion-vote"


def compose_bundles(finder: Path, classifier: Path, out: Path, vote: Vote, healthy: str | None) -> Manifest:
    """Check that two saved bundles can vote, and write them to `out` as one."""
    first = StagedBundle.read(finder)
    second = StagedBundle.read(classifier)
    _check_roles(first, second)
    classes = _with_healthy(second.manifest.classes, healthy)
    if second.manifest.models[0].postprocess.unsure_below is not None:
        raise EdgeplantError(
            f"{classifier} abstains, and in a vote every lesion counts. Export it without --max-error."
        )
    for part in (first, second):
        if part.manifest.gate_passed is False:
            log.warning("%s failed its gate, so the new bundle counts as having failed too.", part.folder)
    with staged_folder(out, [finder, classifier]) as staging:
        joined = join(first, second, vote, staging, classes)
        try:
            write_reference_photo(joined)
        except EdgeplantError as error:  # composing itself needs no engine
            log.warning("The bundle gets no reference photo, since it cannot be run here. %s", error)
        joined.save()
    return read_manifest(out.expanduser())


def join(
    finder: StagedBundle, classifier: StagedBundle, vote: Vote, out: Path, classes: tuple[str, ...] = ()
) -> StagedBundle:
    """Stage the two models in `out`, each in a folder of its part's name. `classes` renames the classifier's."""
    finder_model, finder_hashes = _copy_model(finder, FINDER, out)
    classifier_model, classifier_hashes = _copy_model(classifier, CLASSIFIER, out)
    passed = [finder.manifest.gate_passed, classifier.manifest.gate_passed]
    manifest = Manifest(
        task=_TASK,
        classes=classes or classifier.manifest.classes,
        models=(replace(finder_model, classes=finder.manifest.classes), replace(classifier_model, classes=())),
        photo_size_wh=finder.manifest.photo_size_wh,
        hashes=finder_hashes | classifier_hashes,
        gate=None if None in passed else {"passed": all(passed)},
        provenance=_joint_export_info(finder.manifest, classifier.manifest).to_dict(),
        vote=vote,
    )
    trained_on = _joint_trained_on(part.trained_on for part in (finder, classifier) if part.trained_on)
    return StagedBundle(out, manifest, trained_on)


def _check_roles(finder: StagedBundle, classifier: StagedBundle) -> None:
    first = finder.manifest
    second = classifier.manifest
    if first.produces & {Product.VOTES, Product.ONE_LABEL}:
        message = f"{finder.folder} is for {first.task}; a finder is for detect, instances or segment."
        if not second.produces <= LABELS:
            message += " Give the lesion finder first."
        raise EdgeplantError(message)
    if first.produces <= LABELS:
        raise EdgeplantError(
            f"{finder.folder} labels whole photos, and finds no lesions. Give a detector or a segmenter."
        )
    if Product.ONE_LABEL not in second.produces:
        what = "gives several labels to a photo" if second.produces <= LABELS else f"is for {second.task}"
        raise EdgeplantError(f"{classifier.folder} {what}. A vote needs a classifier that gives each lesion one label.")


def _copy_model(part: StagedBundle, name: str, out: Path) -> tuple[ModelEntry, dict[str, str]]:
    """Copy a part's files into the folder `name` of `out`, and return its entry and their hashes there."""
    (model,) = part.manifest.models
    hashes = {}
    for file in (*model.files, model.references):
        (out / name / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(part.folder / file, out / name / file)
        hashes[f"{name}/{file}"] = part.manifest.hashes[file]
    files = tuple(f"{name}/{file}" for file in model.files)
    return replace(model, name=name, files=files, references=f"{name}/{model.references}"), hashes


def _joint_trained_on(parts: Iterable[TrainedOn]) -> TrainedOn:
    """A photo is from elsewhere only if it is in neither part's own dataset."""
    digests: set[str] = set()
    own_photos: set[str] = set()
    for part in parts:
        digests |= part.digests
        own_photos |= part.digests - part.from_elsewhere
    return TrainedOn(frozenset(digests), from_elsewhere=frozenset(digests - own_photos))


def _joint_export_info(finder: Manifest, classifier: Manifest) -> ExportInfo:
    first = finder.export_info
    second = classifier.export_info
    stand_ins = sorted({info.stand_in for info in (first, second) if info.stand_in})
    return ExportInfo(
        edgeplant=__version__,
        recipe={"model": {"name": f"{first.model_name} + {second.model_name}"}, "data": first.split_settings},
        reading=first.reading,
        layers_by_precision=dict(Counter(first.layers_by_precision) + Counter(second.layers_by_precision)),
        stand_in="+".join(stand_ins) if stand_ins else None,
        parameters=first.parameters + second.parameters,
        flops=first.flops,
        flops_per_lesion=second.flops,
        finder=_record_of(finder),
        classifier=_record_of(classifier),
    )


def _record_of(part: Manifest) -> dict[str, Any]:
    return {"task": part.task, "scores": part.scores, "gate": part.gate, **part.provenance}


def _with_healthy(classes: tuple[str, ...], healthy: str | None) -> tuple[str, ...]:
    """Rename the class `healthy`, if one is given, to the name that a vote knows."""
    if healthy is None:
        if not any(map(is_healthy, classes)):
            log.warning("No class is named healthy, so a clean leaf will be unclassifiable. --healthy can name one.")
        return classes
    chosen = [name for name in classes if name.casefold() == healthy.strip().casefold()]
    if not chosen:
        raise EdgeplantError(f"--healthy: the classifier has no class {healthy!r}. {suggest(healthy, classes)}")
    if any(name.casefold() == HEALTHY for name in classes if name not in chosen):
        raise EdgeplantError("The classifier already has a class named healthy. Leave --healthy out.")
    return tuple(HEALTHY if name in chosen else name for name in classes)
