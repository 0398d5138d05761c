import numpy as np
import pytest

from edgeplant.metrics.active_learning import choose, of_boxes, of_one_label, of_pixels, of_several_labels


def test_uncertainty_is_highest_where_an_answer_could_go_either_way():
    assert of_one_label(np.array([[0.45, 0.1, 0.45], [0.7, 0.2, 0.1], [0, 1, 0]])) == pytest.approx([1, 0.5, 0])
    assert of_several_labels(np.array([0.1, 0.95]), np.array([0.2, 0.5])) == pytest.approx(0.5)
    assert of_boxes(np.full(9, 0.3), 0.3) == pytest.approx(1)
    assert of_boxes(np.array([]), 0.3) == of_boxes(np.array([1.0]), 0.3) == 0
    assert of_pixels(np.array([[[0.0, 50.0]], [[0.0, 0.0]]])) == pytest.approx(0.5)


def test_a_different_photo_comes_before_a_more_uncertain_look_alike():
    uncertainty = np.array([0.6, 0.99, 1.0, 0.7])
    descriptors = np.array([[0.0, 0.99], [0.99, 0.0], [1.0, 0.0], [0.0, 1.0]])
    assert choose(uncertainty, descriptors, 2) == [2, 3]
    assert choose(uncertainty, descriptors, 10) == [2, 1, 3, 0]


def test_photos_without_doubt_or_difference_are_each_chosen_once():
    assert choose(np.zeros(5), np.array([[0.0], [0.0], [0.0], [0.0], [1.0]]), 3) == [0, 1, 4]
