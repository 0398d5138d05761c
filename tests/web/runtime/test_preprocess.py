"""A model must get the very bytes that the Python runtime gives it."""

import cv2
import numpy as np
import PIL
import pytest

from edgeplant.data.synthetic import draw_leaf
from edgeplant.runtime import quality
from edgeplant.runtime.colours import palette_of
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.preprocess import Preprocess
from tests.support.js_parity import entry_of, manifest_text, pixels_for_page, textured

INPUTS = """async (manifest, pixels) => {
  const { parseManifest } = await import("/runtime/manifest.js");
  const { layoutOf } = await import("/runtime/layout.js");
  const { inputOf } = await import("/runtime/preprocess.js");
  const { rasterOf } = await import("/runtime/raster.js");
  const { preprocess, input } = parseManifest(new TextEncoder().encode(manifest)).models[0];
  const { windows } = layoutOf(preprocess, input.size_wh, [pixels.width, pixels.height]);
  return windows.map((window) => [window.xyxy, inputOf(preprocess, input.size_wh, rasterOf(pixels), window)]);
}"""
REDUCTIONS = """async (manifest, sizes) => {
  const { parseManifest } = await import("/runtime/manifest.js");
  const { reductionOf } = await import("/runtime/layout.js");
  const { preprocess, input } = parseManifest(new TextEncoder().encode(manifest)).models[0];
  return sizes.map((photoWh) => reductionOf(preprocess, input.size_wh, photoWh));
}"""
EXACT = {
    "stretch": {},
    "plain bilinear": {"antialias": False},
    "letterbox": {"resize": "letterbox"},
    "bgr": {"resize": "letterbox", "color": "bgr"},
    "tiles": {"tile_wh": (90, 70), "tile_overlap": 0.3},
    "letterboxed tiles": {"resize": "letterbox", "tile_wh": (120, 120)},
    "crop": {"resize": "crop", "crop_pct": 0.875},
    "stretched crop": {"crop_pct": 0.9},
    "pillow bicubic": {"resize": "crop", "crop_pct": 0.95, "pillow_filter": "bicubic"},
    "pillow bilinear": {"pillow_filter": "bilinear"},
    "grey world": {"grey_world": True, "resize": "letterbox"},
    "clahe 4": {"clahe": 4, "resize": "letterbox"},
    "clahe 8": {"clahe": 8},
}


def manifest_of(preprocess):
    return manifest_text([entry_of(preprocess, Postprocess("softmax"))], ["any"])


def differences(page, settings, rounds):
    """Yield by how much each byte of the inputs differs, for photos from far smaller than an input to far larger."""
    rng = np.random.default_rng(0)
    for number in range(rounds):
        size_wh = tuple((rng.integers(2, 7, 2) * 8 + rng.integers(0, 2) * rng.integers(0, 8, 2)).tolist())
        zooms = rng.choice([0.1, 0.6, 1.5, 2.5, 3.3, 5], 2) if number > 3 else np.full(2, number + 1)
        photo_wh = tuple((zooms * size_wh + (number > 3) * rng.integers(0, 4, 2)).astype(int).tolist())
        preprocess = Preprocess(size_wh, **settings)
        bgr = textured(rng, photo_wh)
        boxes, inputs = zip(*page.call(INPUTS, manifest_of(preprocess), pixels_for_page(bgr)), strict=True)
        assert list(map(tuple, boxes)) == [window.xyxy for window in preprocess.layout(photo_wh).windows]
        yield np.abs(np.concatenate(inputs).astype(int) - preprocess(bgr).ravel())


@pytest.mark.parametrize("name", EXACT)
def test_inputs_are_the_same_to_the_bit(page, name):
    if "pillow_filter" in EXACT[name] and int(PIL.__version__.partition(".")[0]) < 13:
        pytest.skip("install Pillow 13 or later: earlier ones round otherwise")
    rounds = 40 if name == "stretch" else 12
    assert [int(each.max()) for each in differences(page, EXACT[name], rounds)] == [0] * rounds


def test_retinex_differs_only_by_the_rounding_of_floats(page):
    found = np.concatenate(list(differences(page, {"retinex": True, "grey_world": True, "resize": "letterbox"}, 16)))
    assert found.max() <= 1
    assert found.mean() < 0.005


@pytest.mark.parametrize("settings", [{}, {"resize": "letterbox"}, EXACT["crop"], EXACT["tiles"]])
@pytest.mark.parametrize("side", [48, 640])
def test_a_jpeg_shrinks_by_the_same_factor(page, settings, side):
    preprocess = Preprocess((side, side), reduced_jpeg=True, **settings)
    sizes = [[4032, 3024], [1440, 1439], [1440, 1440], *np.random.default_rng(0).integers(500, 9000, (60, 2)).tolist()]
    expected = [preprocess.reduction(tuple(size_wh)) for size_wh in sizes]
    assert page.call(REDUCTIONS, manifest_of(preprocess), sizes) == expected


def test_palettes_are_the_same(page):
    rgb = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    rgb[:20] = rgb[:20, :, :1]
    found = page.call("async (rgb) => (await import('/runtime/colours.js')).paletteOf(rgb)", rgb)
    assert found == pytest.approx(palette_of(rgb).tolist(), abs=1e-7)


def test_photos_have_the_same_flaws(page):
    script = """async (pixels) => {
      const { isBlank } = await import("/runtime/quality.js");
      return [edgeplant.flawOf(pixels), isBlank((await import("/runtime/raster.js")).rasterOf(pixels))];
    }"""
    rng = np.random.default_rng(0)
    leaf = draw_leaf("rust", rng, 260)[:200]
    photos = [cv2.convertScaleAbs(leaf, alpha=gain) for gain in np.geomspace(0.05, 1, 12)]
    photos += [cv2.convertScaleAbs(leaf, beta=lift) for lift in range(60, 240, 15)]
    photos += [cv2.blur(leaf, size) for length in range(3, 40, 5) for size in ((length, 1), (1, length))]
    photos += [leaf[:1, :1], leaf[:5], leaf[:, :7]]
    expected = [[quality.flaw(quality.thumbnail(bgr)), quality.is_blank(bgr)] for bgr in photos]
    assert {flaw for flaw, _ in expected} == {None, "dark", "glare", "blurred"}
    assert [page.call(script, pixels_for_page(bgr)) for bgr in photos] == expected
