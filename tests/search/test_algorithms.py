"""The contract of every swarm, and what stands around them."""

import math
from typing import get_args

import moocore
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeplant.search.algorithms import ALGORITHMS
from edgeplant.search.pareto import hypervolume_gains
from edgeplant.search.qd import niche_of
from edgeplant.search.space import Space
from edgeplant.search.surrogate import Surrogate
from edgeplant.store.search_settings import Algorithm
from edgeplant.store.search_settings import VariableSettings as Variable
from tests.support.spaces import MIXED, POINTS

CUBE = Space({f"x{index}": Variable(low=0.0, high=1.0) for index in range(6)})


def best_of(name, evaluations=500):
    swarm = ALGORITHMS[name].start(CUBE, 10, seed=0)
    for done in range(evaluations):
        swarm.progress, x = done / evaluations, np.array([*(proposal := swarm.ask()).settings.values()])
        swarm.tell(proposal, (np.square(x - 0.3).sum(), np.square(x - 0.35).sum(), 1.0))
    return min(objectives[0] for _, objectives in swarm.front)


def test_every_name_is_a_swarm_and_beats_chance_tenfold():
    assert set(get_args(Algorithm)) == set(ALGORITHMS)
    chance = best_of("random")
    assert {name for name in ALGORITHMS if best_of(name) < chance / 10} == set(ALGORITHMS) - {"random"}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_swarm_uses_up_a_space_once_whatever_it_is_told_and_in_any_order(name):
    space, seen, waiting = Space({k: v for k, v in MIXED.variables.items() if k != "rate"}), [], []
    swarm = ALGORITHMS[name].start(space, 4, seed=0)
    while proposal := swarm.ask(lambda settings: settings["depth"] < 4):
        seen.append(repr(proposal.settings))
        swarm.progress, waiting = len(seen) / 21, [proposal, *waiting]
        for each in waiting if len(seen) % 3 == 0 else ():
            kind, depth = each.settings["kind"], each.settings["depth"]
            swarm.tell(each, None if kind == "a" else (1 / depth, depth, 0.0), float(kind == "b"))
            waiting = []
    assert len(seen) == len(set(seen)) == 3 * (3 + 4)
    assert {settings["kind"] for settings, _ in swarm.front} <= {"c", "d"} and swarm.front


def test_qd_keeps_the_best_of_a_niche_even_if_it_is_dominated():
    swarm = ALGORITHMS["qd"].start(CUBE, 4, seed=0)
    for objectives in [(0.1, 0.0, 0.0), (0.5, 3.0, 3.0), (0.4, 3.01, 3.01), (0.45, 3.0, 3.0)]:
        swarm.tell(swarm.ask(), objectives)
    assert len(swarm.front) == 1 and swarm.elites[niche_of((0, 3, 3))].objectives[0] == 0.4


@given(st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_settings_encode_to_a_position_that_has_them(position):
    settings = MIXED.decode(np.array(position))
    assert MIXED.decode(MIXED.encode(settings)) == settings


@given(POINTS, POINTS)
def test_a_gain_is_the_difference_of_two_hypervolumes(front, points):
    volumes = [moocore.hypervolume([*front, *more], ref=[5] * 3) for more in ([], *points[:, None])]
    assert hypervolume_gains(front, points, np.full(3, 5.0)) == pytest.approx(np.subtract(volumes[1:], volumes[0]))


def test_the_surrogate_learns_a_trend_and_is_unsure_far_from_it():
    model, rng = Surrogate(MIXED, 1.0, lambda name: name != "rate", lambda _: False), np.random.default_rng(0)
    for settings in (MIXED.decode(position * (0.5, 1, 1, 1)) for position in rng.random((20, 4))):
        model.tell(settings, math.log(3 + settings["depth"]) + (settings["kind"] == "b"))
    means, spreads = model.predict([{"kind": kind, "depth": 5, "rate": 0.1} for kind in "abd"])
    assert means[:2] == pytest.approx([math.log(8), math.log(8) + 1], abs=0.05)
    assert spreads[2] > 5 * spreads[0]
