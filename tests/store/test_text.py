import csv
import io

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.text import parse_yaml, read_json, read_table, read_yaml
from tests.support.dataset_files import write

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


def test_yaml_scalars():
    text = "{lr: 1e-3, n: 10, x: -.5, amp: False, no: on, 01: 010, 1: 1:30, 1.10: 2024-05-01, true: ~}"
    expected = {"lr": 0.001, "n": 10, "x": -0.5, "amp": False, "no": "on", "01": "010", "1": "1:30"}
    assert parse_yaml(text, "") == expected | {"1.10": "2024-05-01", "true": None}
    assert parse_yaml("a: &a {x: 1, y: 1}\nb: {<<: *a, y: 2}", "")["b"] == {"x": 1, "y": 2}


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_yaml, "a: 1\nb: 2\na: 3", "line 3.*'a' is given twice"),
        (read_yaml, "a:\n\tb: 2", "line 2.*tab"),
        (read_yaml, "a: 1\n---\na: 2", "2 YAML documents"),
        (read_yaml, "a: !!python/name:os.getcwd", "not valid YAML"),
        (read_yaml, "[" * 5000, "levels deep"),
        (read_yaml, BOMB, "expands"),
        (read_yaml, "a: &a [*a]", "expands"),
        (read_yaml, "#" * 1_000_001, "over 1 MB"),
        (read_yaml, "a: 1".encode("utf-16"), "UTF-8"),
        (read_json, '{"a": 1, "a": 2}', "given twice"),
        (read_json, '{\n"a": 1,,}', "line 2"),
        (read_json, "[" * 500_000, "nests"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else None,
)
def test_refusals(read, text, message, tmp_path):
    with pytest.raises(EdgeplantError, match=f"typed.*{message}"):
        read(write(tmp_path / "typed", text))


@given(st.dictionaries(st.text("ab_é :#"), st.booleans() | st.integers(-(10**9), 10**9) | st.floats(-1e30, 1e30)))
def test_yaml_reads_what_pyyaml_writes(values):
    assert parse_yaml(yaml.safe_dump(values), "") == values


CELL = st.text('aé ,;|"1', max_size=6).map(str.strip)


@given(
    st.lists(st.tuples(CELL.filter(bool), CELL), max_size=5), st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n"])
)
def test_tables_read_what_csv_writes(tmp_path_factory, rows, delimiter, ending):
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=ending).writerows([["Title"], "xy", *rows])
    table = read_table(write(tmp_path_factory.getbasetemp() / "table.csv", text.getvalue()), ["x", "y"].__eq__)
    assert table.rows == tuple(enumerate(rows, 3))
