"""`compose`: a lesion finder and a classifier as one bundle. It needs only the base install."""

from __future__ import annotations

from pathlib import Path

from edgeplant.pipeline.export.compose import compose_bundles
from edgeplant.runtime.manifest import MANIFEST, Manifest
from edgeplant.runtime.vote import Vote
from edgeplant.store.writing import overwriting
from edgeplant.workflows._arguments import Location


def compose(
    finder: Location,
    classifier: Location,
    out: str | Path,
    vote: Vote | None = None,
    healthy: str | None = None,
    *,
    overwrite: bool = False,
) -> Manifest:
    """Join two bundles, each on its own engine. `healthy` names the classifier's healthy class, if it is not so called.

    Nothing is scored: the new bundle's gate has passed if both of theirs have.
    """
    if vote is None:
        vote = Vote(weight="evidence")
    with overwriting(out, overwrite, MANIFEST):
        return compose_bundles(Path(finder).expanduser(), Path(classifier).expanduser(), Path(out), vote, healthy)
