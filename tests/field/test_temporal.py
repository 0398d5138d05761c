"""Frames to observations, with a model whose answers are known: it finds painted spots by their colour."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeplant import field
from edgeplant.field.judging import Judge
from edgeplant.field.motion import MotionEstimator
from edgeplant.field.tracks import match
from edgeplant.runtime import quality
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.photos import find_photos, read_photo
from edgeplant.runtime.results import Result
from edgeplant.runtime.segments import ClassMap, Segments, Severity
from tests.support.scenes import held, leaf
from tests.support.scripted import CLASSES, Scripted, driven, row_of_plants, spotting


def observe(model, frames, fps=30):
    heard = []
    field.run(model, (field.Frame(frame, index / fps) for index, frame in enumerate(frames)), callback=heard.append)
    return heard


def saying(answers):
    """A classifier that gives these (label, confidence) in turn."""
    answers = iter(answers)

    def answer(_):
        label, sure = next(answers)
        return Result(CLASSES, np.where(np.array(CLASSES) == label, sure, (1 - sure) / 2), (label,))

    return Scripted(answer, Postprocess("softmax"))


@pytest.mark.parametrize(("step", "fps"), [(6, 30), (25, 30), (70, 4)])
def test_each_spot_that_the_camera_passes_is_one_finding(step, fps):
    rng = np.random.default_rng(step)
    noise = {"misses": 0.1, "flips": 0.05, "ghosts": 0.1} if fps == 30 else {}
    heard = observe(spotting(rng, **noise), driven(row_of_plants(rng, spots=15), step), fps)
    last = {each.id: each for each in heard}
    assert [(each.status, each.label) for each in last.values()] == [("finding", "rust")] * 15
    for each in last.values():
        ((left, _, right, _),) = (box["xyxy"] for box in each.boxes)
        assert 0 <= left < right <= 320 and each.time == (each.frame - 1) / fps


def test_a_spot_that_moves_before_a_still_camera_is_one_finding():
    ground = row_of_plants(np.random.default_rng(0), length=320)
    frames = (cv2.circle(ground.copy(), (20 + 9 * index, 90), 7, (20, 110, 235), -1) for index in range(30))
    assert [each.label for each in observe(spotting(np.random.default_rng(0)), frames)] == ["rust"]


def test_another_leaf_in_the_same_place_is_another_finding():
    rng = np.random.default_rng(0)
    views = (cv2.circle(row_of_plants(rng, length=320), (99, 90), 7, (20, 110, 235), -1) for _ in range(3))
    assert len(observe(spotting(rng), (view for view in views for _ in range(20)))) == 3


@pytest.mark.parametrize("passing", [["rust"] * 4, ["rust", "rust", "healthy"] * 30])
def test_a_long_healthy_stretch_does_not_outvote_a_disease(passing):
    labels = ["healthy"] * 100 + passing + ["healthy"] * 20
    heard = observe(saying((label, 0.99) for label in labels), [leaf("rust")] * len(labels))
    assert [each.label for each in heard] == ["healthy", "rust", "healthy"]


def test_a_flickering_label_is_one_finding_and_a_lasting_change_is_another():
    flickering = [("mildew" if index % 7 in (4, 5) else "rust", 0.95) for index in range(30)]
    heard = observe(saying(flickering + [("healthy", 0.9)] * 30), held(leaf("rust"), 60))
    assert [(each.status, each.label) for each in heard] == [("finding", "rust"), ("healthy", "healthy")]
    assert heard[0].frame == 3  # at once, while a robot can still act


def test_low_confidence_is_unsure_and_is_revised_once_it_is_sure():
    (only,) = observe(saying([("healthy", 0.45)] * 60), held(leaf("rust"), 60))
    assert (only.status, only.label) == ("unsure", "healthy")
    first, second = observe(saying([("rust", 0.5)] * 40 + [("rust", 0.99)] * 60), held(leaf("rust"), 100))
    assert (first.status, second.status, second.id, second.was) == ("unsure", "finding", first.id, "unsure")


def test_new_leaves_with_the_same_disease_are_new_findings():
    rng = np.random.default_rng(0)
    views = [frame for _ in range(3) for frame in held(row_of_plants(rng, length=320), 20)]
    assert len(observe(saying([("rust", 0.9)] * 60), views)) == 3
    assert len(observe(saying([("rust", 0.9)] * 999), driven(row_of_plants(rng, length=320 * 6 - 60), 10))) == 3


def test_unusable_frames_are_never_healthy_and_a_jolt_splits_no_finding():
    good = list(held(leaf("rust"), 10))
    flawed = {"dark": good[0] // 9, "glare": cv2.add(good[0], (170,) * 3), "blurred": cv2.blur(good[0], (31, 31))}
    frames = good + [frame for each in flawed.values() for frame in [each] * 8] + good
    heard = observe(saying([("healthy", 0.9)] * 20), frames)
    assert [(each.status, each.reason) for each in heard] == [("healthy", None), *(("unusable", why) for why in flawed)]


@pytest.mark.parametrize("folder", ["coffee-leaves/val", "coffee-symptoms/val", "plantdoc/valid"])
def test_real_photos_pass_and_spoiled_ones_do_not(real_data, folder):
    photos = [read_photo(path) for path in find_photos(real_data / folder)[::4]]
    spoilers = {
        None: lambda bgr: bgr,
        "dark": lambda bgr: bgr // 8,
        "glare": lambda bgr: cv2.convertScaleAbs(bgr, alpha=2, beta=150),
        "blurred": lambda bgr: cv2.blur(bgr, (max(bgr.shape) // 12,) * 2),
    }
    for flaw, spoil in spoilers.items():
        assert np.mean([quality.flaw(quality.thumbnail(spoil(photo))) == flaw for photo in photos]) >= 0.95, flaw


def test_pale_close_ups_are_no_glare(real_data):
    photos = (read_photo(path, min_side=300) for path in find_photos(real_data / "soy-rust" / "original_images"))
    assert {quality.flaw(quality.thumbnail(photo)) for photo in photos} == {None}


def test_which_answers_are_disease():
    judge = Judge(["Tomato___healthy", "unhealthy", "not healthy", "Apple leaf", "leaf"], ["apple LEAF"], 0.5)
    assert judge.diseases == {"unhealthy", "not healthy"}
    classes = ("background", "leaf", "rust")
    for pixels, status in (([0] * 4, "nothing"), ([0, 1, 1, 1], "healthy"), ([0, 1, 1, 2], "finding")):
        segments = Segments(classes, ClassMap.of(np.array([pixels])), Severity((2,), (1,)))
        assert Judge(classes, (), 0.5)(Result.of_segments(segments, np.ones(3))).status == status
    assert Judge(CLASSES, (), 0.5)(Result(CLASSES, np.zeros(3), (), votes={})).status == "unsure"


@given(st.permutations(range(12)), st.integers(0, 12), st.floats(-3, 3))
def test_matching_undoes_any_order(order, kept, nudge):
    boxes = np.array([(40.0 * index, 0, 40 * index + 12, 12) for index in range(12)])
    assert match(boxes, boxes[order[:kept]].reshape(-1, 4) + nudge) == dict(enumerate(order[:kept]))


def test_unrelated_views_are_cuts_even_where_phase_correlation_runs_wild():
    """Between about one pair in a hundred, it reports a shift that is larger than the picture."""
    rng = np.random.default_rng(0)
    estimate = MotionEstimator()
    motions = [estimate(rng.integers(20, 170, (30, 40), np.uint8)) for _ in range(1000)]
    assert all(motion.shift_xy is None for motion in motions)
    assert np.mean([motion.cut for motion in motions]) > 0.95
