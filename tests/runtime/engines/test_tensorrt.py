"""The TensorRT engine against a stand-in, and on a GPU where there is one. The converter tests build real plans."""

import enum
import gc
import importlib.util
import shutil
import sys

import numpy as np
import pytest

import edgeplant
from edgeplant import EdgeplantError, workflows
from edgeplant.runtime.agent.timing import TimingPlan, build
from edgeplant.runtime.bundle import Bundle, as_scored
from edgeplant.runtime.engines import Options, cuda, open_engine, tensorrt_plans
from edgeplant.runtime.errors import BuildError, DeviceError
from edgeplant.runtime.references import replay
from tests.support.portable import assert_builds_a_plan
from tests.support.spots import SMALL, write_spots
from tests.support.stand_ins import STAND_INS

PRECISIONS = ["fp32", "fp16", "int8"]


@pytest.fixture
def spots_finder(tmp_path):
    model = {
        "model.name": "yolo-resnet10t-seg",
        "train.epochs": 8,
        "export.engine": "tensorrt",
        "export.precision": "fp32",
    }
    run = workflows.train(write_spots(tmp_path / "spots", [(96, 64)], (24, 4, 2)), tmp_path / "run", SMALL | model)
    workflows.export(run.folder, tmp_path / "finder")
    return tmp_path / "finder"


