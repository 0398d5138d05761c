import csv
import json
from dataclasses import replace

from edgeplant.report.comparison import Comparison, Entry, write_comparison
from edgeplant.report.tables import latex_table, markdown_table
from tests.support.scores import DEVICE, make_profile, make_score


def entry(name, exported, score):
    return Entry(name, "resnet18", (64, 32), 1_500_000, 250 * 10**9, exported, score, make_profile(), history=())


def test_markdown_escapes_each_cell_and_sets_numbers_right():
    table = markdown_table(["Name", "n"], [["a|b\n*c*", "1"]], "Of <all>", text_columns=1)
    assert table.splitlines() == ["| Name | n |", "|---|--:|", r"| a\|b \*c\* | 1 |", "", r"Of \<all\>"]


def test_latex_escapes_each_cell_and_sets_numbers_right():
    lines = latex_table(["Name", "n"], [["[a_b] \\", "5%"]], "R&D", text_columns=1).splitlines()
    assert {r"\caption{R\&D}", r"\begin{tabular}{lr}", r"{[}a\_b] \textbackslash{} & 5\% \\"} <= set(lines)


def test_a_comparison_keeps_the_metrics_that_all_share_and_marks_what_is_unexported(tmp_path):
    fewer = make_score(metrics={"accuracy": 0.5}, intervals={"accuracy": (0.25, 0.625)})
    comparison = Comparison("leaves", "test", (entry("bundle", True, make_score()), entry("run", False, fewer)))
    header, rows = comparison.table()
    assert dict(zip(header, rows[1], strict=True)) == {
        "Name": "run (unexported)",
        "Model": "resnet18",
        "Input": "64x32",
        "Engine": "openvino INT8",
        "Photos": "8",
        "accuracy (%)": "50.0 (25.0-62.5)",
        "Parameters (M)": "1.5",
        "GFLOPs": "250",
        "Size (MB)": "2.5",
        "Latency (ms)": "1.23",
    }
    assert "on Cortex-A76 with 4 threads. FLOPs" in comparison.caption()
    assert "unexported" in comparison.caption()
    assert "unexported" not in Comparison("leaves", "test", comparison.entries[:1]).caption()

    write_comparison(comparison, [], tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".csv", ".md", ".tex"}
    stored = json.loads((tmp_path / "comparison.json").read_text())
    assert stored["device"] == DEVICE
    assert (stored["models"][0]["accuracy_low"], stored["models"][0]["latency_ms_p50"]) == (0.5, 1.234)
    with (tmp_path / "comparison.csv").open(newline="") as file:
        assert next(csv.reader(file)) == list(stored["models"][0])


def test_a_bundle_that_failed_its_gate_is_marked():
    entries = [replace(entry("int8", True, make_score()), gate_passed=passed) for passed in (True, False)]
    _, rows = Comparison("leaves", "test", tuple(entries)).table()
    assert [row[0] for row in rows] == ["int8", "int8 (failed its gate)"]
