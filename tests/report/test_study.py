"""A study's report as a reader meets it in Chromium, at a laptop's width and at a phone's."""

import base64
import re
import shlex
import shutil

import cv2
import numpy as np
import pytest
from matplotlib.text import Text

from edgeplant.report import trial_plots
from edgeplant.store.study import read_study
from edgeplant.tuning.reporting import report_on
from tests.support.chromium import chromium
from tests.support.released import for_each
from tests.support.studies import LONG_CLASSES, reported_study

LAPTOP, PHONE = (1280, 900), (390, 844)
STUDIES = {
    "classify": {"classes": LONG_CLASSES, "trials": 150, "engine": "openvino"},
    "detect": {
        "task": "detect",
        "classes": LONG_CLASSES,
        "trials": 20,
        "devices": ("raspberry-pi-5-in-the-north-greenhouse-by-the-irrigation-pump", "jetson"),
        "can_deploy": True,
        "settings": {
            "search.device": "ssh://pi@robot",
            "search.limits.max_latency_ms": 4,
            "search.objectives": ["latency", "size", "energy", "memory", "parameters"],
        },
    },
    "segment": {
        "task": "segment",
        "classes": LONG_CLASSES[:4],
        "machine": {"browser": "Safari 18 on iPhone"},
        "settings": {"search.device": "browser", "search.algorithm": "qd"},
    },
    "no winner": {"trials": 3, "settings": {"search.limits.max_size_mb": 0.001}},
}
# The text of each element that sticks out of the window, or holds more than it shows. A picture may scroll on a phone.
CUT_OFF = """[...document.body.querySelectorAll("*")]
    .filter((each) => !(innerWidth < 800 && each.closest(".scroll")) && each.checkVisibility())
    .filter((each) => each.getBoundingClientRect().right > document.documentElement.clientWidth
        || (each.clientWidth > 0 && each.scrollWidth > each.clientWidth + 1))
    .map((each) => each.outerHTML.slice(0, 80))"""
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll("p, td, li, dd, pre, figcaption")]
    .map((each) => parseFloat(getComputedStyle(each).fontSize)))"""
SMALLEST_SCALE = "Math.min(...[...document.images].map((each) => each.width / each.naturalWidth))"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture(scope="module")
def plots():
    """The figures of score against cost, by the name of their study."""
    return {}


@pytest.fixture(scope="module")
def studies(plots, tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies")
    png_of = trial_plots.png_of
    made = {}
    with pytest.MonkeyPatch.context() as patch:
        for name, arguments in STUDIES.items():
            figures = plots[name] = []
            patch.setattr(trial_plots, "png_of", lambda figure, kept=figures: kept.append(figure) or png_of(figure))
            made[name] = reported_study(folder / name, **arguments)
    return made


def text_of(page, study):
    """The page's text above its glossary."""
    page.open(study.folder / "report.html", LAPTOP)
    return page.value_of("document.body.innerText").partition("Words on this page")[0]


def commands_on(page, folder):
    page.open(folder / "report.html", LAPTOP)
    return page.value_of("[...document.querySelectorAll('.uses pre')].map((each) => each.innerText)")


def assert_is_readable(page, folder):
    for size_wh in (LAPTOP, PHONE):
        page.open(folder / "report.html", size_wh, touch=size_wh is PHONE)
        assert page.value_of("document.documentElement.scrollWidth") <= size_wh[0]
        assert page.value_of(CUT_OFF) == []
        assert page.value_of(SMALLEST_TEXT) >= 13
        assert page.value_of(SMALLEST_SCALE) >= 0.47  # at which 9-point text is 9 px


@pytest.mark.parametrize("name", STUDIES)
def test_nothing_is_cut_off_or_too_small_on_a_laptop_or_a_phone(name, studies, page):
    assert_is_readable(page, studies[name].folder)


def test_on_a_phone_the_plots_are_whole_and_each_number_has_its_heading(studies, page):
    page.open(studies["detect"].folder / "report.html", PHONE, touch=True)
    rights = "[...document.querySelectorAll('#plots img')].map((each) => each.getBoundingClientRect().right)"
    assert len(page.value_of(rights)) == 5 and max(page.value_of(rights)) <= PHONE[0]
    heading = "getComputedStyle(document.querySelector('#trials td:nth-child(3)'), '::before').content"
    assert page.value_of(heading) == '"Val % "'


