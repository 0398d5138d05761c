"""What is settled from names and manifests alone, before any network is loaded."""

import pytest

from edgeplant import EdgeplantError, workflows
from edgeplant.pipeline import sweep
from edgeplant.pipeline.external import read_external
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.files import read_document, sha256_of, write_document
from edgeplant.runtime.manifest import TRAINED_ON, Manifest
from edgeplant.runtime.model_entry import ModelEntry
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.store.external_settings import ExternalSettings
from edgeplant.store.recipe import Recipe
from edgeplant.tasks import get_task
from tests.support.dataset_files import write_dataset

BOXES, LABELS = Postprocess("yolo", confidence=0.5), Postprocess("sigmoid", (0.5, 0.5))


def hollow_bundle(folder, task, post, digests=(), from_elsewhere=(), classes=("healthy", "rust")):
    folder.mkdir()
    for name in ("model.onnx", "references.npz"):
        (folder / name).touch()
    write_document(folder / TRAINED_ON, 1, {"digests": digests, "from_elsewhere": from_elsewhere})
    model = ModelEntry("main", "onnxruntime", "fp32", ("model.onnx",), Preprocess((32, 32)), post)
    hashes = {path.name: sha256_of(path) for path in folder.iterdir()}
    facts = {"layers_by_precision": {}, "parameters": 0, "flops": 0}
    Manifest(task, classes, (model,), (32, 32), hashes, provenance=facts).save(folder)
    return folder


def test_a_joint_contests_classifier_is_no_finder(tmp_path):
    finder = hollow_bundle(tmp_path / "a", "joint", LABELS)
    with pytest.raises(EdgeplantError, match="finds no lesions"):
        workflows.compose(finder, hollow_bundle(tmp_path / "b", "classify", Postprocess("softmax")), tmp_path / "out")


def test_a_vote_does_not_take_its_parts_target_for_its_own_dataset(tmp_path):
    finder = hollow_bundle(tmp_path / "a", "detect", BOXES, ["lab", "field"], ["field"])
    classifier = hollow_bundle(tmp_path / "b", "classify", Postprocess("softmax"), ["crop", "lab"], ["lab"])
    workflows.compose(finder, classifier, tmp_path / "out")
    known = read_document(tmp_path / "out" / TRAINED_ON, 1)
    assert known == {"digests": ["crop", "field", "lab"], "from_elsewhere": ["field"]}


def test_compose_knows_a_healthy_class_by_the_word_and_can_add_another(tmp_path, caplog):
    finder = hollow_bundle(tmp_path / "a", "detect", BOXES)
    classes = ("Tomato___healthy", "Apple leaf", "rust")
    classifier = hollow_bundle(tmp_path / "b", "classify", Postprocess("softmax"), classes=classes)
    assert workflows.compose(finder, classifier, tmp_path / "plain").classes == classes
    assert "No class is named healthy" not in caplog.text
    renamed = workflows.compose(finder, classifier, tmp_path / "renamed", healthy="Apple leaf")
    assert renamed.classes == ("Tomato___healthy", "healthy", "rust")


def test_an_external_set_with_other_names_asks_for_its_own_label_map(tmp_path):
    write_dataset("folders", tmp_path, {"a.jpg": "roya", "b.jpg": "sana"})
    with pytest.raises(EdgeplantError, match=r"roya.*--external-label-map"):
        read_external(ExternalSettings(test=str(tmp_path)), "test", get_task("classify"), ("rust", "healthy"))


def test_a_sweep_keeps_the_spelling_of_class_names(monkeypatch):
    def prepare(run, target, out, overrides, *_):
        raise LookupError(Recipe().changed(overrides).external.label_map)

    monkeypatch.setattr(sweep, "prepare_adaptation", prepare)
    with pytest.raises(LookupError, match="Leaf-rust"):
        workflows.sweep("run", "target", "out", overrides={"external.label_map.Leaf-rust": "rust"})
