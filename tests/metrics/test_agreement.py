import numpy as np
import pytest

from edgeplant.metrics.agreement import agreement
from edgeplant.runtime.results import Result
from edgeplant.tasks import get_task


def test_agreement_is_not_won_by_numbers():
    said = {"none": ["aaaa"] * 5, "entropy": ["abcd"], "pseudo": ["abcb"], "dann": ["bbcd"]}
    answers = [
        [Result(tuple("abcd"), np.zeros(4), (label,)) for label in row] for rows in said.values() for row in rows
    ]
    methods = [method for method, rows in said.items() for _ in rows]
    agreements = agreement(answers, methods, get_task("classify").similarity)
    assert agreements == pytest.approx([2 / 12] * 5 + [7 / 12, 6 / 12, 5 / 12])
