"""The recipe says which classes are leaf and lesion, and where the grades start."""

import pytest

from edgeplant import EdgeplantError
from edgeplant.data.class_maps import severity_rule
from edgeplant.runtime.segments import Severity
from edgeplant.store.recipe import Recipe


def rule_of(classes, **settings):
    return severity_rule(Recipe().changed({"severity": settings}).severity, ("background", *classes))


def test_the_recipe_may_name_the_leaf_the_lesions_and_the_grades():
    assert rule_of(["Leaf", "rust", "stem"]) == Severity((2, 3), (1,))
    assert rule_of(["blade", "rust", "stem"], leaf="BLADE", lesions=["rust"]) == Severity((2,), (1,))
    assert rule_of(["leaf"], lesions="leaf", grades=["0.7%", 0.2, "50 %"]) == Severity((1,), (), (0.007, 0.2, 0.5))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lesions": "rusts"}, "Did you mean 'rust'"),
        ({"leaf": "rust"}, "is a lesion"),
        ({"leaf": "rust", "lesions": "rust"}, "Choose one"),
        ({"grades": [1, 5, 10]}, "0.05 or as 5%"),
        ({"grades": [0.2, 0.1]}, "rising"),
    ],
)
def test_a_mistake_in_those_settings_is_named(settings, message):
    with pytest.raises(EdgeplantError, match=message):
        rule_of(["leaf", "rust"], **settings)
