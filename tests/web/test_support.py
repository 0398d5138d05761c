import dataclasses

import pytest

from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.manifest import Manifest
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.vote import Vote
from edgeplant.web.support import check_runs_in_browser
from tests.support.js_parity import entry_of


@pytest.mark.parametrize(("engine", "title"), [("openvino", "OpenVINO"), ("tensorrt", "TensorRT")])
def test_a_bundle_is_refused_if_any_of_its_models_is_for_another_engine(engine, title):
    model = entry_of(Preprocess((32, 32)), Postprocess("softmax"))
    manifest = Manifest("lesion-vote", ("rust",), (model, model), (32, 32), {}, vote=Vote())
    check_runs_in_browser(manifest)
    mixed = dataclasses.replace(manifest, models=(model, dataclasses.replace(model, engine=engine)))
    with pytest.raises(EdgeplantError, match=f"is for {title}. Export it again with --engine onnxruntime"):
        check_runs_in_browser(mixed)
