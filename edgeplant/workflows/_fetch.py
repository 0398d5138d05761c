"""Fetch a public dataset from its makers."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from edgeplant.data.dataset import Skipped
from edgeplant.data.download import Limits, download, open_archive
from edgeplant.data.fetch import PUBLIC_DATASETS, PublicDataset, Unpacking
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.runtime.files import sha256_of, write_atomic
from edgeplant.store.writing import staged_folder

log = logging.getLogger("edgeplant")
LIMITS = Limits()


@dataclass(frozen=True)
class Fetched:
    name: str
    out: Path
    url: str
    sha256: str  # of the archive
    credit: str
    images: int
    renamed: dict[str, str]  # path in the archive -> file name here
    mended: tuple[Skipped, ...]
    left_out: tuple[Skipped, ...]


def fetch(name: str, out: str | Path, url: str | None = None) -> Fetched:
    """Download a dataset into a new folder, with its credit. `url` is a mirror of the repository's zip archive."""
    if (source := PUBLIC_DATASETS.get(name.lower())) is None:
        raise EdgeplantError(f"{name} is not a dataset that can be fetched. {suggest(name, PUBLIC_DATASETS)}")
    url = source.url if url is None else url
    with staged_folder(Path(out), ()) as folder:
        log.info("Downloading %s", url)
        download(url, path := folder / "archive.zip", LIMITS)
        with open_archive(path, url, LIMITS) as archive:
            source.unpack(work := Unpacking(archive, folder))
            if not work.photos:
                raise EdgeplantError(f"{url} holds none of {name}'s photos. Give --url a zip of {source.repository}.")
            for link in archive.links:
                work.leave(link, "it is a link")
            for licence in ("LICENSE", "LICENSE.txt", "LICENSE.md"):
                if PurePosixPath(licence) in archive.files:
                    work.copy(licence, folder / "LICENSE")
        renamed = {old: new.name for old, new in work.photos.items() if PurePosixPath(old).name != new.name}
        changes = renamed, tuple(work.mended), tuple(work.left_out)
        fetched = Fetched(name.lower(), Path(out), url, sha256_of(path), source.credit, len(work.photos), *changes)
        path.unlink()
        write_atomic(folder / "CREDIT.md", _credit_page(fetched, source))
    for verb, entries in (("Mended", fetched.mended), ("Left out", fetched.left_out)):
        for reason, count in Counter(entry.reason for entry in entries).most_common():
            log.warning("%s %s: %s.", verb, count, reason)
    return fetched


def _credit_page(fetched: Fetched, source: PublicDataset) -> str:
    """The credit, and the changes that CC BY asks to have stated."""
    lines = [
        f"# {fetched.name}\n\n{source.credit}\n",
        f"The makers' repository is https://github.com/{source.repository}. edgeplant rearranged the folders of",
        f"{fetched.url} (SHA-256 {fetched.sha256}). No photo's content is changed.",
    ]
    changes = {
        "Renamed, to be valid on every system": [f"`{old}`: `{new}`" for old, new in fetched.renamed.items()],
        "Mended": [f"`{entry.name}`: {entry.reason}" for entry in fetched.mended],
        "Left out": [f"`{entry.name}`: {entry.reason}" for entry in fetched.left_out],
    }
    for title, entries in changes.items():
        if entries:
            lines += [f"\n## {title}\n", *(f"- {entry}" for entry in entries)]
    return "\n".join(lines) + "\n"
