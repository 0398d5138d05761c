"""Which photos an audit drops, suggests or keeps, given what its user decided after the one before."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from edgeplant.data import checks
from edgeplant.data.dataset import Dataset, Skipped
from edgeplant.data.exclusions import name_digest, read_exclusions, read_reviewed
from edgeplant.metrics.label_noise import LabelCheck
from edgeplant.report.audit import EXCLUSIONS, FINDINGS, FORMAT_VERSION, Choice, Status
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import read_document

log = logging.getLogger("edgeplant")
_DOUBTED = "labelled"  # starts the reason of a doubtful label


@dataclass(frozen=True)
class Decisions:
    """What an exclusion list says. A photo that was reviewed and is not dropped was kept."""

    dropped: tuple[Skipped, ...] = ()
    reviewed: frozenset[str] = frozenset()  # digests of names


def earlier_decisions(root: Path, exclude: Path | None, out: Path) -> Decisions:
    """Read the list that the recipe names, or else the newest one of an audit of this dataset beside `out`."""
    if exclude:
        return Decisions(tuple(read_exclusions(exclude)), read_reviewed(exclude))
    lists = [path for path in out.expanduser().resolve().parent.glob(f"*/{EXCLUSIONS}") if _is_audit_of(root, path)]
    if not lists:
        return Decisions()
    newest = max(lists, key=lambda path: path.stat().st_mtime_ns)
    log.info("What was kept and dropped in %s is remembered.", newest)
    reviewed = read_reviewed(newest)
    listed = read_exclusions(newest)
    # A duplicate or a damaged file may have been mended since, so only this audit says whether it still is one.
    chosen = [each for each in listed if name_digest(each.name) not in reviewed or each.reason.startswith(_DOUBTED)]
    proposed = {name_digest(each.name) for each in set(listed) - set(chosen)}
    return Decisions(tuple(chosen), reviewed - proposed)


def _is_audit_of(root: Path, exclusions: Path) -> bool:
    with suppress(OSError, EdgeplantError):
        return read_document(exclusions.with_name(FINDINGS), FORMAT_VERSION).get("root") == str(root.resolve())
    return False


def choices_for(
    dataset: Dataset,
    undecodable: Sequence[Skipped],
    copies: Sequence[checks.Together],
    labels: LabelCheck,
    earlier: Decisions,
) -> tuple[Choice, ...]:
    """List each photo that there is something to decide about, once."""
    by_name = {sample.name: sample for sample in dataset.samples}
    found: dict[str, Choice] = {}
    damaged = (Choice(each.name, each.reason, Status.DROPPED) for each in undecodable)
    for choice in (*damaged, *_surplus_copies(copies), *_doubted(labels)):
        found.setdefault(choice.name, choice)
    choices = {}
    for entry in earlier.dropped:
        is_finding = entry.name in found or name_digest(entry.name) in earlier.reviewed
        known = found.get(entry.name, Choice(entry.name, entry.reason, Status.DROPPED, by_name.get(entry.name)))
        choices[entry.name] = replace(known, status=Status.DROPPED, is_finding=is_finding)
    for name, choice in found.items():
        choices.setdefault(
            name, replace(choice, status=Status.KEPT) if name_digest(name) in earlier.reviewed else choice
        )
    return tuple(choices.values())


def _surplus_copies(copies: Sequence[checks.Together]) -> Iterator[Choice]:
    for together in copies:
        by_name = {sample.name: sample for sample in together.samples}
        for entry in checks.surplus_copies([together]):
            named = (sample for name, sample in by_name.items() if name != entry.name and f" {name}" in entry.reason)
            yield Choice(entry.name, entry.reason, Status.DROPPED, by_name[entry.name], twin=next(named, None))


def _doubted(labels: LabelCheck) -> Iterator[Choice]:
    """Suggest the train photos with a doubted label. To drop one from val or test would only raise the scores."""
    by_photo = defaultdict(list)
    for suspect in labels.suspects:
        if suspect.item.sample.split == "train":
            by_photo[suspect.item.sample].append(suspect)
    for sample, suspects in by_photo.items():
        doubts = (
            f"{_DOUBTED} {_listed(each.item.labels)}, but looks like {_listed(each.suggested)}" for each in suspects
        )
        shapes = tuple(each.item.shape for each in suspects if each.item.shape)
        yield Choice(sample.name, "; ".join(dict.fromkeys(doubts)), Status.SUGGESTED, sample, shapes=shapes)


def _listed(classes: Sequence[str]) -> str:
    return ", ".join(classes) if classes else "no class"
