from edgeplant.tuning.stopping import Curve, is_hopeless


def test_only_a_training_far_behind_a_cheaper_one_is_hopeless():
    rival, behind = Curve([0.4, 0.3, 0.2, 0.1, 0.05], 5, parameters=10, flops=10), [0.9, 0.8, 0.7, 0.6]
    assert is_hopeless(Curve(behind, 10, 10, 20), [rival])
    assert not is_hopeless(Curve(behind[:3], 10, 10, 20), [rival])  # too early
    assert not is_hopeless(Curve(behind, 10, 9, 20), [rival])  # smaller
    assert not is_hopeless(Curve([0.9, 0.8, 0.7, 0.35], 10, 10, 20), [rival])  # level at that point of the schedule
