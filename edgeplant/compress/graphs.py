"""Finding, by a graph's structure, the nodes that must stay in float."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence


def after_last_weights(
    sources: Mapping[str, Sequence[str]], weighted: Collection[str], ends: Iterable[str]
) -> tuple[set[str], set[str]]:
    """The nodes between `ends` and the nearest layers with weights above them, and those layers.

    `sources` gives each node those that feed it. `ends` are the nodes whose values are scores or geometry. One scale
    over boxes in pixels and probabilities would round every score to 0, so that stretch is never quantized.
    """
    seen, waiting = set[str](), list(ends)
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            if node not in weighted:
                waiting += sources.get(node, ())
    return seen.difference(weighted), seen.intersection(weighted)
