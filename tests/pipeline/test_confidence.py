import json
import shutil

import numpy as np
import pytest

import edgeplant
from edgeplant import field, workflows
from edgeplant.data.synthetic import draw_dataset
from edgeplant.runtime.manifest import read_manifest
from tests.support.pictures import save, texture
from tests.support.scenes import rows


def test_a_bundle_abstains_alike_in_eval_predict_and_the_field(run, leaves, tmp_path, cli):
    more = tmp_path / "more"
    draw_dataset(more, {"val": 40}, seed=5)
    for number, tint in enumerate([(0, 0, 0), (90, 20, -40), (-20, -30, 90), (60, -50, 60)]):
        save(tmp_path / "others" / f"{number}.png", texture(number, tint))
    export = "export", run.folder, "--precision", "fp32", "--external-val", more, "--out"
    assert "No threshold can promise" in cli(*export, tmp_path / "strict", "--max-error", "0.001", code=3).output
    bundle = tmp_path / "bundle"
    cli(*export, bundle, "--max-error", "5%")
    facts = read_manifest(bundle).provenance["confidence"]
    assert facts["calibration_error"] < facts["calibration_error_before"] and facts["answered_error"] <= 0.05

    flags = "--split", "val", "--not-leaves", tmp_path / "others", "--out", tmp_path / "scores"
    assert "4 come out `unsure`" in cli("eval", bundle, more, *flags).stdout
    scored = json.loads((tmp_path / "scores" / "score.json").read_text())
    assert scored["reliability"]["coverage"] == facts["coverage"] < 1 == scored["not_leaves"]["unsure"]
    assert scored["mistakes"] == sorted(scored["mistakes"], key=lambda each: -each["confidence"]) != []
    assert {"reliability.png", "mistakes.png"} < {path.name for path in (tmp_path / "scores").iterdir()}
    said = [json.loads(line) for line in cli("predict", bundle, more, "--json").stdout.splitlines()]
    assert np.mean([each["label"] != "unsure" for each in said]) == facts["coverage"]

    shutil.copytree(tmp_path / "others", more / "others")
    field.run(bundle, more, tmp_path / "log", check_quality=False)
    assert len(rows(tmp_path / "log", "observations", "status = 'unsure'")) == 4 + sum(each["unsure"] for each in said)


def test_a_bundle_without_the_newer_settings_still_opens(bundle_of, leaves, tmp_path, cli):
    old = shutil.copytree(bundle_of(), tmp_path / "old")
    manifest = json.loads((old / "manifest.json").read_text())
    for part, keys in {
        "postprocess": ("temperature", "unsure_below", "colours"),
        "preprocess": ("clahe", "retinex", "grey_world"),
    }.items():
        for key in keys:
            del manifest["models"][0][part][key]
    (old / "manifest.json").write_text(json.dumps(manifest))
    photo = next(leaves.rglob("*.jpg"))
    before, now = (edgeplant.load(folder).predict(photo) for folder in (old, bundle_of()))
    assert before.label == now.label and before.confidence != now.confidence and "unsure" not in now.to_dict()
    assert "--max-error" in cli("eval", old, leaves, "--not-leaves", leaves, code=1).output


def test_other_names_are_scored_on_the_shared_classes_beside_the_own_val(run, leaves, dusk, tiny, tmp_path, cli):
    for own, theirs in (("rust", "Roya"), ("healthy", "Sana"), ("mildew", "Otra")):
        shutil.copytree(dusk / "test" / own, tmp_path / "field" / theirs)
    (tmp_path / "to.yaml").write_text("roya: rust\nsana: healthy\n")
    (tmp_path / "from.yaml").write_text("rust: Roya\nhealthy: Sana\n")
    command = "eval", run.folder, tmp_path / "field", "--split", "all", "--label-map"
    scored, backwards = (
        json.loads(cli(*command, tmp_path / name, "--json").stdout) for name in ("to.yaml", "from.yaml")
    )
    assert scored["metrics"] == backwards["metrics"] and scored["images"] == 20
    recalls = {row.name: row.recall for row in run.unexported_val.per_class}
    assert scored["in_domain"]["shared"]["in_domain"] == pytest.approx((recalls["rust"] + recalls["healthy"]) / 2)
    assert scored["in_domain"]["shared"]["transfer"] == pytest.approx(scored["metrics"]["accuracy"])
    assert "in-domain recall" in cli(*command, tmp_path / "to.yaml").stdout

    external = {"external.test": str(tmp_path / "field"), "external.label_map": str(tmp_path / "to.yaml")}
    watched = workflows.train(leaves, tmp_path / "run", tiny | external | {"train.epochs": 12})
    assert (watched.folder / "weights.safetensors").read_bytes() == (run.folder / "weights.safetensors").read_bytes()
    assert watched.history[watched.best_epoch - 1].external_metrics == scored["metrics"]
