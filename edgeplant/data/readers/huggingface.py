"""Read Hugging Face's datasets: `metadata.jsonl` beside the photos, or Parquet files that may hold the photos too."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from edgeplant.data.names import split_in_stem
from edgeplant.data.readers import columns
from edgeplant.data.readers.box_tables import read_box_sheets
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.forms import known_form
from edgeplant.data.readers.reading import Reading, Unread, blaming, log, mentions
from edgeplant.data.readers.sheets import Sheet
from edgeplant.data.readers.tables import read_label_sheets
from edgeplant.runtime.errors import EdgeplantError, require
from edgeplant.runtime.files import cache_folder, sha256_of
from edgeplant.runtime.photos import PHOTO_SUFFIXES
from edgeplant.runtime.progress import track
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.text import Table, cell_text, read_lines

Record = dict[str, Any]
MAX_PARQUET_ROWS = 10_000_000
_BATCH_ROWS = 16  # photos in memory at once
_BUFFER_BYTES = 1 << 20
_OBJECT_CLASS = ("category", "categories", "label", "labels", "class", "classes", "category_id")
_SUFFIXES = {b"\x89PNG": ".png", b"RIFF": ".webp", b"II*\0": ".tif", b"MM\0*": ".tif"}  # by a photo's first bytes


def read(folder: Folder, settings: DataSettings) -> Reading:
    reading = Reading("labels", multi_label=False)
    sheets = []
    for file in folder.annotations(".jsonl", ".parquet"):
        if known_form(file):
            continue
        if file.suffix.lower() == ".parquet":
            sheet = _parquet_sheet(folder, file, reading)
        else:
            sheet = _jsonl_sheet(file) if folder.only or mentions(file, *PHOTO_SUFFIXES, '"file_name"') else None
        if sheet is not None and sheet.column(columns.PHOTO) is not None:
            sheets.append(sheet)
    if any(sheet.column(["bbox"]) is not None for sheet in sheets):
        reading = read_box_sheets(folder, sheets, settings, replace(reading, kind="shapes", multi_label=True))
    else:
        read_label_sheets(folder, sheets, settings, reading)
    for photo in reading.listed.keys() & reading.names.keys():  # a competition's test split has -1 for every label
        reading.withheld.add(photo)
    return reading


def _jsonl_sheet(file: Path) -> Sheet:
    records = []
    for line, text in read_lines(file):
        with blaming(f"{file}, line {line}"):
            records.append((line, dict(json.loads(text).items())))
    return Sheet(file, _table(file, records, features={}))


def _parquet_sheet(folder: Folder, file: Path, reading: Reading) -> Sheet | None:
    parquet = require("pyarrow.parquet")
    try:
        with _arrow_errors(), parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False) as opened:
            if opened.metadata.num_rows > MAX_PARQUET_ROWS:
                raise EdgeplantError(f"it has over {MAX_PARQUET_ROWS:,} rows, which is the limit")
            schema = opened.schema_arrow
            images = [each.name for each in schema if _holds_images(each.type)]
            if len(images) > 1:
                what = f"a Parquet file with several images in a row ({', '.join(images)}), such as photos and masks"
                reading.unread.append(Unread(file, what, "Save them as files of one name in images/ and masks/"))
                return None
            others = [name for name in schema.names if name not in images]
            records = list(enumerate(opened.read(columns=others).to_pylist(), 1))
            photos = _unpack(file, opened, images[0]) if images else []
    except EdgeplantError as error:
        reading.unread.append(Unread(file, f"a Parquet file that is not read, since {error}", "Download it again"))
        return None
    place = PurePosixPath(*folder.parts(file), file.stem)
    has_split = any(columns.key(name) == "split" for name in others)
    for (_, record), photo in zip(records, photos, strict=False):
        record["file_path"] = str(photo)  # of the names for a photo's column, this comes first
        if photo.is_absolute():
            reading.names[photo] = str(place / photo.name)
        if not has_split:
            record["split"] = split_in_stem(file.stem)
    with blaming(f"{file}, its features"):
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = dict(described.get("info", {}).get("features", {}))
    unpacked = {line: photo for line, photo in enumerate(photos, 1) if photo.is_absolute()}
    return Sheet(file, _table(file, records, features), photos=unpacked)


@contextmanager
def _arrow_errors() -> Iterator[None]:
    try:
        yield
    except (require("pyarrow").ArrowInvalid, require("pyarrow").ArrowNotImplementedError) as error:
        raise EdgeplantError("it is damaged or cut short") from error


def _holds_images(column_type: Any) -> bool:
    return require("pyarrow").types.is_struct(column_type) and column_type.get_field_index("bytes") >= 0


def _unpack(file: Path, opened: Any, column: str) -> list[Path]:
    """Return each row's photo as a file in the cache, where it is written once. A row with no bytes gives its path."""
    home = cache_folder("parquet").absolute() / sha256_of(file)[:32]
    if not home.is_dir():
        log.info("Unpacking the photos of %s into %s.", file, home)
        batches = opened.iter_batches(_BATCH_ROWS, columns=[column])
        images = (image or {} for batch in batches for image in batch.column(0).to_pylist())
        with tempfile.TemporaryDirectory(dir=home.parent) as work:
            staging = Path(work, "photos")
            staging.mkdir()
            paths = []
            for row, image in enumerate(track(images, "Unpacking photos", opened.metadata.num_rows), 1):
                paths.append(_save(image, row, staging))
            (staging / "rows.json").write_text(json.dumps(paths), encoding="utf-8")
            with suppress(OSError):  # another process was first
                staging.rename(home)
    rows = json.loads((home / "rows.json").read_text(encoding="utf-8"))
    return [home / name if is_saved else Path(name) for name, is_saved in rows]


