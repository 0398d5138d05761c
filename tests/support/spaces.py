import numpy as np
from hypothesis import strategies as st

from edgeplant.search.space import Space
from edgeplant.store.search_settings import VariableSettings as Variable

POINTS = st.lists(st.tuples(*[st.integers(0, 6)] * 3), min_size=1, max_size=30).map(lambda rows: np.array(rows, float))
MIXED = Space(
    {
        "kind": Variable(choices=["a", "b", "c", "d"]),
        "depth": Variable(low=1, high=9),
        "rate": Variable(low=1e-5, high=1.0, log=True),
        "extra": Variable(choices=[1, 2, 4, 8], when={"kind": "c"}),
    }
)
