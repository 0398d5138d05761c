"""What only hand-made exports can show. tests/web/app has those that a browser downloads."""

import json
import zipfile

import pytest
from PIL import Image

from edgeplant.data.added import datasets_in
from edgeplant.data.load import load_dataset
from edgeplant.data.unlabelled import find_target
from edgeplant.field import app_exports
from edgeplant.field.report import write_report
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.data_settings import DataSettings

MODEL = {"task": "classify", "classes": ["healthy", "rust"], "healthy": ["healthy"]}
MODEL |= {"min_confidence": 0.6, "severity_over": None}


def observation(id, **changes):
    row = {"id": id, "time": "2026-05-04T12:00:00.000Z", "latitude": 0.35, "longitude": 32.58, "bundle": "ab" * 32}
    row |= {"status": "finding", "labels": ["rust"], "confidence": 0.9, "severity": None, "reason": None, "boxes": []}
    return row | {"size_wh": [8, 8], "check": None, "photo": "photos/a.jpg", "picture": "photos/a.jpg", **changes}


def export(path, observations, files=(), **changes):
    history = {"format_version": 1, "exported": "2026-05-05T08:00:00Z", "phone": "one", "models": {"ab" * 32: MODEL}}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("edgeplant-history.json", json.dumps(history | {"observations": observations, **changes}))
        for name in files:
            archive.writestr(name, b"contents")
    return path


def test_a_folder_of_exports_counts_each_photo_once_as_it_was_last_exported(tmp_path):
    corrected = observation("1", status="healthy", labels=["healthy"], confidence=None, check="corrected")
    export(tmp_path / "a.zip", [corrected], exported="2026-05-06T08:00:00Z")
    export(tmp_path / "b.zip", [observation("1"), observation("2")])
    export(tmp_path / "c.zip", [observation("3", latitude=None, longitude=None)], phone="two")
    for _ in range(2):
        summary = write_report(tmp_path)
        assert (summary["observations"]["finding"], summary["observations"]["healthy"], summary["located"]) == (2, 1, 2)
    assert summary["files"][0] == str(tmp_path / "report" / "report.html")
    assert "confirmed 0 answers and corrected 1" in summary["notices"][0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "Upgrade"),
        ({"models": {}}, "damaged"),
        ({"observations": [observation("../1")]}, "damaged"),
        ({"observations": [observation("1", latitude=91)]}, "damaged"),
        ({"observations": [observation("1", confidence="high")]}, "damaged"),
    ],
)
def test_a_history_that_cannot_be_trusted_is_refused(tmp_path, changes, message):
    with pytest.raises(EdgeplantError, match=message):
        write_report(export(tmp_path / "a.zip", **{"observations": [observation("1")], **changes}))


def test_a_file_that_is_cut_short_too_large_or_without_labels_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEPLANT_CACHE", str(tmp_path / "cache"))
    whole = export(tmp_path / "whole.zip", [observation("1")])
    (tmp_path / "cut.zip").write_bytes(whole.read_bytes()[:-30])
    with pytest.raises(EdgeplantError, match="cut short"):
        write_report(tmp_path / "cut.zip")
    with pytest.raises(EdgeplantError, match="no photo that a person has labelled"):
        app_exports.dataset_of(whole)
    with pytest.raises(EdgeplantError, match="which the app does not write"):
        app_exports.dataset_of(export(tmp_path / "odd.zip", [], files=["dataset/../../a.jpg"]))
    monkeypatch.setattr(app_exports, "MOST_UNPACKED_MB", 1e-4)
    with pytest.raises(EdgeplantError, match="the limit"):
        write_report(whole)


def test_a_report_finds_exports_in_each_workers_folder_and_names_a_zip_that_it_leaves_out(tmp_path, caplog):
    for worker in ("north", "south"):
        (tmp_path / worker).mkdir()
        export(tmp_path / worker / "a.zip", [observation(worker)])
    (tmp_path / "empty.zip").touch()
    assert write_report(tmp_path)["observations"]["finding"] == 2
    assert "empty.zip" in caplog.text
    with pytest.raises(EdgeplantError, match="Unpack it"):
        write_report(tmp_path / "empty.zip")


def test_retraining_takes_a_folder_of_exports_oldest_first_and_never_their_guesses(tmp_path):
    labelled = [observation("1", photo="dataset/1.jpg")]
    later = export(tmp_path / "a.zip", labelled, ["photos/a.jpg", "marked/a.jpg"], exported="2026-05-06T08:00:00Z")
    earlier = export(tmp_path / "b.zip", labelled)
    export(tmp_path / "c.zip", [observation("2")])
    write_report(tmp_path)
    assert datasets_in(tmp_path) == [earlier, later]
    assert datasets_in(later) == [later]

    with zipfile.ZipFile(later) as archive:
        archive.extractall(tmp_path / "mixed" / "leaves")
    assert find_target(tmp_path / "mixed") == [tmp_path / "mixed" / "leaves" / "photos" / "a.jpg"]
    (tmp_path / "mixed" / "own.jpg").touch()
    assert datasets_in(tmp_path / "mixed") == [tmp_path / "mixed"]
    with pytest.raises(EdgeplantError, match="the model's own guesses"):
        load_dataset(DataSettings(root=tmp_path / "mixed"))


NO_SHAPES = {"images": [{"id": 1, "file_name": "1.jpg", "width": 32, "height": 32}], "annotations": []}


@pytest.mark.parametrize(
    ("name", "text", "labels"),
    [
        ("_classes.csv", "filename,healthy,rust\r\n1.jpg,0,1\r\n", ("rust",)),
        ("_classes.csv", "filename,miner,rust\r\n1.jpg,0,0\r\n", ()),
        ("annotations.json", json.dumps(NO_SHAPES | {"categories": [{"id": 1, "name": "rust"}]}), ()),
    ],
)
def test_one_checked_photo_is_a_dataset_even_if_it_has_no_disease(tmp_path, name, text, labels):
    (tmp_path / "edgeplant-history.json").write_text('{"format_version": 1}')
    (tmp_path / "dataset").mkdir()
    (tmp_path / "dataset" / name).write_text(text)
    Image.new("RGB", (32, 32), "green").save(tmp_path / "dataset" / "1.jpg")
    (sample,) = load_dataset(DataSettings(root=tmp_path), make_split=False).samples
    assert sample.labels == labels
