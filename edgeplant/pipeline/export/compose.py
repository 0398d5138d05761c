"""`compose`: a lesion finder and a classifier as one bundle that votes. It needs only the base install."""

from __future__ import annotations

import logging
import shutil
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from edgeplant import __version__
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.runtime.files import read_document, sha256_of, write_document
from edgeplant.runtime.manifest import FORMAT_VERSION, TRAINED_ON, Manifest, read_manifest
from edgeplant.runtime.vote import CLASSIFIER, FINDER, HEALTHY, Vote, is_healthy
from edgeplant.store.writing import staged_folder

log = logging.getLogger("edgeplant")


def compose(
    finder: str | Path, classifier: str | Path, out: str | Path, vote: Vote | None = None, healthy: str | None = None
) -> Manifest:
    """Join two bundles, each on its own engine. `healthy` names the classifier's healthy class, if it is not so called.

    Nothing is scored: the new bundle's gate has passed if both of theirs have.
    """
    folders = [Path(finder).expanduser(), Path(classifier).expanduser()]
    first, second = map(read_manifest, folders)
    if first.vote or first.task == "classify":
        order = " Give the lesion finder first." * (second.task != "classify")
        raise EdgeplantError(f"{finder} is for {first.task}; a finder is for detect, instances or segment.{order}")
    if first.models[0].postprocess.kind == "sigmoid":
        raise EdgeplantError(f"{finder} labels whole photos, and finds no lesions. Give a detector or a segmenter.")
    if second.models[0].postprocess.kind != "softmax":
        what = "gives several labels to a photo" if second.task == "classify" else f"is for {second.task}"
        raise EdgeplantError(f"{classifier} {what}. A vote needs a classifier that gives each lesion one label.")
    classes = _with_healthy(second.classes, healthy)
    if second.models[0].postprocess.unsure_below is not None:
        raise EdgeplantError(
            f"{classifier} abstains, and in a vote every lesion counts. Export it without --max-error."
        )
    for folder, manifest in zip(folders, (first, second), strict=True):
        if manifest.gate and not manifest.gate["passed"]:
            log.warning("%s failed its gate, so the new bundle counts as having failed too.", folder)
    with staged_folder(Path(out), folders) as staging:
        return _joined(
            {FINDER: (folders[0], first), CLASSIFIER: (folders[1], second)}, vote or Vote(), staging, classes
        )


def join(finder: Path, classifier: Path, vote: Vote, out: Path, classes: tuple[str, ...] = ()) -> Manifest:
    """Copy each bundle's model into a folder of its part's name, under one manifest."""
    folders = {FINDER: finder, CLASSIFIER: classifier}
    return _joined({name: (folder, read_manifest(folder)) for name, folder in folders.items()}, vote, out, classes)


def _joined(bundles: Mapping[str, tuple[Path, Manifest]], vote: Vote, out: Path, classes: tuple[str, ...]) -> Manifest:
    parts = {name: manifest for name, (_, manifest) in bundles.items()}
    models, hashes, digests, own_photos = [], {}, set[str](), set[str]()
    for name, (folder, part) in bundles.items():
        (model,) = part.models
        for file in (*model.files, model.references):
            (out / name / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / file, out / name / file)
            hashes[f"{name}/{file}"] = part.hashes[file]
        files, references = tuple(f"{name}/{file}" for file in model.files), f"{name}/{model.references}"
        own = part.classes if name == FINDER else ()
        models.append(replace(model, name=name, files=files, references=references, classes=own))
        if TRAINED_ON in part.hashes:
            known = read_document(folder / TRAINED_ON, FORMAT_VERSION)
            digests.update(known["digests"])
            own_photos.update(set(known["digests"]).difference(known.get("from_elsewhere", ())))
    write_document(
        out / TRAINED_ON, FORMAT_VERSION, {"digests": sorted(digests), "from_elsewhere": sorted(digests - own_photos)}
    )
    gates, facts = [part.gate for part in parts.values()], [part.provenance for part in parts.values()]
    names = " + ".join(each.get("recipe", {}).get("model", {}).get("name", "") for each in facts)
    manifest = Manifest(
        *("lesion-vote", classes or parts[CLASSIFIER].classes, tuple(models), parts[FINDER].photo_size_wh),
        hashes=hashes | {TRAINED_ON: sha256_of(out / TRAINED_ON)},
        gate=None if None in gates else {"passed": all(gate and gate["passed"] for gate in gates)},
        provenance={
            "edgeplant": __version__,
            "recipe": {"model": {"name": names}, "data": facts[0].get("recipe", {}).get("data", {})},
            "layers_by_precision": dict(sum((Counter(each["layers_by_precision"]) for each in facts), Counter())),
            "stand_in": "+".join(sorted({each.get("stand_in") or "" for each in facts} - {""})) or None,
            "parameters": sum(each["parameters"] for each in facts),
            "flops": facts[0]["flops"],
            "flops_per_lesion": facts[1]["flops"],
            **{name: {"task": p.task, "scores": p.scores, "gate": p.gate, **p.provenance} for name, p in parts.items()},
        },
        vote=vote,
    )
    manifest.save(out)
    return manifest


def _with_healthy(classes: tuple[str, ...], healthy: str | None) -> tuple[str, ...]:
    if healthy is None:
        if not any(map(is_healthy, classes)):
            log.warning("No class is named healthy, so a clean leaf will be unclassifiable. --healthy can name one.")
        return classes
    chosen = [name for name in classes if name.casefold() == healthy.strip().casefold()]
    if not chosen:
        raise EdgeplantError(f"--healthy: the classifier has no class {healthy!r}. {suggest(healthy, classes)}")
    if any(is_healthy(name) for name in classes if name not in chosen):
        raise EdgeplantError("The classifier already has a class named healthy. Leave --healthy out.")
    return tuple(HEALTHY if name in chosen else name for name in classes)