@pytest.fixture
def trt(monkeypatch, tmp_path):
    spec = importlib.util.spec_from_file_location("tensorrt", STAND_INS / "tensorrt.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.setitem(sys.modules, "tensorrt", module)
    monkeypatch.setattr(cuda, "library", lambda: module.cudart)
    monkeypatch.setenv("EDGEPLANT_CACHE", str(tmp_path / "cache"))
    yield module
    sys.modules.pop("edgeplant.runtime.engines.tensorrt", None)
    cuda._function.cache_clear()
    assert module.mistakes == []


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_classifier_builds_a_real_plan_and_runs_through_pinned_buffers_on_one_stream(
    precision, trt, bundle_of, leaves
):
    folder, photos = bundle_of("tensorrt", precision), sorted(leaves.glob("test/*/*"))[::7]
    assert_builds_a_plan(folder / "model.onnx", precision)
    bundle, expected = edgeplant.load(folder), as_scored(folder)
    results = [bundle.predict(photo) for photo in photos]
    assert [each.to_dict() for each in results] == [expected.predict(photo).to_dict() for photo in photos]
    assert sorted(kind for kind, _ in trt.memory.values()) == ["device", "device", "pinned", "pinned"]
    assert list(trt.queued.values()) == [[]]
    flags = {"fp32": set(), "fp16": {"FP16", "TF32"}, "int8": {"INT8", "FP16", "TF32"}}[precision]
    assert trt.builds == [(1, flags, b"")]
    (output,) = bundle.engine.run(np.zeros((32, 32, 3), np.uint8))
    del bundle
    gc.collect()
    assert trt.memory  # which the output still points into
    del output
    gc.collect()
    assert (trt.memory, trt.queued, trt.graphs) == ({}, {}, {})


@pytest.mark.parametrize("can_capture", [True, False])
def test_frames_replay_one_cuda_graph_or_else_are_launched_plainly(can_capture, trt, bundle_of, leaves, monkeypatch):
    execute, calls = trt.Engine.execute_async_v3, []

    def counted(engine, stream):
        calls.append(stream in trt.capturing)
        return (can_capture or stream not in trt.capturing) and execute(engine, stream)

    monkeypatch.setattr(trt.Engine, "execute_async_v3", counted)
    folder, photos = bundle_of("tensorrt", "fp32"), sorted(leaves.glob("test/*/*"))[::15]
    bundle, expected = edgeplant.load(folder), as_scored(folder)
    assert [bundle.predict(each).to_dict() for each in photos] == [expected.predict(each).to_dict() for each in photos]
    assert calls[:2] == [False, True]
    assert (len(calls) == 2) == can_capture


def test_a_tensorrt_that_cannot_start_fails_the_check_with_the_remedy(trt, monkeypatch):
    def no_builder(logger):
        raise TypeError("pybind11::init(): factory function returned nullptr")

    monkeypatch.setattr(trt, "Builder", no_builder)
    with pytest.raises(DeviceError, match="tensorrt-cu12"):
        importlib.import_module("edgeplant.runtime.engines.tensorrt").providers()


def test_a_plan_is_built_once_for_each_gpu_and_version_with_one_timing_cache(trt, bundle_of, tmp_path):
    folder = shutil.copytree(bundle_of("tensorrt", "fp16"), tmp_path / "bundle")
    for each in (folder, folder, bundle_of("tensorrt", "fp32")):
        edgeplant.load(each)
    next(tmp_path.glob("cache/plans/*fp16*")).write_text("damaged")
    Bundle(folder, options=Options(build="keep"))
    assert [timings for *_, timings in trt.builds] == [b"", b"+", b"++"]
    shutil.rmtree(tmp_path / "cache")
    edgeplant.load(folder)
    assert len(trt.builds) == 3
    trt.__version__ = "11.0.0"
    trt.BuilderFlag = enum.Enum("Flag", "TF32")
    trt.NetworkDefinitionCreationFlag = object
    edgeplant.load(folder)
    assert trt.builds[3:] == [(0, {"TF32"}, b"")]


def test_only_version_11_builds_int8_from_the_graph_in_fp16(trt, bundle_of, tmp_path):
    folder = shutil.copytree(bundle_of("tensorrt", "int8"), tmp_path / "bundle")

    def built_graph():
        _, plan = tensorrt_plans.plan_for(trt, tensorrt_plans.graph_for(trt, model_file, "int8"), "GPU", options)
        return plan  # which for the stand-in is the ONNX

    model_file, options = folder / "model.onnx", Options(precision="int8")
    assert built_graph() == model_file.read_bytes()
    trt.BuilderFlag = enum.Enum("Flag", "TF32")
    assert built_graph() == (folder / "model-fp16.onnx").read_bytes()
    bundle = edgeplant.load(folder)
    assert bundle.engine.details["float_type"] == "f16"
    assert 0 < replay(bundle) < 0.03
    (folder / "model-fp16.onnx").unlink()  # as in a bundle of an earlier release
    assert open_engine("tensorrt", model_file, 1, options).details["float_type"] == "f32"


def test_a_detectors_outputs_keep_their_order_and_dead_scores_fail_the_check(trt, spots_finder):
    bundle = edgeplant.load(spots_finder)
    assert replay(bundle) < 1e-3
    run = bundle.engine.run
    bundle.engine.run = lambda pixels: [
        np.where(each > np.percentile(each, 99), 0, each) if index == 0 else each
        for index, each in enumerate(run(pixels))
    ]
    with pytest.raises(EdgeplantError, match="disagree"):
        replay(bundle)


def test_a_build_has_its_own_time_limit_and_its_own_kind_of_failure(bundle_of, tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    shutil.copy(STAND_INS / "tensorrt.py", tmp_path / "site-packages")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.setenv("EDGEPLANT_CACHE", str(tmp_path))
    monkeypatch.setenv("BUILD_SECONDS", "99")
    with pytest.raises(EdgeplantError, match="TensorRT build was stopped after 1 s"):
        build(bundle_of("tensorrt", "fp32"), TimingPlan(build_s=1), lambda _: None)
    monkeypatch.setenv("BUILD_SECONDS", "0")
    monkeypatch.setenv("BUILD_FAILS", "1")
    with pytest.raises(BuildError, match="cannot build"):
        build(bundle_of("tensorrt", "fp32"), TimingPlan(), lambda _: None)


def test_the_stand_in_has_only_names_that_nvidias_bindings_have(trt):
    real = pytest.importorskip("tensorrt_rtx")
    ours = {name for name in vars(trt.Engine) if not name.startswith("_")} | {"num_io_tensors", "get_tensor_name"}
    assert ours <= {*dir(real.ICudaEngine), *dir(real.IExecutionContext)}
    assert real.nptype(real.DataType.UINT8) == np.uint8


@pytest.mark.gpu
@pytest.mark.parametrize("precision", PRECISIONS)
def test_on_a_gpu_the_plan_gives_the_answers_that_were_scored(precision, bundle_of, leaves):
    if "tensorrt" not in workflows.check_device("local")["engines"]:
        pytest.skip("needs an NVIDIA GPU and TensorRT")
    folder = bundle_of("tensorrt", precision)
    assert replay(edgeplant.load(folder)) < 0.15
    there, here = (workflows.evaluate(folder, leaves, device=device).score for device in ("local-gpu", None))
    assert there.metrics["accuracy"] == pytest.approx(here.metrics["accuracy"], abs=0.051)
