"""The self-test's own models are sound, give the answers that it expects, and a wrong answer does not pass."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

from edgeplant import EdgeplantError
from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.engines import Options, precisions_here
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.selftest.cases import CASES, photo
from edgeplant.runtime.selftest.networks import Numbers, onnx_model
from edgeplant.runtime.selftest.report import Report
from edgeplant.tasks.registry import TASKS
from tests.support.portable import assert_builds_a_plan

VARIANTS = [
    (name, precision) for name, spec in ENGINES.items() if spec.reads_onnx for precision in precisions_here(spec)
]


def test_every_task_has_a_case():
    assert {case.task for case in CASES} == set(TASKS) - {"joint"}


@pytest.mark.parametrize(("engine", "precision"), VARIANTS)
def test_every_case_is_valid_onnx_and_passes(engine, precision, tmp_path):
    spec = ENGINES[engine]
    for case in CASES:
        case.write_bundle(tmp_path / case.task, spec, precision)
        case.check(Bundle(tmp_path / case.task, 1, Options(exact=bool(spec.host_stand_in))).predict(photo()))
    for path in tmp_path.rglob("*.onnx"):
        onnx.checker.check_model(path, full_check=True)
    if spec.builds_on_device:
        for network in ("classify", "instances"):  # which between them have every kind of layer
            assert_builds_a_plan(tmp_path / network / network / "model.onnx", precision)


def test_int8_runs_in_integer_kernels(tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(onnx_model("classify", Numbers(int8=True)), options)
    assert Counter(node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node)["QLinearConv"] >= 3


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.task)
@pytest.mark.parametrize("fault", [lambda pixels: pixels[..., ::-1], lambda pixels: pixels[::-1] // 2, np.zeros_like])
def test_an_engine_that_garbles_its_input_fails(case, fault, tmp_path):
    case.write_bundle(tmp_path, ENGINES["onnxruntime"], "fp32")
    bundle = Bundle(tmp_path, 1)
    run = bundle.engine.run
    bundle.engine.run = lambda pixels: run(np.ascontiguousarray(fault(pixels)))
    with pytest.raises(EdgeplantError, match="The answer is wrong"):
        case.check(bundle.predict(photo()))


def test_the_file_shows_where_a_test_was_cut_short_and_names_nobody(tmp_path):
    report = Report.at(tmp_path / "report.json")
    report.private.add("robot-7")
    with report.checking("first"):
        raise OSError("robot-7 lacks /home/ana/model.onnx")
    with pytest.raises(KeyboardInterrupt), report.checking("second"):
        raise KeyboardInterrupt
    text = report.path.read_text()
    assert "OSError: *** lacks /home/***/model.onnx" in text and "It was cut short" in text
    assert '"passed": false' in text and "/home/ana" not in text
    with pytest.raises(EdgeplantError, match="new file"):
        Report.at(report.path)
