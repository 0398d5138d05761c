import io
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.photos import find_photos, read_header, read_photo
from tests.support.dataset_files import photo, photos

pillow_heif.register_heif_opener()
CORNERS = np.array([[(250, 10, 10), (10, 250, 10)], [(10, 10, 250), (240, 240, 20)]], np.uint8)
PICTURE = Image.fromarray(CORNERS.repeat(32, axis=0).repeat(48, axis=1))


def assert_shows(pixels, image):
    expected = np.asarray(image.convert("RGB"))[..., ::-1]
    assert (pixels.shape, pixels.dtype) == (expected.shape, np.uint8)
    assert np.abs(pixels.astype(int) - expected).mean() < 6


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "lzw.tiff", "heic"])
def test_upright(suffix, orientation, tmp_path):
    stored = PICTURE.copy()
    stored.getexif()[0x0112] = orientation
    options = {"compression": "tiff_lzw"} if "lzw" in suffix else {}
    PICTURE.save(path := tmp_path / f"leaf.{suffix}", exif=stored.getexif().tobytes(), **options)
    upright = ImageOps.exif_transpose(stored)
    assert read_header(path).size_wh == upright.size
    assert_shows(read_photo(path), upright)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "jpg"), ("CMYK", "jpg"), ("CMYK", "tif"), ("RGBA", "png"), ("RGBA", "webp"), ("LA", "png"), ("P", "png"),
     ("1", "png"), ("RGB", "bmp"), ("RGBA", "heic")],
)  # fmt: skip
def test_modes(mode, suffix, tmp_path):
    PICTURE.convert(mode).save(path := tmp_path / f"葉.{suffix}")
    assert_shows(read_photo(path), PICTURE.convert(mode))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_sixteen_bits(mode, suffix, tmp_path):
    pixels = np.asarray(PICTURE.convert(mode)).astype(np.uint16) * 257
    cv2.imwrite(str(path := tmp_path / f"leaf.{suffix}"), pixels[..., ::-1] if mode == "RGB" else pixels)
    assert_shows(read_photo(path), PICTURE.convert(mode))


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
@pytest.mark.parametrize("suffix", ["jpg", "progressive.jpg", "png", "webp", "tiff", "bmp", "heic"])
def test_a_photo_cut_short_is_an_error(suffix, share, tmp_path):
    path = photo(tmp_path / f"leaf.{suffix}", (128, 96))
    if "progressive" in suffix:
        Image.open(io.BytesIO(path.read_bytes())).save(path, progressive=True)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    for min_side in (None, 16):
        with pytest.raises(PhotoError):
            read_photo(path, min_side)


def test_a_video_is_sent_on_to_the_field_loop(tmp_path):
    (path := tmp_path / "row.MP4").write_bytes(b"\0\0\0\x18ftypmp42" + bytes(64))
    with pytest.raises(PhotoError, match="field run"):
        read_photo(path)


def test_trailing_bytes_and_a_wrong_extension_are_fine(tmp_path):
    PICTURE.save(path := tmp_path / "leaf.png", "JPEG")
    path.write_bytes(path.read_bytes() + b"a phone's video" * 99)
    assert_shows(read_photo(path), PICTURE)
    assert read_photo(path, min_side=16).shape == (16, 24, 3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")  # pytest resets our own filter
@pytest.mark.parametrize("side", [14_143, 60_000])
def test_over_200_megapixels_is_refused_from_the_header(side, tmp_path):
    PICTURE.save(path := tmp_path / "huge.png")
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    path.write_bytes(path.read_bytes()[:12] + header + struct.pack(">I", zlib.crc32(header)) + path.read_bytes()[33:])
    for read in (read_header, read_photo):
        with pytest.raises(PhotoError, match="200 megapixels"):
            read(path)


def test_finding_photos(tmp_path):
    photos(tmp_path, "b/1.JPeG", "a.png", "._a.png", ".cache/1.jpg", "__MACOSX/1.jpg")
    (tmp_path / "b/up").symlink_to(tmp_path)
    assert find_photos(tmp_path) == [tmp_path / "a.png", tmp_path / "b/1.JPeG"]


def test_avif_is_read_upright(tmp_path):
    stored = Image.new("RGB", (64, 32), "blue")
    stored.paste("red", (0, 0, 32, 32))
    exif = Image.Exif()
    exif[0x0112] = 6  # a quarter turn clockwise, which brings the left half to the top
    stored.save(tmp_path / "web.avif", exif=exif)
    (path,) = find_photos(tmp_path)
    pixels = read_photo(path)
    assert read_header(path).size_wh == pixels.shape[1::-1] == (32, 64)
    assert (pixels[8, 16].argmax(), pixels[56, 16].argmax()) == (2, 0)


def test_a_git_lfs_pointer_is_called_one(tmp_path):
    (tmp_path / "a.jpg").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(PhotoError, match="git lfs pull"):
        read_photo(tmp_path / "a.jpg")
