"""Loading and using a bundle in a page, with the real engine."""

import hashlib
import io
import json
import shutil

import cv2
import numpy as np
import onnx
import pytest

import edgeplant
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.manifest import Manifest
from edgeplant.runtime.overlay import draw_on
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.selftest import cases
from tests.support.bundle_edits import edited
from tests.support.js_parity import (
    PREDICT_FILES,
    assert_same_document,
    entry_of,
    pixels_for_page,
    store_references,
    write_drawn_bundle,
)
from tests.support.pages import PageError

TASKS = [case.task for case in cases.CASES]
LOAD = "async (folder, options) => (await edgeplant.loadBundle(folder, options)).release()"


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """A folder with the self-test's INT8 bundle for each task, its photo, and a black one."""
    folder = tmp_path_factory.mktemp("drawn")
    for task in TASKS:
        write_drawn_bundle(task, folder / task)
    cv2.imwrite(str(folder / "leaf.png"), cases.photo())
    cv2.imwrite(str(folder / "black.png"), cases.photo() // 8)
    return folder


def assert_answers_as_python(page, folder, photos, tolerance=1e-4, **options):
    found = page.call(PREDICT_FILES, page.serve(folder), list(map(page.serve, photos)), options)
    check_quality = options.pop("checkQuality", True)
    results = [edgeplant.load(folder).predict(photo, check_quality=check_quality, **options) for photo in photos]
    expected = [result.to_dict() | {"image": photo.name} for result, photo in zip(results, photos, strict=True)]
    assert_same_document(found, expected, tolerance)
    return found


def with_file(bundle, folder, name, content):
    """Copy a bundle, with another file in the place of one, and a hash that fits it."""
    hashes = json.loads((bundle / "manifest.json").read_text())["hashes"]
    edited(bundle, folder, hashes=hashes | {name: hashlib.sha256(content).hexdigest()})
    (folder / name).write_bytes(content)
    return folder


@pytest.mark.parametrize("task", TASKS)
def test_each_task_answers_as_python_does_for_a_leaf_and_for_a_black_photo(each_page, drawn, task):
    found = assert_answers_as_python(each_page, drawn / task, [drawn / "leaf.png", drawn / "black.png"], 1e-3)
    assert found[0]["label"] in ("rust", "mildew")
    assert (found[1]["label"], found[1]["flaw"]) == ("unusable", "dark")


@pytest.mark.parametrize(
    ("task", "options"),
    [("classify", {"conf": 1}), ("classify", {"checkQuality": False}), ("detect", {"conf": 0.999, "iou": 0.5})],
)
def test_options_act_as_pythons(page, drawn, task, options):
    assert_answers_as_python(page, drawn / task, [drawn / "leaf.png", drawn / "black.png"], 1e-3, **options)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("classify", {"iou": 0.5}, "iou is for a YOLO"),
        ("classify", {"conf": 25}, "conf must be above 0 and at most 1, got 25"),
        ("segment", {"conf": 0.5}, "conf does not apply to a segmenter"),
    ],
)
def test_an_option_that_does_not_apply_is_refused(page, drawn, task, options, message):
    with pytest.raises(PageError, match=message):
        page.call(PREDICT_FILES, page.serve(drawn / task), [page.serve(drawn / "leaf.png")], options)


def test_a_model_that_takes_planes_of_floats_is_given_them(page, drawn, tmp_path):
    folder = shutil.copytree(drawn / "classify", tmp_path / "planes")
    model = onnx.load(folder / "classify/model.onnx")
    model.graph.node.insert(0, onnx.helper.make_node("Transpose", ["planes"], ["pixels"], perm=(0, 2, 3, 1)))
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("planes", onnx.TensorProto.FLOAT, (1, 3, 96, 128)))
    onnx.save(model, folder / "classify/model.onnx")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["models"][0]["input"] |= {"dtype": "float32", "layout": "NCHW"}
    manifest["hashes"]["classify/model.onnx"] = sha256_of(folder / "classify/model.onnx")
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert_answers_as_python(page, folder, [drawn / "leaf.png"], 1e-3)


