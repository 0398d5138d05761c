"""Finding, by a graph's structure, the nodes that must stay in float."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence


def by_layer(sources: Mapping[str, Sequence[str]], weighted: Collection[str]) -> dict[str, list[str]]:
    """Each layer with weights, with itself and the nodes that follow it up to the next.

    `sources` gives each node, in the graph's order, those that feed it. Where branches meet, the later layer has it.
    """
    order, owners = {name: index for index, name in enumerate(sources)}, dict[str, str]()
    layers: dict[str, list[str]] = {name: [] for name in sources if name in weighted}
    for name, feeding in sources.items():
        above = [name] if name in layers else [owners[each] for each in feeding if each in owners]
        if above:
            owners[name] = max(above, key=order.__getitem__)
            layers[owners[name]].append(name)
    return layers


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
