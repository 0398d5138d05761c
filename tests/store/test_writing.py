import pytest

from edgeplant.store.writing import staged_folder


def test_a_failed_output_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError), staged_folder(tmp_path / "out", []) as folder:
        (folder / "half").write_text(str(1 / (folder / "half").exists()))
    assert list(tmp_path.iterdir()) == []
