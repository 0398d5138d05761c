"""Download a public dataset into a folder, with its licence and a page of credit."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from edgeplant.data.dataset import Skipped
from edgeplant.data.download import Limits, download, open_archive
from edgeplant.data.public_datasets import PUBLIC_DATASETS, PublicDataset, Unpacker
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.runtime.files import sha256_of, write_atomic
from edgeplant.store.writing import staged_folder

log = logging.getLogger("edgeplant")
LIMITS = Limits()
_LICENCE_FILES = ("LICENSE", "LICENSE.txt", "LICENSE.md")


@dataclass(frozen=True)
class Fetched:
    """The result of `fetch`. Its fields are the keys of `--json`."""

    name: str
    out: Path
    url: str
    sha256: str  # of the archive
    credit: str
    images: int
    renamed: dict[str, str]  # path in the archive -> file name here
    mended: tuple[Skipped, ...]
    left_out: tuple[Skipped, ...]

    def __fspath__(self) -> str:
        return str(self.out)


def fetch_dataset(name: str, out: Path, mirror: str | None = None) -> Fetched:
    """Download one of PUBLIC_DATASETS into the new folder `out`, from its repository or from a mirror of the zip."""
    source = PUBLIC_DATASETS.get(name.lower())
    if source is None:
        raise EdgeplantError(f"{name} is not a dataset that can be fetched. {suggest(name, PUBLIC_DATASETS)}")
    url = source.url if mirror is None else mirror
    with staged_folder(out, inputs=()) as folder:
        log.info("Downloading %s", url)
        zip_path = folder / "archive.zip"
        download(url, zip_path, LIMITS)
        with open_archive(zip_path, url, LIMITS) as archive:
            unpacker = Unpacker(archive, folder)
            source.unpack(unpacker)
            if not unpacker.photos:
                raise EdgeplantError(f"{url} holds none of {name}'s photos. Give --url a zip of {source.repository}.")
            for link in archive.links:
                unpacker.leave_out(link, "it is a link")
            for licence in _LICENCE_FILES:
                if PurePosixPath(licence) in archive.files:
                    unpacker.copy(licence, folder / "LICENSE")
        fetched = Fetched(
            name=name.lower(),
            out=out,
            url=url,
            sha256=sha256_of(zip_path),
            credit=source.credit,
            images=len(unpacker.photos),
            renamed={old: new.name for old, new in unpacker.photos.items() if PurePosixPath(old).name != new.name},
            mended=tuple(unpacker.mended),
            left_out=tuple(unpacker.left_out),
        )
        zip_path.unlink()
        write_atomic(folder / "CREDIT.md", _credit_page(fetched, source))
    for verb, entries in (("Mended", fetched.mended), ("Left out", fetched.left_out)):
        for reason, count in Counter(entry.reason for entry in entries).most_common():
            log.warning("%s %s: %s.", verb, count, reason)
    return fetched


def _credit_page(fetched: Fetched, source: PublicDataset) -> str:
    """Return Markdown with the credit, and the changes that CC BY asks to have stated."""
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
            lines.append(f"\n## {title}\n")
            lines.extend(f"- {entry}" for entry in entries)
    return "\n".join(lines) + "\n"
