import json

import numpy as np
import pytest
import torch

from edgeplant import EdgeplantError, workflows
from edgeplant.data.unlabelled import read_target
from edgeplant.tasks.classify import pseudo_labels
from edgeplant.training import dino


def clusters(rng, means, counts, shift=0.0):
    class_id = np.repeat(np.arange(len(counts)), counts)
    return means[class_id] + shift + rng.normal(size=(len(class_id), means.shape[1])), class_id


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("counts", "pull"), [([30, 30, 0, 30, 30], 1.5), ([60, 60, 0, 0, 0], 0.3), ([0, 90], 0.3)])
def test_guesses_see_through_a_shift_and_do_not_invent_absent_classes(seed, counts, pull, monkeypatch):
    """The whole target is pulled towards the last class. No source photo shows the third."""
    monkeypatch.setattr(pseudo_labels, "_COMPARED", 50)
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(5, 40))
    target, truth = clusters(rng, means, counts, pull * means[4])
    order = rng.permutation(len(truth))
    guesses = pseudo_labels.guess_classes(*clusters(rng, means, [60, 10, 0, 10, 10]), 5, target[order])
    assert (guesses.argmax(axis=1) == truth[order]).mean() > 0.95
    assert guesses.sum(axis=1) == pytest.approx(1, abs=1e-5) and not guesses[:, 2].any()


@pytest.fixture(scope="module")
def encoder():
    encoder = dino.DinoEncoder()
    try:
        encoder.load()
    except dino.DinoUnavailableError as error:
        pytest.skip(str(error))
    return encoder


@pytest.mark.slow
def test_dino_teaches_a_network_that_fails_on_the_target(encoder, run, dusk, tmp_path, cli):
    command = "adapt", run.folder, "--target", dusk, "--out", tmp_path / "out", "--external-test", dusk
    shown = json.loads(cli(*command, "--method", "bn+DINOv2", "--epochs", 2, "--json").stdout)
    assert shown["provenance"]["adaptation"]["method"] == "bn+dino"
    before, after = (workflows.evaluate(each, dusk).score.metrics for each in (run.folder, tmp_path / "out"))
    assert after["accuracy"] > before["accuracy"] + 0.2


def test_an_encoder_computes_the_same_photos_features_once(encoder, dusk):
    photos = read_target(dusk)[:3]
    features = encoder.features_of(photos, torch.device("cpu"))
    assert features.shape == (3, 768)
    assert encoder.features_of(photos, torch.device("cpu")) is features


def test_an_encoder_asks_for_missing_weights_once_and_a_new_one_asks_again(monkeypatch):
    attempts = []

    def offline(*_, **__):
        attempts.append(1)
        raise ConnectionError

    monkeypatch.setattr(dino.timm, "create_model", offline)
    first = dino.DinoEncoder()
    for each in (first, first, dino.DinoEncoder()):
        with pytest.raises(dino.DinoUnavailableError, match="ConnectionError"):
            each.load()
    assert len(attempts) == 2


def test_without_its_weights_dino_is_refused_by_name(run, dusk, tmp_path, monkeypatch):
    monkeypatch.setattr(dino, "MODEL", "vit_small_patch14_dinov2.no_such_weights")
    with pytest.raises(EdgeplantError, match="leave dino out"):
        workflows.adapt(run.folder, dusk, tmp_path / "out", {"adapt.method": "dino"})
    assert not (tmp_path / "out").exists()
