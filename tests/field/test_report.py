"""The report, as an agronomist uses it."""

import csv
import json
import re
import shutil
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeplant import EdgeplantError, field
from edgeplant.field import snapshots
from edgeplant.field.report.colours import disease_colours
from edgeplant.field.report.gaps import Gap, _Cover
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.results import Boxes, Result
from edgeplant.runtime.segments import ClassMap, Segments, Severity
from tests.support.geotags import NOON, gpx, photo_with
from tests.support.scenes import held, until, write_video
from tests.support.scripted import CLASSES, Scripted, by_tint, tinted

METRE = 1 / 111_195  # of latitude, in degrees; at 60 degrees north, one of longitude is twice as many
ODD_NAME = "</script><b>&{{script}}\x01.jpg"


def photo(label, number, east_m, north_m, name=None):
    place = field.Position(60 + north_m * METRE, 10 + 2 * east_m * METRE)
    return field.Frame(tinted(label, number, (640, 480)), NOON + 10 * number, place, photo=name or f"{number}.jpg")


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Four stops 10 m apart with 0, 1, 2 and 4 of 4 leaves rusty, and a field 30 km away with one mildewed leaf."""
    folder = tmp_path_factory.mktemp("survey")
    photos = [
        photo("rust" if leaf < sick else "healthy", 4 * stop + leaf, east_m=10 * stop, north_m=1.4 * leaf)
        for stop, sick in enumerate([0, 1, 2, 4])
        for leaf in range(4)
    ]
    field.run(by_tint(folder / "bundle"), [*photos, photo("mildew", 16, 0, 30_000, ODD_NAME)], folder / "monday")
    field.write_report(folder / "monday", cell_m=10)
    return folder / "monday"


def test_the_grid_has_a_square_with_its_incidence_for_each_stop(log):
    *squares, far = json.loads((log / "grid.geojson").read_text())["features"]
    assert [square["properties"]["incidence_rust"] for square in squares] == [0, 0.25, 0.5, 1]
    assert (far["properties"]["field"], far["properties"]["incidence"]) == (2, 1)
    for stop, square in enumerate(squares):
        (ring,) = square["geometry"]["coordinates"]
        east, north = ((np.array(ring) - (10, 60)) / (2 * METRE, METRE)).T
        assert east - 10 * stop == pytest.approx([-5, 5, 5, -5, -5], abs=0.01)
        assert north == pytest.approx([-5, -5, 5, 5, -5], abs=0.01)


def test_each_finding_is_a_waypoint(log):
    *rusty, last = ElementTree.parse(log / "findings.gpx").findall("{http://www.topografix.com/GPX/1/1}wpt")
    assert [point.findtext("{*}name") for point in rusty] == [f"{number} rust" for number in range(1, 8)]
    assert (float(rusty[0].get("lat")), float(rusty[0].get("lon"))) == pytest.approx((60, 10 + 20 * METRE), abs=1e-8)
    assert "</script><b>&" in last.findtext("{*}desc")


def on_screen(page, east_m, north_m):
    point = f"new DOMPoint({east_m}, {-north_m}).matrixTransform(document.querySelector('.map svg').getScreenCTM())"
    return page(f"[{point}.x, {point}.y]")


def test_on_a_phone_the_conclusion_comes_first_and_the_map_leads_to_a_sick_plant(log, page, tmp_path):
    page.open((log / "report.html").as_uri())
    page.screenshot(tmp_path / "report.png", whole=True)
    assert page.text().startswith("Field survey, 4 May 2026\n\nRust was found in 7 of 17 observations (41%).")
    assert f"Look first around 60.000000, {10 + 60 * METRE:.6f}, which has 4 findings" in page.text(".conclusion")
    assert page.fits_its_width() and page("document.querySelectorAll('.map').length") == 2
    assert "30.0 km from the first" in page.text()

    page("document.querySelector('.map').scrollIntoView()")
    label = page("document.querySelector('.start').getBoundingClientRect().toJSON()")
    assert label["x"] + label["width"] / 2 == pytest.approx(on_screen(page, 0, 0)[0], abs=2)
    x, y = on_screen(page, 20, 1.4)
    for _ in range(6):
        page.mouse("Wheel", x, y, deltaX=0, deltaY=-100)
    until(lambda: page.text(".scale") == "2 m")
    assert on_screen(page, 20, 1.4) == pytest.approx([x, y], abs=5)
    page.mouse("Pressed", x, y, button="left", clickCount=1)
    page.mouse("Moved", x - 40, y, button="left")
    page.mouse("Released", x - 40, y, button="left", clickCount=1)
    assert on_screen(page, 20, 1.4) == pytest.approx([x - 40, y], abs=5) and not page.text("dialog[open]")
    page.click_at(*on_screen(page, 20, 1.4))
    until(lambda: page("document.querySelector('dialog[open] img').naturalWidth") == 640)
    page.screenshot(tmp_path / "card.png")
    card = page.text("dialog")
    assert card.startswith("rust") and "9.jpg" in card and f"{60 + 1.4 * METRE:.6f}, {10 + 40 * METRE:.6f}" in card
    page.click("#close")
    page.click("[data-zoom='0']")
    assert page.text(".scale") == "10 m" and page.errors == []


def test_a_picture_enlarges_also_when_the_page_is_sent_alone(log, page, tmp_path):
    shutil.copyfile(log / "report.html", tmp_path / "alone.html")
    page.open((tmp_path / "alone.html").as_uri())
    page.click("figure:nth-child(2) button")
    widths = "[...document.querySelectorAll('figure:nth-child(2) img, dialog img')].map(each => each.clientWidth)"
    small, large = page(widths)
    assert large > 1.8 * small and ODD_NAME[:-5] in page.text("dialog") and page.errors == []


def test_a_dot_links_to_its_source_photo_from_a_report_that_is_elsewhere(model, page, tmp_path):
    (tmp_path / "my photos").mkdir()
    source = photo_with(tmp_path / "my photos" / "#1.jpg", tinted("rust", 0))
    field.run(model, source.parent, tmp_path / "log")
    for _ in range(2):
        field.write_report(tmp_path / "log", tmp_path / "reports" / "monday")
    page.open((tmp_path / "reports" / "monday" / "report.html").as_uri())
    page.click(".map svg")
    assert page("document.querySelector('dialog a[target]').href") == source.as_uri()
    with pytest.raises(EdgeplantError, match="not empty"):
        field.write_report(tmp_path / "log", source.parent)


def test_a_disease_keeps_its_colour_whatever_else_is_found(log, model, tmp_path):
    field.run(model, [photo("mildew", 0, 0, 0)], tmp_path / "tuesday")
    field.write_report(tmp_path / "tuesday")
    pages = ((each / "report.html").read_text() for each in (log, tmp_path / "tuesday"))
    assert len({colour for text in pages for colour in re.findall(r'(#\w+)"></i>mildew', text)}) == 1
    assert len(set(disease_colours(f"disease {number}" for number in range(27)).values())) == 27


def test_a_picture_says_what_its_caption_says_and_a_revised_finding_has_none(tmp_path, monkeypatch):
    written = []
    draw = snapshots.draw
    monkeypatch.setattr(snapshots, "draw", lambda *given, **named: written.append(named) or draw(*given, **named))
    confidences = iter([0.9] * 3 + [0.36] * 57)

    def answer(_):
        sure = next(confidences)
        return Result(CLASSES, np.array([(1 - sure) / 2, sure, (1 - sure) / 2]), ("rust",))

    frames = map(field.Frame, held(tinted("rust", 0), 60), np.arange(60) / 30)
    field.run(Scripted(answer, Postprocess("softmax")).stored_in(tmp_path / "bundle"), frames, tmp_path / "log")
    field.write_report(tmp_path / "log")
    (row,) = csv.DictReader((tmp_path / "log" / "observations.csv").open())
    assert written == [{"confidences": False, "text": "rust"}]
    assert row["status"] == "unsure" and row["snapshot"].startswith("unsure/")


def test_a_track_that_misses_the_videos_times_is_named_with_both(model, tmp_path):
    video = write_video(tmp_path / "row.avi", held(tinted("rust", 0), 20), fps=10)
    (tmp_path / "walk.gpx").write_text(gpx([("00:00", 50, 8), ("00:04", 50.00004, 8)]))
    field.run(model, video, tmp_path / "log", gps=str(tmp_path / "walk.gpx"), start=NOON + 7200)
    summary = field.write_report(tmp_path / "log")
    (notice,) = summary["notices"]
    assert re.search("missed 20 of the 20 frames.*from 2026-05-04 12:00:00 .* they from 2026-05-04 14:00:00", notice)
    assert [gap["kind"] for gap in summary["gaps"]] == ["no position"]


def test_a_severity_of_the_frame_is_called_so_everywhere(cli, tmp_path):
    rule = Severity(lesions=(1,))
    segments = Segments(CLASSES, ClassMap.of(cv2.resize(np.uint8([[0, 0, 0, 1]]), (640, 480), interpolation=0)), rule)
    segmenter = Scripted(lambda _: Result.of_segments(segments, np.ones(3)), Postprocess("pixels", severity=rule))
    heard, log = [], tmp_path / "log"
    field.run(segmenter.stored_in(tmp_path / "bundle"), [photo("rust", 0, 0, 0)], log, heard.append)
    assert heard[0].to_dict()["severity_over"] == "frame"
    assert "25.0% of the frame" in cli("field", "report", log).stdout
    assert all("25.0% of the frame" in (log / name).read_text() for name in ("report.html", "findings.gpx"))
    assert next(csv.DictReader((log / "observations.csv").open()))["severity_over"] == "frame"
    assert '"severity_over": "frame"' in (log / "observations.geojson").read_text()


@pytest.mark.parametrize("threshold", [0.22, 0.22049, 0.7])
def test_a_detector_is_judged_at_its_own_threshold(threshold):
    boxes = Boxes(np.array([[10.0, 10, 50, 50]]), np.float32([threshold + 1e-6]), np.array([1]))
    detector = Scripted(lambda _: Result.of_boxes(boxes, CLASSES), Postprocess("yolo", confidence=threshold))
    for source in ([photo("rust", 0, 0, 0)], held(tinted("rust", 0), 9)):
        assert field.run(detector, source)["findings"] == {"rust": 1}


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 9)), max_size=6))
def test_what_remains_of_a_pause_is_just_what_no_other_gap_explains(others):
    gaps = [Gap("", start, start + seconds) for start, seconds in others]
    explained = {second for gap in gaps for second in range(gap.start, gap.end)}
    rest = [second for gap in _Cover(gaps).remainder(Gap("", 5, 25)) for second in range(gap.start, gap.end)]
    assert rest == sorted(set(range(5, 25)) - explained)


def test_a_missing_export_is_said_to_be_missing(cli, tmp_path):
    assert "leaves.zip does not exist" in cli("field", "report", tmp_path / "leaves.zip", code=1).output
