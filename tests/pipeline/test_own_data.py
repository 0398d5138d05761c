"""A model's own dataset is read as its training read it, also after the rules of reading have changed."""

import json

import pytest
import yaml

from edgeplant import workflows
from edgeplant.store.run import read_run
from tests.support.dataset_files import photos, write

NEW_KEYS = ("rules", "mask_folder", "label_separator", "multi_label", "box_format")
QUICK = {"train.epochs": 1, "train.batch_size": 4}


@pytest.fixture
def root(tmp_path):
    photos(tmp_path / "leaves", *(f"{number}.jpg" for number in range(12)))
    return tmp_path / "leaves"


def write_table(root, header, cells):
    splits = ["train"] * 4 + ["val"] * 4 + ["test"] * 4
    rows = (f"{number}.jpg,{split},{cells[number % 2]}\n" for number, split in enumerate(splits))
    write(root / "labels.csv", f"filename,split,{header}\n" + "".join(rows))


def test_eval_needs_none_of_trainings_settings(root, tiny, tmp_path):
    write_table(root, "label,stress", ("leaf,R", "leaf,S"))
    settings = {
        "data.label_column": "stress",
        "data.label_map": str(write(tmp_path / "private-map.yaml", "R: rust\nS: scab")),
        "data.exclude": write(tmp_path / "private-list.txt", "11.jpg"),
    }
    run = workflows.train(root, tmp_path / "run", tiny | QUICK | settings)
    workflows.export(run.folder, tmp_path / "bundle", {"export.precision": "fp32"})
    provenance = json.dumps(json.loads((tmp_path / "bundle/manifest.json").read_text())["provenance"])
    assert "private" not in provenance and "11.jpg" not in provenance
    for model in (run.folder, tmp_path / "bundle"):
        scored = {sample.name: sample.labels for sample, _ in workflows.evaluate(model, root).rows}
        assert scored == {"8.jpg": ("rust",), "9.jpg": ("scab",), "10.jpg": ("rust",)}

    photos(tmp_path / "other", "a.jpg")
    write(tmp_path / "other/labels.csv", "filename,label,stress\na.jpg,scab,R")
    ((sample, _),) = workflows.evaluate(tmp_path / "bundle", tmp_path / "other", "all").rows
    assert sample.labels == ("scab",)


def test_a_run_from_before_the_rules_keeps_its_task(root, tiny, tmp_path):
    write_table(root, "rust,scab", ("1,0", "0,1"))
    folder = workflows.train(root, tmp_path / "run", tiny | QUICK | {"data.rules": 1}).folder
    stored = yaml.safe_load((folder / "recipe.yaml").read_text())
    stored["data"] = {key: value for key, value in stored["data"].items() if key not in NEW_KEYS}
    write(folder / "recipe.yaml", yaml.safe_dump(stored))
    assert read_run(folder).recipe.data.rules == 1
    assert workflows.train(root, folder, tiny | QUICK).unexported_val.main_metric == "macro_f1"
    assert workflows.inspect_data(folder / "recipe.yaml").multi_label
    assert not workflows.inspect_data(root).multi_label
