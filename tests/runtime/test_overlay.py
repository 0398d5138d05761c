import itertools

import numpy as np

from edgeplant.runtime.overlay import Tags


def test_captions_of_boxes_that_pile_up_stay_in_the_picture_and_cover_no_other():
    rng = np.random.default_rng(0)
    for _ in range(20):
        tags = Tags(np.zeros((200, 320, 3), np.uint8))
        for left, top in rng.integers(0, 300, 2) + rng.integers(-10, 10, (8, 2)):
            tags.write("late blight 91%", [left, top - 120, left + 60, top], (255, 255, 255))
        covered = np.zeros((200, 320), int)
        for left, top, right, bottom in tags.taken:
            covered[top:bottom, left:right] += 1
        assert covered.max() == 1
        assert covered.sum() == sum((right - left) * (bottom - top) for left, top, right, bottom in tags.taken)


def test_three_boxes_on_one_fruit_all_keep_their_caption():
    tags = Tags(np.zeros((200, 320, 3), np.uint8))
    for name in itertools.repeat("ripe", 3):
        tags.write(name, [50, 50, 150, 150], (255, 255, 255))
    assert len(tags.taken) == 3
