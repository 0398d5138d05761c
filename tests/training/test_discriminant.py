import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from edgeplant.training.discriminant import discriminant_heads


@pytest.fixture
def photos():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [120, 50, 30])
    features = 5 + rng.normal(size=(3, 6))[labels] + rng.normal(size=(200, 6)) @ rng.normal(size=(6, 6))
    return torch.from_numpy(features).float(), labels


def test_without_shrinkage_it_is_scikit_learns_discriminant(photos):
    features, labels = photos
    (head,) = discriminant_heads(features, torch.eye(3)[labels], balanced=False, shrinkages=[0])
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(features.double(), labels).predict_proba(features.double())
    np.testing.assert_allclose(head(features).softmax(dim=1), expected, atol=2e-3)


def test_balancing_takes_the_classes_counts_out_of_the_answer(photos):
    features, labels = photos
    plain, balanced = (next(discriminant_heads(features, torch.eye(3)[labels], each)) for each in (False, True))
    np.testing.assert_allclose((plain.bias - balanced.bias).exp(), [120, 50, 30], rtol=1e-3)


def test_a_class_with_no_photo_is_never_given_and_a_constant_feature_does_no_harm(photos):
    features, labels = photos
    features[:, 0] = 1
    for head in discriminant_heads(features, torch.eye(4)[labels], balanced=True):
        assert head(features).isfinite().all()
        assert set(head(features).argmax(dim=1).tolist()) == {0, 1, 2}
