import io

import cv2
import numpy as np
import pytest
from PIL import Image

from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.photos import read_photo

KINDS = [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_rows": 1}]


def jpeg_of(pixels, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=90, **options)
    return file.getvalue()


@pytest.fixture(scope="module")
def pixels():
    return np.random.default_rng(0).integers(0, 255, (60, 80, 3), np.uint8).repeat(4, 0).repeat(4, 1)


@pytest.mark.parametrize("options", KINDS)
@pytest.mark.parametrize("size", [512, 4096])
def test_a_zeroed_block_is_refused_wherever_it_harms_the_picture(pixels, options, size):
    whole = jpeg_of(pixels, **options)
    for start in range(1024, len(whole) - size, 3072):
        try:
            read = read_photo(whole[:start] + bytes(size) + whole[start + size :])
        except PhotoError as error:
            assert "damaged" in error.reason
        else:  # a progressive JPEG's last bits of precision decode whatever they are
            assert options == {"progressive": True} and cv2.PSNR(read, read_photo(whole)) > 30


@pytest.mark.parametrize("options", KINDS)
def test_zeros_that_belong_there_are_no_damage(pixels, options):
    flat = np.zeros((1200, 1200, 3), np.uint8)
    flat[600:640, 600:640] = pixels[:40, :40]
    photo = jpeg_of(pixels, comment=bytes(600), **options)
    for sound in (
        jpeg_of(flat, **options),
        photo + bytes(600) + b"a phone's video",
        photo[:-2] + bytes(600) + photo[-2:],
    ):
        assert read_photo(sound).ndim == 3