def _save(image: Record, row: int, folder: Path) -> tuple[str, bool]:
    """Write a photo under its row's number and what is safe of its name. Returns the name, and whether it was saved."""
    written = str(image.get("path") or "")
    if not image.get("bytes"):
        return written or f"row {row}", False
    stem = "".join(each for each in PurePosixPath(written).stem if each.isascii() and (each.isalnum() or each in "_-."))
    name = f"{row}_{stem:.100}".rstrip("_") + _SUFFIXES.get(image["bytes"][:4], ".jpg")
    (folder / name).write_bytes(image["bytes"])
    return name, True


def _table(file: Path, records: list[tuple[int, Record]], features: Mapping[str, Any]) -> Table:
    """Lay records out as a table, with a row for each box if they have `objects`."""
    rows = []
    for line, record in records:
        with blaming(f"{file}, line {line}"):
            named = _with_names(record, features)
            for name, value in named.items():
                if isinstance(value, str) and value != record[name] and "bbox" not in named:
                    named[name] = [value]  # a class's name is one label, whatever spaces and commas it has
            rows += [(line, {name: _cell(value) for name, value in row.items()}) for row in _by_object(named)]
    header = tuple(dict.fromkeys(name for _, row in rows for name in row))
    return Table(header, tuple((line, tuple(row.get(name, "") for name in header)) for line, row in rows), line=0)


def _with_names(value: Any, feature: Any) -> Any:
    """Replace each number of a ClassLabel by its name, at any depth. -1 stands for no label."""
    if isinstance(feature, list):
        feature = feature[0]
    if not isinstance(feature, dict) or value is None:
        return value
    feature = feature["feature"] if "_type" in feature and "feature" in feature else feature
    if isinstance(value, list):
        return [_with_names(each, feature) for each in value]
    if isinstance(value, dict):
        return {name: _with_names(each, feature.get(name)) for name, each in value.items()}
    if feature.get("_type") == "ClassLabel" and isinstance(value, int):
        return feature["names"][value] if value >= 0 else None
    return value


def _by_object(record: Record) -> list[Record]:
    """Split a record with `objects`, which are a list for each field or a list of objects, into one for each box."""
    if "objects" not in record:
        return [record]
    objects = record["objects"] or []
    if isinstance(objects, dict):
        fields = {name: values for name, values in objects.items() if name in ("bbox", *_OBJECT_CLASS)}
        objects = [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]
    photo = {name: value for name, value in record.items() if columns.key(name) not in ("objects", *columns.LABEL)}
    rows = []
    for each in objects:
        labels = [each[name] for name in _OBJECT_CLASS if name in each]
        rows.append(photo | {"bbox": each["bbox"]} | ({"label": labels[0]} if labels else {}))
    return rows or [photo | {"bbox": None, "label": None}]


def _cell(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if isinstance(value, bytes) else cell_text(value)
