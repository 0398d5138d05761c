"""A released field log gives its report, and a later run appends to it."""

import csv
import shutil

from edgeplant import field
from tests.support.released import for_each
from tests.support.scenes import rows


def findings_in_report(log):
    field.write_report(log)
    assert (log / "report.html").is_file()
    with next(log.glob("*.csv")).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@for_each("folder", "field-log")
def test_a_log_reports_every_finding_with_its_snapshot(folder, tmp_path):
    log = shutil.copytree(folder, tmp_path / "log")
    stored = rows(log, "observations")
    reported = findings_in_report(log)
    assert len(stored) > 0
    assert {row["id"]: row["label"] for row in reported} == {row["id"]: row["label"] for row in stored}
    assert all((log / row["snapshot"]).is_file() for row in reported)


@for_each("folder", "field-log")
def test_a_run_appends_to_a_log(folder, cli, tmp_path):
    log = shutil.copytree(folder, tmp_path / "log")
    frames = rows(log, "frames")
    findings = rows(log, "observations")

    cli("field", "run", folder.parent / "study" / "best", "--source", folder.parent / "photos", "--out", log)

    assert rows(log, "frames")[: len(frames)] == frames
    assert len(rows(log, "frames")) == len(frames) + len(list((folder.parent / "photos").iterdir()))
    assert rows(log, "observations")[: len(findings)] == findings
    assert len(findings_in_report(log)) == len(rows(log, "observations")) > len(findings)
