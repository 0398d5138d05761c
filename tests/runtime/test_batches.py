"""A vote's classifier takes its crops in batches, with the answers that it gives one at a time."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from edgeplant.runtime.batches import open_for_batches
from edgeplant.runtime.bundle import Bundle, open_model
from edgeplant.runtime.engines import Options
from edgeplant.runtime.engines.onnxruntime import _with_free_batch
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.selftest.cases import CASES

BATCHING = [name for name, spec in ENGINES.items() if spec.batches]


@pytest.mark.parametrize("engine", BATCHING)
def test_crops_go_through_in_batches_and_get_their_own_answers(engine, bundle_of, leaves, tmp_path):
    alone = Bundle(bundle_of(engine), 1)
    CASES[-1].write_bundle(tmp_path, ENGINES[engine], "fp32")
    vote = read_manifest(tmp_path)
    model = replace(alone.model, files=tuple(str(alone.folder / name) for name in alone.model.files))
    bundle = Bundle(tmp_path, 1, manifest=replace(vote, classes=alone.classes, models=(vote.models[0], model)))
    run_batch, sizes = bundle.engines[1].run_batch, []
    bundle.engines[1].run_batch = lambda pixels: sizes.append(len(pixels)) or run_batch(pixels)
    crops = [read_photo(path) for path in sorted(leaves.glob("test/*/*"))[::2]]
    expected = [alone.predict(crop).probabilities for crop in crops]
    np.testing.assert_allclose(bundle.stages[1].probabilities(crops), expected, atol=1e-3)
    assert sizes == [16, 4]
    assert bundle.stages[1].probabilities([]).shape == (0, 4)


@pytest.mark.parametrize("engine", BATCHING)
def test_a_graph_with_its_batch_size_built_in_takes_no_batches(engine, tmp_path):
    CASES[0].write_bundle(tmp_path, ENGINES[engine], "fp32")  # which ends by reshaping to one row
    (model,) = read_manifest(tmp_path).models
    assert open_for_batches(model, lambda options: open_model(model, tmp_path, 1, options), Options()) is None


def test_freeing_the_batch_changes_what_onnx_itself_would(bundle_of):
    original = (bundle_of() / "model.onnx").read_bytes()
    expected = onnx.load_from_string(original)
    del expected.graph.value_info[:]
    for value in (*expected.graph.input, *expected.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    assert onnx.load_from_string(_with_free_batch(original)) == expected
