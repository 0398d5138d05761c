import csv
import os

from edgeplant.runtime.files import evict_least_recent, write_csv
from edgeplant.runtime.outputs import unused_path


def test_a_cache_loses_its_oldest_files_first_and_none_that_are_not_ours(tmp_path):
    names = ["notes.txt", "a" * 16, "b" * 16, "c" * 16]
    for age, name in enumerate(names):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (age, age))
    evict_least_recent([*tmp_path.iterdir(), tmp_path / ("d" * 16)], most_bytes=20)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b" * 16, "c" * 16, "notes.txt"]


def test_an_unused_path_is_numbered_from_two(tmp_path):
    for expected in ("leaf.1.png", "leaf.1-2.png", "leaf.1-3.png"):
        path = unused_path(tmp_path / "leaf.1", ".png")
        assert path.name == expected
        path.touch()


def test_text_in_a_table_is_never_a_formula(tmp_path):
    write_csv(tmp_path / "table.csv", ["=name", "value"], [["@SUM(A1)", -1.5], ["", None]])
    with (tmp_path / "table.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["'=name", "value"], ["'@SUM(A1)", "-1.5"], ["", ""]]
