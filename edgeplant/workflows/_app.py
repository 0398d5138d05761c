"""`app`: a bundle in; a phone app out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from edgeplant.devices.deployment import require_passed_gate
from edgeplant.field.settings import Settings
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.outputs import check_out, check_out_file
from edgeplant.web.app_builder.build import build_app
from edgeplant.web.app_builder.folder import RECORD
from edgeplant.web.app_builder.words import Words, write_template
from edgeplant.web.support import check_runs_in_browser
from edgeplant.workflows._arguments import Location


def app(
    bundle: Location,
    out: str | Path,
    words: str | Path | None = None,
    *,
    min_confidence: float | None = None,
    healthy: str | Iterable[str] = (),
    force: bool = False,
) -> dict[str, Any]:
    """Write the app into `out`, in place of any earlier one. Returns its `folder`, its `single_file` and their sizes.

    `words` is a table such as `app_template` writes. `min_confidence` and `healthy` are as in the field loop. With
    `force`, a bundle that failed its gate is taken, and the app warns of it.
    """
    folder = Path(bundle).expanduser()
    words_file = None if words is None else Path(words).expanduser()
    target = check_out(Path(out), [folder] if words_file is None else [folder, words_file], resumable_by=RECORD)
    manifest = read_manifest(folder)
    check_runs_in_browser(manifest)
    settings = Settings(min_confidence=min_confidence, healthy=(healthy,) if isinstance(healthy, str) else (*healthy,))
    own_words = Words() if words_file is None else _read_words(words_file, manifest.classes)
    return build_app(folder, manifest, target, own_words, settings, unproven=_is_unproven(folder, force))


def app_template(bundle: Location, out: str | Path) -> Path:
    """Write a new CSV file with a row for each of the bundle's classes and the app's words, to fill in."""
    folder = Path(bundle).expanduser()
    target = check_out_file(Path(out), [folder])
    if target.suffix.lower() != ".csv":
        raise EdgeplantError(f"The template is a CSV file, so its name must end in .csv; got {out}.")
    classes = read_manifest(folder).classes
    target.parent.mkdir(parents=True, exist_ok=True)
    write_template(target, classes)
    return target


def _is_unproven(bundle: Path, force: bool) -> bool:
    try:
        require_passed_gate(bundle)
    except EdgeplantError:
        if not force:
            raise
        return True
    return False


def _read_words(path: Path, classes: Sequence[str]) -> Words:
    try:
        from edgeplant.store.app_words import read_words

        return read_words(path, classes)
    except ModuleNotFoundError as error:
        raise EdgeplantError(
            f'Reading {path} needs a few small packages. Run: pip install "edgeplant[words]"'
        ) from error
