"""The contract that every row of the table of engines keeps, with its runtime module and its converter."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch

import edgeplant
from edgeplant import EdgeplantError
from edgeplant.compress import get_converter
from edgeplant.compress.conversion import convert_model
from edgeplant.compress.onnx_export import export_onnx
from edgeplant.compress.presets import resolve_calibration
from edgeplant.compress.source import ExportSource
from edgeplant.pipeline.model_io import load_run
from edgeplant.runtime.bundle import as_scored
from edgeplant.runtime.engines import Options, open_engine, precisions_here, runtime_module
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.store.model_settings import ExportSettings

EXPORTS = [(name, precision) for name, spec in ENGINES.items() for precision in precisions_here(spec)]
WITH_INT8 = [name for name, spec in ENGINES.items() if "int8" in spec.precisions]
# The others need their own hardware, or a test file with a stand-in for it.
ON_HOST = [name for name, spec in ENGINES.items() if spec.host_stand_in is None]


def smallest_bundle(engine, bundle_of):
    precision = next(each for each in ("int8", "fp16", "fp32") if each in ENGINES[engine].precisions)
    return bundle_of(engine, precision)


def preprocessed(photos):
    return [Preprocess((32, 32))(cv2.imread(str(photo)))[0] for photo in photos]


@pytest.fixture(scope="module")
def inputs(leaves):
    return preprocessed(sorted(leaves.glob("train/*/*"))[::6])


@pytest.fixture(scope="module")
def source(run, inputs, tmp_path_factory):
    source = ExportSource(load_run(run).network, tmp_path_factory.mktemp("source") / "fp32.onnx")
    export_onnx(source.network, source.onnx_file, inputs[:1])
    return source


@pytest.mark.parametrize(("engine", "precision"), EXPORTS)
def test_a_bundle_gives_torchs_answers_and_its_own_references(engine, precision, bundle_of, source, leaves):
    folder = bundle_of(engine, precision)
    bundle = edgeplant.load(folder) if engine in ON_HOST else as_scored(folder)
    photos = sorted(leaves.glob("test/*/*.jpg"))
    logits = source.network(torch.from_numpy(np.stack(preprocessed(photos))))
    expected = (logits / bundle.model.postprocess.temperature).softmax(1).detach().numpy()
    difference = np.abs(np.array([bundle.predict(photo).probabilities for photo in photos]) - expected)
    if precision == "fp32":
        assert difference.max() < 1e-4
    else:
        assert 0 < difference.mean() < 0.03
    assert bundle.engine.details["float_type"] == ("bf16" if precision == "bf16" else "f32")
    with np.load(folder / "references.npz") as references:
        for number, pixels in enumerate(references["inputs"]):
            np.testing.assert_allclose(bundle.engine.run(pixels)[0], references[f"output_{number}_0"], atol=1e-4)


@pytest.mark.parametrize(("engine", "precision"), EXPORTS)
def test_the_manifest_follows_the_row_and_precision_is_read_from_the_graph(engine, precision, bundle_of):
    spec = ENGINES[engine]
    folder = bundle_of(engine, precision)
    manifest = read_manifest(folder)
    converter = get_converter(ExportSettings(engine=engine, precision=precision))
    (model,) = manifest.models
    assert (model.engine, model.precision) == (engine, precision)
    assert manifest.size_bytes(folder) == sum((folder / name).stat().st_size for name in converter.FILES)
    assert {path.name for path in folder.glob("model*")} == set(model.files)
    assert model.input_format == spec.input_format
    assert manifest.export_info.stand_in in ([spec.host_stand_in] if spec.host_stand_in else [None, engine])
    head = "fp32" if precision == "int8" and not spec.int8.matrix_products else precision
    # A stem, two blocks of two convolutions, and the head.
    assert converter.layer_precisions(folder / converter.FILES[0]) == [precision] * 5 + [head]


@pytest.mark.parametrize("engine", WITH_INT8)
def test_every_calibration_setting_changes_the_model_and_keeps_it_close(engine, source, inputs, tmp_path):
    spec = ENGINES[engine]
    settings = ExportSettings(engine=engine)
    preset = resolve_calibration(settings)
    changes = [{"method": method} for method in ("minmax", "average", "percentile")]
    changes += [{"reduce_range": not preset.reduce_range}, {"rounding": "nearest"}, {"bias_correction": "none"}]
    changes += [{"equalise": False}, {"equalise": False, "per_channel": False}]
    if spec.int8.asymmetric:
        changes.append({"symmetric": not preset.symmetric})
    if spec.int8.bias_correction:
        changes.append({"bias_correction": "full"})
    cases = [(change, inputs) for change in changes] + [({}, inputs[:5])]
    expected = np.array([outputs[0] for outputs in source.network.infer(inputs)])
    seen = set()
    for change, samples in cases:
        converted = convert_model(source, settings, tmp_path, preset.model_copy(update=change), samples)
        # In one way for all, so that only the model can change the outputs.
        quantized = open_engine(
            spec.host_stand_in or engine,
            tmp_path / converted.files[0],
            threads=1,
            options=Options(precision="int8"),
            input_format=spec.input_format,
        )
        outputs = np.array([quantized.run(pixels)[0].copy() for pixels in inputs])
        assert outputs.tobytes() not in seen, change
        seen.add(outputs.tobytes())
        assert np.corrcoef(outputs.ravel(), expected.ravel())[0, 1] > 0.9, change


@pytest.mark.parametrize("cpu_kind", ["x86-avx2", "x86-vnni", "arm64"])
@pytest.mark.parametrize("engine", WITH_INT8)
def test_there_is_a_preset_for_every_kind_of_cpu(engine, cpu_kind):
    assert resolve_calibration(ExportSettings(engine=engine, cpu_kind=cpu_kind)).engine == engine


@pytest.mark.parametrize("engine", ON_HOST)
def test_an_engine_says_what_it_runs_on(engine, bundle_of):
    details = edgeplant.load(smallest_bundle(engine, bundle_of)).engine.details
    assert set(details) == {"version", "provider", "float_type"}
    assert details["version"]
    assert details["provider"].startswith("CPU")
    assert details["provider"] in runtime_module(ENGINES[engine]).providers()


@pytest.mark.parametrize("engine", ON_HOST)
def test_a_provider_that_is_not_there_is_refused(engine, bundle_of):
    with pytest.raises(EdgeplantError, match="ABACUS"):
        edgeplant.load(smallest_bundle(engine, bundle_of), provider="ABACUS")


@pytest.mark.parametrize("engine", ON_HOST)
def test_a_file_that_is_no_model_is_refused_by_name(engine, bundle_of, tmp_path):
    (model,) = read_manifest(smallest_bundle(engine, bundle_of)).models
    for name in model.files:
        (tmp_path / name).write_text("not a model")
    with pytest.raises(EdgeplantError, match=f"{engine} cannot load .*{model.files[0]}"):
        open_engine(engine, tmp_path / model.files[0], threads=1)


@pytest.mark.parametrize("engine", ON_HOST)
def test_threads_can_share_a_bundle(engine, bundle_of, leaves):
    bundle = edgeplant.load(smallest_bundle(engine, bundle_of))
    photos = sorted(leaves.glob("test/*/*.jpg"))
    alone = [bundle.predict(photo).to_dict() for photo in photos]
    with ThreadPoolExecutor(4) as pool:
        assert [result.to_dict() for result in pool.map(bundle.predict, photos)] == alone
