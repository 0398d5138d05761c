"""What is known on one device of the candidates' graphs: which can be exported, and how fast they are."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from edgeplant.runtime.profile import Profile
from edgeplant.store.recipe import Recipe
from edgeplant.store.search_settings import Limits

DRAFT_NOISE = 1.1  # a draft this little over the latency limit is trained all the same, and judged on its real timing


class GraphKeys(NamedTuple):
    """A candidate's keys into a GraphCache."""

    export: tuple[str, ...]  # equal where an export that fails for one would fail for the other
    speed: str  # equal for the same graph, whatever its weights

    @classmethod
    def of(cls, recipe: Recipe) -> GraphKeys:
        export = recipe.export
        calibration = export.calibration.model_dump(include={"preset", "per_channel", "symmetric", "equalise"})
        graph = recipe.model, recipe.classifier, export.model_dump(exclude={"calibration", "mixed"}), calibration
        return cls((recipe.model.name, recipe.classifier.name, export.engine, export.precision), repr(graph))


@dataclass(frozen=True)
class Timing:
    profile: Profile
    trial: int | None  # that was timed; None for an untrained draft, whose answers the device has not checked


@dataclass
class GraphCache:
    """The trial runner fills it, and the scheduler reads it."""

    exportable: dict[tuple[str, ...], bool] = field(default_factory=dict)  # whether a draft came out
    timings: dict[str, Timing] = field(default_factory=dict)
    built: set[tuple[str, ...]] = field(default_factory=set)  # the exports that have run on the device
    unbuildable: set[str] = field(default_factory=set)  # graphs, by their `speed` key

    def is_known_to_fail(self, keys: GraphKeys) -> bool:
        return self.exportable.get(keys.export) is False or keys.speed in self.unbuildable

    def note_failed_build(self, keys: GraphKeys) -> None:
        """Rule out this graph, and its model in this precision too unless another size of that has run."""
        self.unbuildable.add(keys.speed)
        if keys.export not in self.built:
            self.exportable[keys.export] = False


def is_far_outside(draft: Profile, limits: Limits, slack: float) -> bool:
    """Whether a graph is too slow or too large to be worth training, even at `slack` times the limits."""
    if limits.max_latency_ms and draft.latency_ms["p50"] > slack * DRAFT_NOISE * limits.max_latency_ms:
        return True
    return limits.max_size_mb is not None and draft.size_bytes > slack * 1e6 * limits.max_size_mb
