import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from edgeplant.tasks.classify.train_spec import make_loss
from edgeplant.training import logistic


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=400)
    features = rng.normal(size=(3, 20))[labels] * 0.4 + rng.normal(size=(400, 20))
    return torch.tensor(5 + features * rng.uniform(1, 3, 20)).float(), labels, np.eye(3, dtype=bool)[labels]


def test_the_fit_is_scikit_learns(problem):
    features, labels, truth = problem
    loss = make_loss(truth, multi_label=False, weighted=True)
    head = logistic.fit_logistic(features, torch.tensor(truth).float(), loss, val_loss=None)
    spread = features.std(dim=0)
    standardised = ((features - features.mean(dim=0)) / (spread + 0.1 * spread.mean())).numpy()
    peer = LogisticRegression(C=logistic.DEFAULT_INVERSE_PENALTY, class_weight="balanced").fit(standardised, labels)
    assert head(features).softmax(dim=1).numpy() == pytest.approx(peer.predict_proba(standardised), abs=2e-3)


def test_val_chooses_the_penalty_and_the_path_ends_when_it_gets_worse(problem):
    features, _, truth = problem
    seen = []

    def val_loss(head):
        seen.append(head)
        return [3, 2, 1, 2][len(seen) - 1]

    head = logistic.fit_logistic(features, torch.tensor(truth).float(), make_loss(truth, False, False), val_loss)
    assert len(seen) == 4 and head is seen[2]
