"""What the tests share that hold the JavaScript runtime to Python's."""

import dataclasses
import json

import cv2
import numpy as np
import pytest

from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.manifest import NEWEST_MANIFEST_VERSION, read_manifest
from edgeplant.runtime.model_entry import ModelEntry
from edgeplant.runtime.selftest import cases

# Loads a bundle, and gives the document of each photo's result.
PREDICT_FILES = """async (folder, addresses, options) => {
  const bundle = await edgeplant.loadBundle(folder);
  const documents = [];
  for (const address of addresses) {
    const file = new File([await (await fetch(address)).blob()], address.split("/").at(-1));
    documents.push((await bundle.predict(file, options)).toJSON());
  }
  await bundle.release();
  return documents;
}"""


def pixels_for_page(bgr):
    return {"data": cv2.cvtColor(bgr, cv2.COLOR_BGR2RGBA), "width": bgr.shape[1], "height": bgr.shape[0]}


def textured(rng, size_wh):
    """A BGR picture with patches of colour and sharp grain, in which every pixel counts."""
    patches = cv2.resize(rng.uniform(0, 255, (5, 5, 3)), size_wh)
    return (patches + rng.normal(0, 25, patches.shape)).clip(0, 255).astype(np.uint8)


def entry_of(preprocess, postprocess, classes=(), name="main"):
    return ModelEntry(name, "onnxruntime", "fp32", ("model.onnx",), preprocess, postprocess, tuple(classes))


def manifest_text(models, classes, vote=None):
    """The manifest of a bundle that has no files."""
    document = {"format_version": NEWEST_MANIFEST_VERSION, "task": "any", "classes": classes, "hashes": {}}
    document |= {"photo_size_wh": [64, 64], "models": [model.to_dict() for model in models]}
    return json.dumps(document | {"vote": vote and dataclasses.asdict(vote)})


def store_references(folder, manifest, bgr):
    """Give a bundle that was written by hand the references that an export would have stored."""
    models = []
    for model, engine in zip(manifest.models, Bundle(folder, manifest=manifest).engines, strict=True):
        inputs = model.preprocess(bgr)[:1]
        outputs = {f"output_0_{index}": output for index, output in enumerate(engine.run(inputs[0]))}
        models.append(dataclasses.replace(model, references=f"{model.name}.npz"))
        np.savez_compressed(folder / models[-1].references, inputs=inputs, **outputs)
    hashes = manifest.hashes | {model.references: sha256_of(folder / model.references) for model in models}
    dataclasses.replace(manifest, models=tuple(models), hashes=hashes).save(folder)


def write_drawn_bundle(task, folder):
    """Write the self-test's INT8 bundle for a task, which knows the lesions of `cases.photo()`."""
    next(case for case in cases.CASES if case.task == task).write_bundle(folder, ENGINES["onnxruntime"], "int8")
    store_references(folder, read_manifest(folder), cases.photo())


def assert_same_document(found, expected, tolerance=1e-4, path="result"):
    """Keys and words must be equal, and numbers close. A mask may differ where a pixel is on its very edge."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), path
        for key in expected:
            if key == "xyxy":
                assert found[key] == pytest.approx(expected[key], abs=max(0.011, 100 * tolerance)), path
            elif key in ("area", "areas", "votes"):
                assert found[key] == pytest.approx(expected[key], rel=10 * tolerance, abs=2 * (key != "votes")), path
            elif key == "polygons":
                areas = [sum(map(_polygon_area, each[key])) for each in (found, expected)]
                assert areas[0] == pytest.approx(areas[1], rel=10 * tolerance, abs=2), path
            else:
                assert_same_document(found[key], expected[key], tolerance, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), path
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_same_document(*pair, tolerance, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, abs=tolerance), path
    else:
        assert found == expected, path


def _polygon_area(corners):
    return cv2.contourArea(np.array(corners, np.int32))
