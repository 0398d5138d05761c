import functools
import json

import numpy as np
import pytest
import torch

from edgeplant import EdgeplantError, workflows
from edgeplant.data.unlabelled import read_target
from edgeplant.pipeline.adapter import unasked
from edgeplant.store.recipe import Recipe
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


def test_dino_teaches_a_network_that_fails_on_the_target(run, dusk, tmp_path, cli):
    if reason := dino.why_unavailable():
        pytest.skip(reason)
    command = "adapt", run.folder, "--target", dusk, "--out", tmp_path / "out", "--external-test", dusk
    shown = json.loads(cli(*command, "--method", "bn+DINOv2", "--epochs", 2, "--json").stdout)
    assert shown["provenance"]["adaptation"]["method"] == "bn+dino"
    before, after = (workflows.evaluate(each, dusk).score.metrics for each in (run.folder, tmp_path / "out"))
    assert after["accuracy"] > before["accuracy"] + 0.2
    assert unasked(["bn", "dino"], Recipe()) == ["bn", "dino"]
    with pytest.MonkeyPatch.context() as patch:  # so a sweep pays for the features once
        patch.delattr(dino, "_computed")
        assert dino.features_of(read_target(dusk), torch.device("cpu")).shape == (64, 768)


def test_without_its_weights_dino_leaves_the_default_and_is_refused_by_name(run, dusk, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(dino, "MODEL", "vit_small_patch14_dinov2.no_such_weights")
    monkeypatch.setattr(dino, "_network", functools.cache(dino._network.__wrapped__))
    assert unasked(["bn", "dino"], Recipe(), warn=True) == ["bn"] and "without the method dino" in caplog.text
    with pytest.raises(EdgeplantError, match="leave dino out"):
        workflows.adapt(run.folder, dusk, tmp_path / "out", {"adapt.method": "dino"})
    assert not (tmp_path / "out").exists()
