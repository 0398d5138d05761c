"""`mopso` against pymoo's swarms on ZDT1 to 3 and DTLZ2, by the hypervolume after 10,000 evaluations.

pip install ".[bench]"
python -m benchmarks.swarms
"""

from concurrent.futures import ProcessPoolExecutor
from functools import partial

import moocore
import numpy as np
from pymoo.algorithms.moo.cmopso import CMOPSO
from pymoo.algorithms.moo.mopso_cd import MOPSO_CD
from pymoo.optimize import minimize
from pymoo.problems import get_problem

from edgeplant.search.mopso import Mopso
from edgeplant.search.space import Space
from edgeplant.store.search_settings import VariableSettings

EVALUATIONS, PARTICLES, ARCHIVE, SEEDS = 10_000, 20, 100, range(3)


def ours(name: str, seed: int) -> np.ndarray:
    problem = get_problem(name)
    space = Space({f"x{index}": VariableSettings(low=0.0, high=1.0) for index in range(problem.n_var)})
    swarm = Mopso(space, PARTICLES, seed, ARCHIVE)
    for _ in range(EVALUATIONS):
        proposal = swarm.ask()
        swarm.tell(proposal, problem.evaluate(np.array([*proposal.settings.values()])))
    return np.array([objectives for _, objectives in swarm.front])


def theirs(kind: type, particles: int, name: str, seed: int) -> np.ndarray:
    """Otherwise at its defaults, with which MOPSO-CD's front may hold twice as many points as ours."""
    return minimize(get_problem(name), kind(pop_size=particles), ("n_eval", EVALUATIONS), seed=seed).F


def main() -> None:
    methods = {f"{k.__name__} {n}": partial(theirs, k, n) for k in (MOPSO_CD, CMOPSO) for n in (PARTICLES, 100)}
    with ProcessPoolExecutor() as pool:
        for name in ("zdt1", "zdt2", "zdt3", "dtlz2"):
            volumes = {
                title: np.median(
                    [moocore.hypervolume(f, ref=[1.1] * f.shape[1]) for f in pool.map(partial(run, name), SEEDS)]
                )
                for title, run in {"mopso": ours, **methods}.items()
            }
            ratio = volumes["mopso"] / max(volumes[title] for title in methods)
            print(
                name,
                {title: round(float(volume), 4) for title, volume in volumes.items()},
                f"{ratio - 1:+.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
