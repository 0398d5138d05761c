"""What each picture says. The figures are caught on their way to PNG, and are drawn too."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from matplotlib.figure import Figure

from edgeplant.data.dataset import Sample
from edgeplant.report.confidence import Mistake, mistakes_picture, reliability_plots
from edgeplant.report.plots import score_picture, training_curves
from edgeplant.report.sustained import sustained_plot
from edgeplant.report.sweep import sweep_plot
from edgeplant.runtime.results import UNCLASSIFIABLE, Result
from edgeplant.store.run import Epoch
from edgeplant.store.score import Reliability
from edgeplant.store.sweep import Candidate, Sweep
from tests.support.scores import make_profile, make_score


@pytest.fixture
def figure_of(monkeypatch):
    """Call a function that returns a PNG, and return the figure that it drew."""
    saved = []
    savefig = Figure.savefig

    def noting(figure, *arguments, **options):
        saved.append(figure)
        savefig(figure, *arguments, **options)

    def call(draw, *arguments):
        assert draw(*arguments).startswith(b"\x89PNG")
        return saved[-1]

    monkeypatch.setattr(Figure, "savefig", noting)
    return call


def texts(artists):
    return [artist.get_text() for artist in artists]


def with_rows(score, **changes):
    return replace(score, per_class=tuple(replace(row, **changes) for row in score.per_class))


def test_a_confusion_matrix_has_counts_and_a_votes_has_a_column_more(figure_of):
    (axes,) = figure_of(score_picture, make_score(), "Test").axes
    assert texts(axes.texts) == ["3", "1", "1", "3"]
    assert texts(axes.get_xticklabels()) == ["rust", "$^$ spot"]
    vote = with_rows(make_score(confusion=[[3, 0, 1], [1, 3, 0]]), unclassifiable=1)
    (axes,) = figure_of(score_picture, vote, "Test").axes
    assert texts(axes.get_xticklabels())[-1] == UNCLASSIFIABLE


def test_pixels_are_shown_as_shares(figure_of):
    (axes,) = figure_of(score_picture, make_score(severity_over="leaf"), "Test").axes
    assert texts(axes.texts) == ["75.0%", "25.0%", "25.0%", "75.0%"]
    assert axes.get_title() == "Test:\nshares of each class's pixels"


def test_several_labels_get_four_outcomes_for_each_class(figure_of):
    (axes,) = figure_of(score_picture, make_score(confusion=None, images=14), "Test").axes
    assert texts(axes.texts)[:4] == ["3", "1", "1", "9"]
    assert axes.images[0].get_array()[0].tolist() == [0.75, 0.25, 0.1, 0.9]


def test_boxes_get_a_curve_for_each_class_and_their_mean(figure_of):
    score = make_score(confidence=0.25, metrics={"map50": 0.5, "recall": 0.6, "precision": 0.7})
    figure = figure_of(score_picture, with_rows(score, objects=4, precision_curve=[0.5] * 101), "Test")
    legend = ["rust: 50.0", "$^$ spot: 50.0", "mean of 2 classes: 50.0", "all objects, at confidence 0.25"]
    assert texts(figure.legends[0].texts) == legend


def test_training_curves_mark_adaptation_and_one_external_metric(figure_of):
    first = Epoch(1, train_loss=1.0, val_loss=1.1, val_metrics={"accuracy": 0.5}, lr=0.1, seconds=1.0)
    second = replace(first, epoch=2, external_metrics={"accuracy": 0.4, "macro_f1": 0.3})
    _, scores = figure_of(training_curves, [first, second], 2, "loss", 1).axes
    assert texts(scores.get_legend().texts) == ["accuracy", "external test accuracy", "adapting", "epoch kept"]


def test_reliability_shows_where_the_bundle_abstains(figure_of):
    reliability = Reliability(0.05, [(8, 0.8, 0.75)], [(0.5, 0.0), (1.0, 0.25)], 0.1, 0.5, 0.125, (0.0, 0.4))
    diagram, curve = figure_of(reliability_plots, reliability, "Test").axes
    assert diagram.get_title() == "Calibration error 5.0 points"
    assert curve.collections[0].get_offsets().tolist() == [[50.0, 12.5]]


def test_a_mistake_is_captioned_with_the_answer_the_truth_and_the_end_of_its_name(figure_of, tmp_path):
    cv2.imwrite(str(tmp_path / "leaf.png"), np.zeros((32, 32, 3), np.uint8))
    sample = Sample(tmp_path / "leaf.png", "x" * 50 + "/leaf.png", (32, 32), "0" * 16)
    answer = Result(("rust",), np.array([0.9]), ("rust",), unsure=True)
    first = figure_of(mistakes_picture, [Mistake(sample, answer, "rust", 0.9)]).axes[0]
    assert first.get_title().splitlines() == ["said 90% rust (unsure)", "labelled nothing", f"…{'x' * 22}/leaf.png"]


def test_long_captions_name_their_classes_whole_and_touch_neither_a_neighbour_nor_a_photo(figure_of, tmp_path):
    cv2.imwrite(str(tmp_path / "leaf.png"), np.zeros((32, 32, 3), np.uint8))
    said, labelled = "Tomato___Spider_mites_Two_spotted_spider_mite", "TOMATO YELLOW LEAF CURL VIRUS, ADVANCED MOTTLING"
    name = "WWW_DOWNLOAD_2024_06_30_0123456789_GREENHOUSE.JPG"
    sample = replace(Sample(tmp_path / "leaf.png", name, (32, 32), "0" * 16), labels=(labelled,))
    mistake = Mistake(sample, Result((said,), np.array([0.9]), (said,)), said, 0.9)
    figure = figure_of(mistakes_picture, [mistake] * 8)
    assert said in figure.axes[0].get_title().replace("\n", "")
    assert labelled in figure.axes[0].get_title().replace("\n", " ")
    figure.draw_without_rendering()
    boxes = [artist.get_window_extent() for axes in figure.axes for artist in (axes.title, axes.images[0])]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 16


@pytest.mark.parametrize(("degrees", "axes_count"), [(None, 1), (60.0, 3)])
def test_a_paced_profile_shows_heat_only_with_a_sensor(figure_of, degrees, axes_count):
    timeline = [{"seconds": n, "latency_ms": 2.0, "temperature_c": degrees, "throttling": n == 1} for n in range(3)]
    figure = figure_of(sustained_plot, make_profile(timeline=timeline))
    assert len(figure.axes) == axes_count
    assert ("no temperature sensor" in figure.get_suptitle()) == (degrees is None)
    assert "throttled" in texts(figure.legends[0].texts)


def test_a_sweep_puts_the_chosen_candidate_on_top(figure_of, tmp_path):
    chosen = Candidate(1, "pseudo", 0.8, 3, None, None, make_score(), make_score(0.75), None)
    other = Candidate(2, "bn", None, None, None, "it collapsed", make_score(), make_score(0.5), None)
    agreement, target_val, _ = figure_of(sweep_plot, Sweep(tmp_path, (chosen, other), 20, {})).axes
    assert texts(agreement.get_yticklabels()) == ["bn (stopped)", "pseudo, threshold 0.8, epochs 3"]
    assert [bar.get_width() for bar in target_val.patches] == [50.0, 75.0]
