"""The JavaScript runtime knows every setting that Python can write, and refuses any other."""

import dataclasses
import json

import pytest

from edgeplant.runtime import references
from edgeplant.runtime.colours import Colours
from edgeplant.runtime.decode import DECODERS, Postprocess
from edgeplant.runtime.engines.spec import INPUT_DTYPES, INPUT_LAYOUTS, InputFormat
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.manifest import NEWEST_MANIFEST_VERSION
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.products import Product
from edgeplant.runtime.segments import Severity
from edgeplant.runtime.vote import WEIGHTS, Vote
from edgeplant.web.support import browser_engines
from tests.support.js_parity import entry_of, manifest_text
from tests.support.pages import PageError

PARSE = "async (text) => (await import('/runtime/manifest.js')).parseManifest(new TextEncoder().encode(text))"
REQUIRED = "required"


def exported(page, module, name):
    script = "async (module, name) => JSON.stringify((await import(module))[name], (_, value) => value === undefined"
    return json.loads(page.call(f"{script} ? '{REQUIRED}' : value)", f"/runtime/{module}.js", name))


def defaults_of(kind):
    fields = dataclasses.fields(kind)
    return json.loads(json.dumps({f.name: REQUIRED if f.default is dataclasses.MISSING else f.default for f in fields}))


def test_it_has_every_setting_of_pythons_with_the_same_default(page):
    """If this fails, port the new setting to edgeplant/web/runtime/, and compare it in the tests beside this one."""
    kinds = {"preprocess": Preprocess, "postprocess": Postprocess, "severity": Severity, "colours": Colours}
    expected = {name: defaults_of(kind) for name, kind in (kinds | {"vote": Vote, "input": InputFormat}).items()}
    expected["input"]["size_wh"] = expected["preprocess"].pop("size_wh")
    assert exported(page, "manifest", "SETTINGS") == expected
    assert exported(page, "manifest", "NEWEST_MANIFEST_VERSION") == NEWEST_MANIFEST_VERSION
    choices = exported(page, "manifest", "CHOICES")
    assert [tuple(choices[key]) for key in ("dtype", "layout", "weight")] == [INPUT_DTYPES, INPUT_LAYOUTS, WEIGHTS]


def test_it_has_every_decoder_of_pythons(page):
    def traits(decoder):
        all_traits = {
            "givesBoxes": Product.BOXES in decoder.produces,
            "rankedRows": decoder.ranked_rows,
            "suppresses": decoder.suppresses,
            "sparseScores": decoder.sparse_scores,
        }
        return {name: True for name, has in all_traits.items() if has}

    assert exported(page, "decoders", "DECODERS") == {kind: traits(decoder) for kind, decoder in DECODERS.items()}


def test_it_takes_the_engines_that_python_says_it_does(page):
    precisions = {name: list(ENGINES[name].precisions) for name in browser_engines()}
    assert exported(page, "manifest", "ENGINES") == precisions
    tolerances = exported(page, "references", "TOLERANCES")
    assert all(tolerances[each] <= references.TOLERANCES[each] for own in precisions.values() for each in own)


def edited(path, value):
    """A classifier's manifest with the value at a dotted path changed, or with None, removed."""
    document = json.loads(manifest_text([entry_of(Preprocess((32, 32)), Postprocess("softmax"))], ["a", "b"]))
    *parents, key = path.split(".")
    place = document
    for parent in parents:
        place = document["models"][0] if parent == "model" else place[parent]
    place[key] = value
    if value is None:
        del place[key]
    return json.dumps(document)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("format_version", 99, "has format version 99, which this JavaScript runtime does not know"),
        ("format_version", None, "edgeplant did not write it"),
        ("classes", None, "it lacks classes"),
        ("vote", {"weight": "count"}, "it lists 1 models, and needs 2"),
        ("vote", {"quorum": 2}, "the setting vote.quorum"),
        ("model.engine", "openvino", "for openvino in fp32. Export it again with --engine onnxruntime"),
        ("model.precision", "bf16", "A browser cannot run this bundle"),
        ("model.input.dtype", "float16", '"float16" for input.dtype'),
        ("model.preprocess.sharpen", True, "the setting preprocess.sharpen"),
        ("model.preprocess.resize", "mirror", '"mirror" for preprocess.resize'),
        ("model.preprocess.crop_pct", 2, "must be from 0 to 1"),
        ("model.preprocess.tile_wh", [0, 8], "cannot overlap"),
        ("model.postprocess.kind", "keypoints", '"keypoints" for postprocess.kind'),
        ("model.postprocess.kind", "yolo", "no least confidence"),
        ("model.postprocess.temperature", 0, "must be above 0"),
        ("model.postprocess.severity", {"lesions": [1], "stems": [2]}, "the setting severity.stems"),
    ],
)
def test_what_it_does_not_know_is_refused(page, path, value, message):
    with pytest.raises(PageError, match=f"EdgeplantError: .*{message}"):
        page.call(PARSE, edited(path, value))


def test_a_manifest_from_before_votes_and_reduced_jpegs_is_read(page):
    document = json.loads(edited("model.preprocess.reduced_jpeg", None))
    del document["vote"], document["models"][0]["classes"], document["models"][0]["references"]
    manifest = page.call(PARSE, "\ufeff" + json.dumps(document))
    (model,) = manifest["models"]
    assert (manifest["vote"], model["classes"], model["references"]) == (None, [], "references.npz")
    assert model["preprocess"]["reduced_jpeg"] is False
