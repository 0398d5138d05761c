import pytest

from edgeplant.pipeline.data import read_for_training
from edgeplant.pipeline.factory import pipeline_for
from edgeplant.store.recipe import resolve_recipe
from edgeplant.training.dino import DinoEncoder, DinoUnavailableError
from edgeplant.training.hardware import choose_hardware


@pytest.fixture
def recipe(leaves, dusk, tiny):
    return resolve_recipe(leaves, tiny | {"train.epochs": 1, "train.gpu": "none", "adapt.target": dusk})


def test_a_second_adaptation_reuses_the_unadapted_weights_and_says_so(recipe, tmp_path):
    trainer = pipeline_for(*read_for_training(recipe), tmp_path).trainer
    hardware = choose_hardware(recipe.train)
    changes = [{"adapt.method": "bn"}, {"adapt.method": "bn", "adapt.balanced": False}, {"adapt.method": "none"}]
    results = [trainer.train(recipe.changed(each), tmp_path / str(i), hardware) for i, each in enumerate(changes)]
    assert [result.reused_weights for result in results] == [False, True, False]
    assert results[0].run.history == results[1].run.history  # to the second, so it was not trained again


@pytest.mark.parametrize(("name", "fixed"), [("resnet10t", False), ("test_vit", True)])
def test_the_cost_probe_tells_of_weights_that_are_tied_to_their_input_size(recipe, tmp_path, name, fixed):
    probe = pipeline_for(*read_for_training(recipe), tmp_path).probe
    cost = probe.epoch_cost(recipe.changed({"model.name": name}), choose_hardware(recipe.train))
    assert cost.seconds > 0 and cost.fixed_input_size == fixed


@pytest.mark.parametrize("prepared", [False, True])  # a search's worker trains without `prepare`
def test_going_without_dino_is_warned_of_once_and_noted_for_each_training(
    recipe, run, tmp_path, monkeypatch, caplog, prepared
):
    def offline(_):
        raise DinoUnavailableError("No weights.")

    monkeypatch.setattr(DinoEncoder, "load", offline)
    # With `train.init`, a pretrained model needs no download.
    recipe = recipe.changed({"model.pretrained": True, "train.init": run.folder, "adapt.epochs": 1})
    trainer = pipeline_for(*read_for_training(recipe), tmp_path).trainer
    if prepared:
        trainer.prepare(recipe)
    hardware = choose_hardware(recipe.train)
    first, again = (trainer.train(recipe, tmp_path / "default", hardware) for _ in range(2))
    named = trainer.train(recipe.changed({"adapt.method": "bn"}), tmp_path / "named", hardware)

    sentence = "No weights. Adapting without the method dino, which wins back the most."
    assert [record.levelname for record in caplog.records if record.getMessage() == sentence] == ["WARNING"]
    assert (first.notes, again.notes, named.notes) == ((sentence,), (sentence,), ())
    assert "dino" not in first.run.adaptation.method