@pytest.mark.parametrize("name", STUDIES)
def test_no_text_or_line_reaches_the_edge_of_a_picture(name, studies):
    pictures = re.findall(r'base64,([^"]+)', (studies[name].folder / "report.html").read_text())
    assert len(pictures) >= 2
    for encoded in pictures:
        grey = cv2.imdecode(np.frombuffer(base64.b64decode(encoded), np.uint8), cv2.IMREAD_GRAYSCALE)
        assert grey[[0, -1]].min() == grey[:, [0, -1]].min() == 255


def test_the_commands_come_straight_after_the_three_models(studies, page):
    assert commands_on(page, studies["segment"].folder) == [
        "edgeplant predict segment/best PHOTOS --csv answers.csv",
        "edgeplant field run segment/best --source 0 --out field-log --serve",
        "edgeplant deploy segment/best --device ssh://USER@HOST",
        "edgeplant app segment/best --out app",
    ]
    models = page.value_of("[...document.querySelectorAll('.roles section')].map((each) => each.offsetTop)")
    assert len(models) == 3 and len(set(models)) == 1
    assert page.value_of("document.querySelector('h2').innerText") == "Use the winner"
    assert page.box("h2")["top"] > page.box(".roles")["bottom"]


def test_each_device_has_its_own_commands_and_no_winner_has_none(studies, page):
    deploy = commands_on(page, studies["detect"].on("jetson").folder)[2]
    assert deploy == "edgeplant deploy detect/devices/jetson/best --device ssh://pi@robot"
    assert commands_on(page, studies["no winner"].folder) == []


@pytest.mark.parametrize("name", STUDIES)
def test_the_page_has_plain_words_and_no_path_of_this_machine(name, studies, page):
    text = text_of(page, studies[name])
    assert re.findall(r"(?<!--)\b(?:front(?!/)|dominated|stages?|gate|pareto|frozen|distilled)\b", text) == []
    assert "cut after layer group" in text
    assert str(studies[name].folder.parent) not in (studies[name].folder / "report.html").read_text()
    assert page.value_of("document.querySelector('#classes b')") is None  # a class's name stays text


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def test_a_failed_export_is_not_called_outside_a_limit_where_none_was_set(studies, plots, page):
    assert legend_of(plots["classify"][0])[:3] == [
        "failed the export check",
        "beaten by another trial",
        "a best trade-off",
    ]
    assert "limit" not in text_of(page, studies["classify"]) + " ".join(legend_of(plots["classify"][0]))
    assert {"outside a limit that you set", "your limit"} < set(legend_of(plots["detect"][0]))


@pytest.mark.parametrize(("name", "least"), [("classify", 30), ("segment", 11)])
def test_trial_numbers_cover_neither_each_other_nor_a_point(name, least, studies, plots):
    for figure in plots[name][:2]:
        figure.draw_without_rendering()
        (axes,) = figure.axes
        boxes = [Text.get_window_extent(label) for label in axes.texts]  # without their lines
        assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)
        points = axes.transData.transform(np.concatenate([dots.get_offsets() for dots in axes.collections]))
        assert not any(box.count_contains(points) for box in boxes)
        numbers = {int(number) for label in axes.texts for number in re.findall(r"\d+", label.get_text())}
        assert len(numbers) >= least
        assert numbers >= {role.model.trial for role in studies[name].roles()}


@for_each("folder", "study")
def test_a_released_study_is_readable_and_its_command_runs(folder, page, cli, tmp_path, monkeypatch):
    copy = shutil.copytree(folder, tmp_path / "-Ana's  $study", ignore=shutil.ignore_patterns("work"))
    study = read_study(copy)
    report_on(study, study, can_deploy=False)
    assert_is_readable(page, copy)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(folder.parent / "photos", "PHOTOS")
    cli(*shlex.split(commands_on(page, copy)[0])[1:])
    assert len((tmp_path / "answers.csv").read_text().splitlines()) > 1