def test_ranked_rows_with_whole_numbers_are_replayed_and_decoded(page, drawn, tmp_path):
    """An R-CNN's outputs: their number varies, and the classes are int64."""
    graph = """
        <ir_version: 8, opset_import: ["": 17]>
        rows (uint8[1, 8, 8, 3] pixels) => (float[n] scores, float[n, 4] boxes, int64[n] class_ids)
        <float[3] all = {0.9, 0.6, 0.3}, float[3, 4] xyxy = {0, 0, 4, 4, 3, 5, 8, 7, 1, 6, 2, 8},
         int64[3] ids = {1, 0, 1}, float[3] least = {50, 60, 250}>
        {
            levels = Cast<to = 1>(pixels)
            mean = ReduceMean<keepdims = 0>(levels)
            kept = Greater(mean, least)
            scores = Compress<axis = 0>(all, kept)
            boxes = Compress<axis = 0>(xyxy, kept)
            class_ids = Compress<axis = 0>(ids, kept)
        }
    """
    onnx.save(onnx.parser.parse_model(graph), tmp_path / "model.onnx")
    model = entry_of(Preprocess((8, 8)), Postprocess("rcnn", confidence=0.2))
    hashes = {"model.onnx": sha256_of(tmp_path / "model.onnx")}
    manifest = Manifest("detect", ("rust", "spot"), (model,), (8, 8), hashes)
    store_references(tmp_path, manifest, cases.photo())
    found = assert_answers_as_python(page, tmp_path, [drawn / "leaf.png", drawn / "black.png"], checkQuality=False)
    assert [each["labels"] for each in found] == [["spot", "rust"], []]


def test_a_changed_or_missing_file_is_refused_by_name(page, drawn, tmp_path):
    folder = shutil.copytree(drawn / "classify", tmp_path / "copy")
    (folder / "classify/model.onnx").write_bytes(b"another")
    with pytest.raises(PageError, match=r"classify/model\.onnx does not match its hash"):
        page.call(LOAD, page.serve(folder))
    (folder / "classify/model.onnx").unlink()
    with pytest.raises(PageError, match=r"classify/model\.onnx cannot be read: .* answered 404"):
        page.call(LOAD, page.serve(folder))
    manifest = folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace("classify/model", "../model"))
    with pytest.raises(PageError, match="outside the bundle"):
        page.call(LOAD, page.serve(folder))


def test_a_model_that_does_not_load_or_fit_is_refused(page, drawn, tmp_path):
    broken = with_file(drawn / "classify", tmp_path / "broken", "classify/model.onnx", b"no graph")
    with pytest.raises(PageError, match="onnxruntime-web cannot load classify/model"):
        page.call(LOAD, page.serve(broken))
    (model,) = json.loads((drawn / "classify/manifest.json").read_text())["models"]
    short = edited(drawn / "classify", tmp_path / "short", models=[model | {"classes": ["rust", "mildew"]}])
    with pytest.raises(PageError, match="does not fit its model: it lists 2 classes and the model has 3"):
        page.call(LOAD, page.serve(short))


@pytest.mark.parametrize(("factor", "message"), [(1.15, r"off by 13\.0%, and 10% is"), (np.nan, "off by NaN%")])
def test_an_engine_that_disagrees_with_the_references_is_refused_on_load(page, drawn, tmp_path, factor, message):
    file = io.BytesIO()
    with np.load(drawn / "classify/classify.npz") as stored:
        np.savez(file, inputs=stored["inputs"], output_0_0=factor * stored["output_0_0"])
    with pytest.raises(PageError, match=f"The answers disagree: .*{message}"):
        page.call(LOAD, page.serve(with_file(drawn / "classify", tmp_path / "other", "classify.npz", file.getvalue())))


def test_threads_that_the_page_cannot_have_are_refused(page, drawn):
    assert page.call("() => [isSecureContext, typeof crypto.subtle]") == [False, "undefined"]
    page.call(LOAD, page.serve(drawn / "classify"), {"threads": 1})
    with pytest.raises(PageError, match="cannot have 2 threads, since it is not cross-origin isolated"):
        page.call(LOAD, page.serve(drawn / "classify"), {"threads": 2})


def test_calls_take_turns_and_a_failed_one_spoils_no_other(page, drawn):
    script = """async (folder, pixels) => {
      const bundle = await edgeplant.loadBundle(async (name) => (await fetch(`${folder}/${name}`)).bytes());
      const calls = [bundle.predict(pixels), bundle.predict({ ...pixels, width: 7 }), bundle.predict(pixels)];
      calls.push(bundle.release(), bundle.release(), bundle.predict(pixels));
      return (await Promise.allSettled(calls)).map(({ value, reason }) => value?.label ?? reason?.message ?? null);
    }"""
    found = page.call(script, page.serve(drawn / "lesion-vote"), pixels_for_page(cases.photo()))
    assert [found[0], *found[2:]] == ["rust", "rust", None, None, "This bundle has been released. Load it again."]
    assert "Got 196608 values for a size of 7x192" in found[1]


