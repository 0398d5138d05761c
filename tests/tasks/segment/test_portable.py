import json

import pytest

import edgeplant
from edgeplant import EdgeplantError, workflows

pytestmark = pytest.mark.long


def test_a_segmenters_portable_model_gives_the_bundles_pixels(trained, tmp_path):
    manifest = workflows.export(trained("segment").folder, tmp_path, portable=True)
    assert manifest.provenance["portable"]["similarity"] > 0.99
    expected = json.loads((tmp_path / "reference.json").read_text())
    assert expected["portable"]["severity"] == pytest.approx(expected["result"]["severity"], abs=1e-3)


def test_a_vote_has_a_reference_photo_and_no_portable_model(trained, exported, tmp_path):
    with pytest.raises(EdgeplantError, match="--portable is not for a vote"):
        workflows.export(trained("lesion-vote").folder, tmp_path / "bundle", portable=True)
    folder = exported("lesion-vote")
    expected = json.loads((folder / "reference.json").read_text())["result"]
    assert edgeplant.load(folder).predict(folder / "reference.jpg").votes == expected["votes"]
