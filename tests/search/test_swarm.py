import math
from collections import Counter

import moocore
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeplant.search.mopso import Mopso
from edgeplant.search.pareto import crowding_distance, dominates, on_front, pruned_front
from edgeplant.search.space import Space, value_at, values_of
from edgeplant.store.search_settings import VariableSettings as Variable
from tests.support.spaces import MIXED, POINTS


@given(POINTS)
def test_the_front_is_what_no_point_dominates(points):
    expected = {tuple(point) for point in points if not any(dominates(other, point) for other in points)}
    assert sorted(map(tuple, points[on_front(points)])) == sorted(expected)


@given(POINTS)
def test_pruning_keeps_the_ends_of_the_front(points):
    kept = pruned_front(points, 6)
    assert len(kept) == min(6, on_front(points).sum())
    assert np.array_equal(points[kept].min(axis=0), points.min(axis=0))


def test_crowding_distance_by_hand():
    points = np.array([[0, 10], [1, 6], [2, 5], [8, 0]], float)
    assert crowding_distance(points).tolist() == [math.inf, 2 / 8 + 5 / 10, 7 / 8 + 6 / 10, math.inf]
    assert pruned_front(points, 3).tolist() == [0, 2, 3]


@given(st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_every_position_decodes_to_values_of_the_space(position):
    settings = MIXED.decode(np.array(position))
    assert settings["depth"] in range(1, 10)
    assert 1e-5 <= settings["rate"] <= 1
    assert ("extra" in settings) == (settings["kind"] == "c")


def test_scales():
    positions = (np.arange(900) + 0.5) / 900
    assert set(Counter(value_at(MIXED.variables["depth"], float(at)) for at in positions).values()) == {100}
    assert value_at(MIXED.variables["rate"], 0.4) == 1e-3
    assert values_of(Variable(low=0.001, high=0.1, log=True, steps=3)) == [0.001, 0.01, 0.1]
    with pytest.raises(ValueError, match="listed before"):
        Space({"extra": MIXED.variables["extra"]})


def optimise(swarm, problem, evaluations):
    for _ in range(evaluations):
        proposal = swarm.ask()
        swarm.tell(proposal, *problem(proposal.settings))
    return swarm.front


def test_the_swarm_finds_the_known_front_of_zdt1():
    def zdt1(settings):
        first, *rest = settings.values()
        g = 1 + 9 * np.mean(rest)
        return ((first, g * (1 - math.sqrt(first / g))),)

    space = Space({f"x{index}": Variable(low=0.0, high=1.0) for index in range(10)})
    front = optimise(Mopso(space, particles=20, seed=0), zdt1, 2000)
    assert len(front) == 50
    assert moocore.hypervolume([objectives for _, objectives in front], ref=[1, 1]) > 0.96 * 2 / 3


@pytest.mark.parametrize("seed", range(3))
def test_the_swarm_solves_a_mixed_problem_with_limits_and_failures(seed):
    def problem(settings):
        if settings["kind"] == "a":
            return (None,)
        error = abs(math.log10(settings["rate"]) + 3) + abs(settings.get("extra", 0) - 4) / 4
        return (error + 1 / settings["depth"], settings["depth"]), max(0, settings["depth"] - 6)

    front = optimise(Mopso(MIXED, particles=8, seed=seed), problem, 400)
    assert sorted(settings["depth"] for settings, _ in front)[-1] == 6
    assert all(settings.get("extra") == 4 and 5e-4 < settings["rate"] < 2e-3 for settings, _ in front)


def test_nothing_is_proposed_twice_and_a_used_up_space_says_so():
    swarm, seen = Mopso(Space({k: v for k, v in MIXED.variables.items() if k != "rate"}), 4, seed=0), []
    while proposal := swarm.ask(lambda settings: settings["depth"] < 3):
        seen.append(repr(proposal.settings))
        swarm.tell(proposal, (len(seen), -len(seen)))
    assert len(seen) == len(set(seen)) == 2 * (3 + 4)


def test_a_variation_changes_only_what_is_named_and_seeds_repeat():
    swarm = Mopso(MIXED, 4, seed=0)
    first = swarm.ask()
    varied = swarm.vary(first, ["depth"])
    assert [name for name in first.settings if first.settings[name] != varied.settings[name]] == ["depth"]
    assert Mopso(MIXED, 4, seed=0).ask().settings == first.settings != Mopso(MIXED, 4, seed=1).ask().settings
