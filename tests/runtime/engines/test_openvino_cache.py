"""Which compiled models are kept."""

import numpy as np
import openvino as ov
import pytest
from openvino import opset13

from edgeplant.runtime.engines import openvino_cache


@pytest.mark.parametrize(("most_bytes", "kept"), [(1024, 1), (1023, 0)])
def test_a_model_with_large_weights_runs_and_is_not_kept(most_bytes, kept, tmp_path, monkeypatch):
    values = opset13.parameter([256], np.float32)
    weights = np.arange(256, dtype=np.float32)
    ov.save_model(ov.Model([opset13.add(values, weights)], [values]), tmp_path / "model.xml", compress_to_fp16=False)
    monkeypatch.setenv("EDGEPLANT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(openvino_cache, "LEAST_SECONDS", 0)
    monkeypatch.setattr(openvino_cache, "MOST_WEIGHT_BYTES", most_bytes)
    compiled = openvino_cache.compiled_for_cpu(ov.Core(), tmp_path / "model.xml", {"INFERENCE_PRECISION_HINT": "f32"})
    assert compiled(weights)[0].tolist() == (2 * weights).tolist()
    assert len(list(tmp_path.glob("cache/compiled/*"))) == kept
