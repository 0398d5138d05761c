import pytest

from edgeplant import EdgeplantError
from edgeplant.runtime.files import write_document
from edgeplant.store.writing import overwriting, staged_folder


def test_a_failed_output_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError), staged_folder(tmp_path / "out", []) as folder:
        (folder / "half").write_text(str(1 / (folder / "half").exists()))
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def earlier(tmp_path):
    (tmp_path / "out").mkdir()
    write_document(tmp_path / "out/run.json", 1, {})
    (tmp_path / "out/weights").write_text("old")
    return tmp_path / "out"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_overwriting_replaces_the_callers_own_output(earlier):
    with overwriting(earlier, True, "run.json"):
        (earlier / "new").touch()
    assert (names(earlier), names(earlier.parent)) == (["new"], ["out"])


@pytest.mark.parametrize("records", [("manifest.json",), ("score.json",), ()])
def test_overwriting_refuses_any_other_folder(earlier, records):
    (earlier / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(EdgeplantError, match="is not overwritten"), overwriting(earlier, True, *records):
        pass
    assert names(earlier) == ["manifest.json", "run.json", "weights"]


def test_a_failure_loses_neither_the_earlier_output_nor_unfinished_work(earlier):
    with pytest.raises(EdgeplantError), overwriting(earlier, True, "run.json"):
        raise EdgeplantError("a mistyped setting")
    assert (names(earlier), names(earlier.parent)) == (["run.json", "weights"], ["out"])
    with pytest.raises(KeyboardInterrupt), overwriting(earlier, True, "run.json"):
        (earlier / "checkpoint").touch()
        raise KeyboardInterrupt
    assert names(earlier) == ["checkpoint"]
    assert (earlier.parent / "out-before/weights").read_text() == "old"


def test_a_folder_without_a_record_is_replaced_if_it_was_written_so(tmp_path):
    for name in ("first.jpg", "second.jpg"):
        with overwriting(tmp_path, True):
            (tmp_path / name).touch()
    assert [path.name for path in tmp_path.glob("*.jpg")] == ["second.jpg"]
