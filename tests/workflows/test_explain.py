import json

import cv2
import numpy as np

from edgeplant import workflows
from edgeplant.data.synthetic import draw_leaf
from edgeplant.pipeline.explain import _over_photo
from edgeplant.runtime.preprocess import Preprocess
from tests.support.pictures import save


def test_the_heat_lies_on_the_diseased_one_of_two_leaves(run, tmp_path):
    for seed in range(4):
        pair = [draw_leaf(label, np.random.default_rng(seed)) for label in ("rust", "healthy")]
        save(tmp_path / "pairs" / f"{seed}.png", np.hstack(pair[:: -1 if seed % 2 else 1]))
    heats = [each.heat for each in workflows.explain(run.folder, [tmp_path / "pairs"], tmp_path / "out", "RUST")]
    assert [heat[:, :16].sum() > heat[:, 16:].sum() for heat in heats] == [True, False, True, False]


def test_what_a_crop_leaves_out_has_no_heat():
    heat = _over_photo(np.ones((8, 8), np.float32), Preprocess((8, 8), "crop"), photo_wh=(48, 16))
    assert heat.sum(axis=0).tolist() == [0] * 16 + [16] * 16 + [0] * 16


def test_the_command_goes_on_past_a_damaged_photo(run, leaves, tmp_path, cli):
    (tmp_path / "bad.jpg").write_text("no photo")
    photos = [leaves / "test" / label / "synthetic-000.jpg" for label in ("rust", "blight")]
    lines = cli(
        "explain", run.folder, tmp_path / "bad.jpg", *photos, "--out", tmp_path / "out", "--json", code=1
    ).stdout
    bad, *good = map(json.loads, lines.splitlines())
    assert "error" in bad and len({each["overlay"] for each in good}) == 2 and cv2.imread(good[1]["overlay"]).any()
    assert (
        "Did you mean 'rust'"
        in cli("explain", run.folder, *photos, "--out", tmp_path / "x", "--class", "rsut", code=1).output
    )
