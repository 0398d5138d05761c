"""A photo's file must give the pixels that the Python runtime reads from it."""

import io
import struct

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from edgeplant.runtime.photos import read_photo
from tests.support.js_parity import textured
from tests.support.pages import PageError

DECODE = """(bytes, minSide) =>
  edgeplant.decodePhoto(new File([bytes], "leaf.jpg"), { minSide: minSide ?? undefined })"""
RNG = np.random.default_rng(0)
PICTURE = Image.fromarray(textured(RNG, (83, 61)))
SEE_THROUGH = Image.merge("RGBA", [*PICTURE.split(), Image.fromarray(RNG.choice(np.uint8([0, 9, 255]), (61, 83)))])


def saved(picture, kind, orientation=None, byte_order=">", **options):
    if orientation is not None:
        exif = Image.Exif()
        exif.endian = byte_order
        exif[0x010F] = "a camera"
        exif[0x0112] = orientation
        options["exif"] = exif.tobytes()
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def swapping_profile():
    """An ICC profile whose red is sRGB's green and the other way round, so that applying it shows."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"????").replace(b"gXYZ", b"rXYZ").replace(b"????", b"gXYZ")


def difference(page, contents, min_side=None):
    pixels = page.call(DECODE, np.frombuffer(contents, np.uint8), min_side)
    rgba = pixels["data"].reshape(pixels["height"], pixels["width"], 4)
    expected = read_photo(contents, min_side)[..., ::-1]
    assert rgba[..., :3].shape == expected.shape
    assert (rgba[..., 3] == 255).all()
    return np.abs(rgba[..., :3].astype(int) - expected)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF", "ignore:Palette images")
def test_files_of_every_form_give_the_same_pixels(each_page):
    icc = swapping_profile()
    files = {f"JPEG turned by {number}": saved(PICTURE, "JPEG", number) for number in range(10)}
    files |= {
        "little-endian EXIF": saved(PICTURE, "JPEG", 6, "<"),
        "turned by XMP": saved(PICTURE, "JPEG", xmp=b'<x tiff:Orientation="8"/>'),
        "damaged EXIF": saved(PICTURE, "JPEG", exif=b"Exif\0\0MM\0*\xff\xff\xff\x00"),
        "JPEG with a profile": saved(PICTURE, "JPEG", icc_profile=icc),
        "progressive": saved(PICTURE, "JPEG", 8, progressive=True),
        "grey JPEG": saved(PICTURE.convert("L"), "JPEG", 3),
        "CMYK": saved(PICTURE.convert("CMYK"), "JPEG"),
        "with a phone's trailer": saved(PICTURE, "JPEG") + b"a video" * 50,
        "PNG with a profile": saved(PICTURE, "PNG", 6, icc_profile=icc),
        "PNG with alpha": saved(SEE_THROUGH, "PNG", 5),
        "PNG with a clear colour": saved(PICTURE.convert("P"), "PNG", transparency=bytes(256)),
        "WebP with a profile": saved(PICTURE, "WEBP", 6, icc_profile=icc),
        "WebP with alpha": saved(SEE_THROUGH, "WEBP", lossless=True, exact=True),
        "BMP": saved(PICTURE, "BMP"),
        "wider than a block": saved(PICTURE.resize((4200, 20)), "JPEG", 7),
        "taller than a block": saved(SEE_THROUGH.resize((20, 600), Image.Resampling.NEAREST), "PNG", 3),
    }
    assert [name for name, contents in files.items() if difference(each_page, contents).any()] == []


@pytest.mark.parametrize("sampling", ["420", "422", "440", "411", "444", "grey"])
def test_a_cameras_jpeg_is_reduced_to_the_bit(page, sampling):
    rng = np.random.default_rng(1)
    for restart_interval, quality in ((0, 95), (3, 100), (1, 40)):
        bgr = textured(rng, tuple(rng.integers(64, 130, 2).tolist()))
        options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_RST_INTERVAL, restart_interval]
        options += [cv2.IMWRITE_JPEG_OPTIMIZE, int(quality == 100)]
        if sampling != "grey":
            options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")]
        contents = cv2.imencode(".jpg", bgr[..., 0] if sampling == "grey" else bgr, options)[1].tobytes()
        for factor in (2, 4, 8):
            assert not difference(page, contents, min(bgr.shape[:2]) // factor).any(), (factor, quality)


@pytest.mark.parametrize("options", [{"progressive": True, "subsampling": 0}, {"keep_rgb": True}])
def test_any_other_jpeg_is_reduced_nearly_alike(page, options):
    assert difference(page, saved(PICTURE, "JPEG", 6, **options), min_side=15).mean() < 1


def test_a_jpeg_with_changed_bytes_is_decoded_or_refused_as_a_photo(page):
    rng = np.random.default_rng(0)
    whole = np.frombuffer(saved(PICTURE, "JPEG", 6), np.uint8)
    files = np.tile(whole, (60, 1))
    for contents in files:
        contents[rng.integers(200, 900, 2)] = rng.integers(0, 256, 2)
    script = """(files) => Promise.all(files.map((bytes) =>
      edgeplant.decodePhoto(new Blob([bytes]), { minSide: 15 }).then(() => "decoded", (error) => error.name)))"""
    assert set(page.call(script, list(files))) == {"decoded", "PhotoError"}


def with_size(jpeg, width, height):
    at = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:at] + struct.pack(">HH", height, width) + jpeg[at + 4 :]


REFUSED = {
    "the JPEG is damaged or cut short": saved(PICTURE, "JPEG")[:-300],
    "the PNG is damaged or cut short": saved(PICTURE, "PNG")[:-300],
    "over 200 megapixels": with_size(saved(PICTURE, "JPEG"), 20_000, 20_000),
    "of a kind that this browser does not open; save it as a JPEG": b"class,photo\n",
    "it is damaged": b"",
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_file_that_is_no_whole_photo_is_refused_by_name(each_page, reason):
    with pytest.raises(PageError, match=f"PhotoError: leaf.jpg cannot be read: .*{reason}"):
        each_page.call(DECODE, np.frombuffer(REFUSED[reason], np.uint8), None)


def test_a_canvas_that_gives_noise_is_refused(page):
    script = """async (bytes) => {
      const { prototype } = OffscreenCanvasRenderingContext2D;
      const { getImageData } = prototype;
      prototype.getImageData = (x, y, width, height) => new ImageData(width, height);
      await edgeplant.decodePhoto(new Blob([bytes])).finally(() => (prototype.getImageData = getImageData));
    }"""
    with pytest.raises(PageError, match="Allow this page to read canvas data"):
        page.call(script, np.frombuffer(saved(PICTURE, "JPEG"), np.uint8))
