"""The published figures are those of the results file, and the benchmarks' own arithmetic is right."""

import json

import numpy as np
import pytest

from benchmarks import pages
from benchmarks.__main__ import PARTS
from benchmarks.colour_rule import ColourRule


def test_the_readme_and_the_benchmarks_page_are_written_from_the_results():
    for page, text in pages.texts().items():
        assert page.read_text(encoding="utf-8") == text, "run: python -m benchmarks.pages"


def test_the_results_have_every_part():
    assert json.loads(pages.RESULTS.read_text(encoding="utf-8")).keys() == {"run", *PARTS}


def test_another_result_changes_both_pages():
    results = json.loads(pages.RESULTS.read_text(encoding="utf-8"))
    results["classifiers"]["field-leaves"]["winners"]["default"]["accuracy"] = {"value": 0.012, "interval": [0, 0.034]}
    assert "**1% right**" in pages.render("readme.md.j2", results)
    assert "**1.2 (0.0 to 3.4)**" in pages.render("benchmarks.md.j2", results)


@pytest.mark.parametrize(
    ("value", "bounds", "text"),
    [
        (0.008, (-0.027, 0.043), "+0.8 (-2.7 to 4.3)"),
        (-0.014, (-0.052, 0.024), "-1.4 (-5.2 to 2.4)"),
        (-0.0001, (-0.01, 0.0), "0.0 (-1.0 to 0.0)"),
    ],
)
def test_a_difference_has_its_sign(value, bounds, text):
    assert pages.difference({"value": value, "interval": bounds}) == text


def test_the_colour_rule_gives_a_colour_its_commonest_class():
    green, brown = (np.full((8, 8, 3), bgr, np.uint8) for bgr in ((30, 160, 40), (20, 70, 140)))
    leaf, lesion = (np.full((8, 8), index, np.uint8) for index in (1, 2))
    rule = ColourRule([(green, leaf), (brown, lesion), (brown, lesion), (brown, leaf)], classes=3)
    assert np.array_equal(rule.segment(np.hstack([green, brown])), np.hstack([leaf, lesion]))
