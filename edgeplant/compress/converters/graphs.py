"""Finding, by a graph's structure, the nodes that must stay in float."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence


def by_layer(sources: Mapping[str, Sequence[str]], weighted: Collection[str]) -> dict[str, list[str]]:
    """Group the nodes by layer: each node with weights, and those that follow it up to the next.

    `sources` gives each node, in the graph's order, those that feed it. Where branches meet, the later layer has it.
    """
    order = {name: index for index, name in enumerate(sources)}
    layers: dict[str, list[str]] = {name: [] for name in sources if name in weighted}
    layer_of: dict[str, str] = {}
    for name, feeding in sources.items():
        if name in layers:
            layer_of[name] = name
        elif above := [layer_of[node] for node in feeding if node in layer_of]:
            layer_of[name] = max(above, key=lambda layer: order[layer])
        else:
            continue
        layers[layer_of[name]].append(name)
    return layers


def after_last_weights(
    sources: Mapping[str, Sequence[str]], weighted: Collection[str], ends: Iterable[str]
) -> tuple[set[str], set[str]]:
    """Return the nodes between `ends` and the nearest layers with weights above them, and those layers.

    `sources` gives each node those that feed it. `ends` are the nodes whose values are scores or geometry. One scale
    over boxes in pixels and probabilities would round every score to 0, so that stretch is never quantized.
    """
    seen: set[str] = set()
    waiting = list(ends)
    while waiting:
        node = waiting.pop()
        if node in seen:
            continue
        seen.add(node)
        if node not in weighted:
            waiting.extend(sources.get(node, ()))
    return seen.difference(weighted), seen.intersection(weighted)
