import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from edgeplant.metrics.classification import best_thresholds, score_labels
from edgeplant.metrics.intervals import paired_difference, wilson
from edgeplant.runtime.decode import Postprocess

CLASSES = ("a", "b", "c", "d")


def single_label(truth, logits):
    results = [Postprocess("softmax")([[row[None]]], CLASSES, None) for row in logits]
    return score_labels(results, [(CLASSES[index],) for index in truth], multi_label=False)


@pytest.mark.parametrize("seed", range(3))
def test_single_label_scores_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth = rng.choice(3, 200, p=[0.7, 0.2, 0.1])  # no photo has the last class
    logits = rng.normal(size=(200, 4)) + 1.5 * np.eye(4)[truth]
    said, score = logits.argmax(1), single_label(truth, logits)
    precision, recall, f1, support = metrics.precision_recall_fscore_support(truth, said, labels=[0, 1, 2])
    assert score.metrics == pytest.approx({"accuracy": metrics.accuracy_score(truth, said), "macro_f1": f1.mean()})
    ours = [[row.precision, row.recall, row.f1, row.images] for row in score.per_class[:3]]
    np.testing.assert_allclose(ours, np.transpose([precision, recall, f1, support]))
    assert score.per_class[3].recall is None
    assert score.confusion == metrics.confusion_matrix(truth, said).tolist()
    probabilities = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    assert score.loss == pytest.approx(metrics.log_loss(truth, probabilities, labels=range(4)))


def test_the_f1_interval_matches_scipys_bootstrap():
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=300)
    logits = rng.normal(size=(300, 4)) + 2 * np.eye(4)[truth]
    expected = stats.bootstrap(
        (truth, logits.argmax(1)),
        lambda true, said: metrics.f1_score(true, said, average="macro"),
        paired=True,
        n_resamples=500,
        method="percentile",
        rng=rng,
    ).confidence_interval
    assert single_label(truth, logits).intervals["macro_f1"] == pytest.approx(tuple(expected), abs=0.012)


def test_multi_label_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.random((200, 4)) < 0.3
    logits = rng.normal(size=(200, 4)) + 3 * truth - 1.5
    results = [Postprocess("sigmoid", (0.5,) * 4)([[row[None]]], CLASSES, None) for row in logits]
    score = score_labels(results, [np.array(CLASSES)[row].tolist() for row in truth], multi_label=True)
    assert score.main_metric == "macro_f1"
    assert score.metrics == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, logits > 0),
            "macro_f1": metrics.f1_score(truth, logits > 0, average="macro"),
            "micro_f1": metrics.f1_score(truth, logits > 0, average="micro"),
            "map": metrics.average_precision_score(truth, logits),
        }
    )


@given(st.integers(0, 1000))
def test_no_threshold_has_a_better_f1(seed):
    rng = np.random.default_rng(seed)
    truth = np.arange(20) < rng.integers(1, 20)
    scores = (0.3 * truth + 0.65 * rng.random(20)).round(1) + 0.01
    (threshold,) = best_thresholds(scores[:, None], truth[:, None], [0.5])

    def f1(cut):
        return 2 * (truth & (scores >= cut)).sum() / (truth.sum() + (scores >= cut).sum())

    assert f1(threshold) == pytest.approx(max(map(f1, scores)))


@given(st.integers(0, 500), st.integers(0, 500))
def test_wilson_matches_scipy(right, wrong):
    if total := right + wrong:
        expected = stats.binomtest(right, total).proportion_ci(method="wilson")
        assert wilson(right, total) == pytest.approx(tuple(expected), abs=1e-6)


def test_the_paired_interval_covers_the_truth_95_times_in_100():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(2000):
        cells = rng.choice(4, 250, p=[0.90, 0.05, 0.02, 0.03])  # both right, only first, only second, neither
        _, (low, high) = paired_difference(cells < 2, cells % 2 == 0)
        covered += low <= 0.03 <= high
    assert 0.935 < covered / 2000 < 0.97