def test_the_engines_workload_has_every_run_of_the_whole(page, drawn):
    script = """async (folder, pixels) => {
      let runs = 0;
      const create = async (...given) => {
        const session = await ort.InferenceSession.create(...given);
        const run = session.run.bind(session);
        return Object.assign(session, { run: (feeds) => (runs++, run(feeds)) });
      };
      const bundle = await edgeplant.loadBundle(folder, { ort: { ...ort, InferenceSession: { create } } });
      const { whole, engine } = await bundle.workloads(pixels);
      runs = 0;
      const { engineMs } = await whole();
      const inWhole = runs;
      await engine();
      return [inWhole, runs - inWhole, engineMs > 0];
    }"""
    assert page.call(script, page.serve(drawn / "lesion-vote"), pixels_for_page(cases.photo())) == [4, 4, True]


def test_it_runs_in_a_worker(each_page, drawn, tmp_path):
    (tmp_path / "worker.js").write_text("""
      importScripts("/engine/ort.wasm.min.js");
      ort.env.wasm.wasmPaths = "/engine/";
      const diagnose = async ([folder, photo]) => {
        const { loadBundle, drawOverlay } = await import("/runtime/index.js");
        const result = await (await loadBundle(folder)).predict(await (await fetch(photo)).blob());
        drawOverlay(new OffscreenCanvas(1, 1), result.pixels, result);
        return result.toJSON().votes;
      };
      onmessage = ({ data }) => diagnose(data).catch(String).then(postMessage);
    """)
    script = """(address, ...job) => new Promise((done, fail) => {
      const worker = Object.assign(new Worker(address), { onerror: (event) => fail(event.message) });
      worker.onmessage = ({ data }) => (worker.terminate(), done(data));
      worker.postMessage(job);
    })"""
    addresses = map(each_page.serve, [tmp_path / "worker.js", drawn / "lesion-vote", drawn / "leaf.png"])
    assert each_page.call(script, *addresses) == {"rust": 2, "mildew": 1}


@pytest.mark.parametrize("task", ["segment", "instances"])
def test_the_overlay_tints_each_lesion_as_pythons_does(page, drawn, task):
    script = """async (folder, pixels) => {
      const result = await (await edgeplant.loadBundle(folder)).predict(pixels);
      const canvas = document.createElement("canvas");
      const { fillText } = CanvasRenderingContext2D.prototype;
      const context = canvas.getContext("2d");
      const texts = [];
      context.fillText = (text, ...place) => (texts.push(text), fillText.call(context, text, ...place));
      edgeplant.drawOverlay(canvas, pixels, result, { names: { rust: "ferrugem" }, longest: 512 });
      return [context.getImageData(0, 0, canvas.width, canvas.height).data, texts];
    }"""
    rgba, texts = page.call(script, page.serve(drawn / task), pixels_for_page(cases.photo()))
    expected = draw_on(cases.photo(), edgeplant.load(drawn / task).predict(cases.photo()), 512)[..., ::-1]
    middles = (slice(44, None, 64), slice(32, None, 64))  # of the cells, below any tag that Python writes
    assert np.abs(rgba.reshape(384, 512, 4)[..., :3].astype(int) - expected)[middles][[1, 2, 4]].max() <= 2
    names = sorted(text.split()[0] for text in texts)
    assert names == (["ferrugem", "ferrugem", "mildew"] if task == "instances" else [])


def test_hashes_are_hashlibs(page):
    contents = [np.random.default_rng(0).integers(0, 256, size, np.uint8) for size in (0, 1, 55, 56, 63, 64, 65, 9999)]
    found = page.call("async (all) => all.map((await import('/runtime/sha256.js')).sha256)", contents)
    assert found == [hashlib.sha256(content).hexdigest() for content in contents]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_are_read_as_numpy_wrote_them(page, save):
    halves = np.array([[0, -1.5, 65504], [6e-8, -3e-5, np.inf]], np.float16)
    arrays = {"halves": halves, "none": np.zeros((0, 4), np.float32), "ids": np.array([3, -2]), "one": np.uint8(200)}
    file = io.BytesIO()
    save(file, **arrays)
    script = "async (bytes) => Object.fromEntries(await (await import('/runtime/npz.js')).readNpz(bytes))"
    found = page.call(script, np.frombuffer(file.getvalue(), np.uint8))
    assert {name: each["data"].reshape(each["dims"]).tolist() for name, each in found.items()} == {
        name: array.tolist() for name, array in arrays.items()
    }
