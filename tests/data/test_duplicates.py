from unittest import mock

import cv2
import numpy as np
import pytest

from edgeplant.data import duplicates
from edgeplant.data.duplicates import find_duplicates
from edgeplant.runtime.photos import find_photos
from tests.support.pictures import sample, save, texture

EDITS = {
    **{f"turned {turns}": lambda photo, turns=turns: np.rot90(photo, turns) for turns in range(4)},
    **{f"flipped {turns}": lambda photo, turns=turns: np.rot90(photo[::-1], turns) for turns in range(4)},
    "shrunk": lambda photo: cv2.resize(photo, (70, 50), interpolation=cv2.INTER_AREA),
    "brightened": lambda photo: cv2.convertScaleAbs(photo, alpha=1.15, beta=10),
    "cropped all round": lambda photo: photo[6:-6, 6:-6],
    "cropped at one side": lambda photo: photo[:, 6:],
}


def sets_among(folder, pictures):
    samples = [sample(save(folder / f"{name}.jpg", pixels, 70).name, folder) for name, pixels in pictures.items()]
    return {tuple(each.path.stem for each in members) for members in find_duplicates(samples).sets}


def test_edited_copies_are_found_among_other_photos(tmp_path):
    pictures = {str(number): texture(number) for number in range(150)}
    pictures |= {name: edit(texture(number)) for number, (name, edit) in enumerate(EDITS.items())}
    assert sets_among(tmp_path, pictures) == {(str(number), name) for number, name in enumerate(EDITS)}


def test_smooth_leaves_of_one_shape_are_told_apart_by_their_spots(tmp_path):
    def leaf(spot, colour=(30, 50, 90)):
        pixels = cv2.ellipse(np.full((128, 128, 3), 230, np.uint8), (64, 64), (55, 30), 0, 0, 360, (40, 140, 50), -1)
        return cv2.circle(pixels, spot, 5, colour, -1)

    pictures = {str(x): leaf((x, 60)) for x in (25, 40, 55)} | {"red": leaf((25, 60), (40, 50, 225))}
    assert sets_among(tmp_path, pictures | {"copy": cv2.resize(leaf((40, 60)), (200, 200))}) == {("40", "copy")}


def test_blank_photos_match_only_their_own_colour_and_are_examined_once(tmp_path):
    for value in (0, 255):
        save(tmp_path / f"{value}.png", np.full((1, 40, 3), value, np.uint8))
    with mock.patch.object(duplicates, "_same_picture", wraps=duplicates._same_picture) as compare:
        sets = find_duplicates([sample(f"{value}.png", tmp_path) for value in (0, 255) * 300]).sets
    assert [[each.name for each in members] for members in sets] == [["0.png"] * 300, ["255.png"] * 300]
    assert compare.call_count <= 4


def test_many_near_copies_make_one_set_in_linear_work(tmp_path):
    random = np.random.default_rng(0)
    pictures = {str(n): texture(1) // 2 + random.integers(0, 12, (96, 96, 3), np.uint8) for n in range(150)}
    with mock.patch.object(duplicates, "_same_picture", wraps=duplicates._same_picture) as compare:
        assert sets_among(tmp_path, pictures) == {tuple(pictures)}
    assert compare.call_count < 2 * 150


@pytest.mark.parametrize("folder", ["coffee-leaves/test", "coffee-symptoms/val", "plantvillage/Apple___healthy"])
def test_different_leaves_on_plain_backgrounds_are_not_chained(real_data, folder):
    """Their makers photographed a few leaves twice; a chain of look-alikes would hold many."""
    sets = find_duplicates([sample(path.name, path.parent) for path in find_photos(real_data / folder)]).sets
    assert sum(map(len, sets)) <= 2
