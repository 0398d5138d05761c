"""Structured pruning: whole channels go, so every engine runs the smaller network as it is."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

import torch
import torch_pruning
from torch import nn

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.training.network import Network

_FEWEST = 8


def widths_of(network: nn.Module) -> dict[str, int]:
    """The output channels of each layer that has any."""
    return {name: len(m.weight) for name, m in network.named_modules() if isinstance(m, nn.Conv2d | nn.Linear)}


def kept_of(channels: int, share: float) -> int:
    """In steps of 16, which fill AVX-512's and TensorRT's blocks, or of 8 for a narrow layer, which fill AVX2's."""
    wanted = channels * (1 - share)
    step = 16 if wanted >= 32 else 8
    return min(channels, max(_FEWEST, round(wanted / step) * step))


def prune(network: Network, share: float, size_wh: tuple[int, int], whole: Mapping[str, int]) -> None:
    """Leave each layer without this share of the channels that it has in `whole`, the unpruned network's widths.

    Layers that are tied, as by a residual sum, lose the same channels: those whose weights are least in all of them.
    """
    blank = torch.zeros(1, size_wh[1], size_wh[0], 3, dtype=torch.uint8)
    names, modules = {module: name for name, module in network.named_modules()}, dict(network.named_modules())
    heads = [modules[name.rpartition(".")[0]] for name in network.class_rows()]
    heads += [module for name, module in modules.items() if name.endswith("qkv")]  # which are split by a fixed count
    if any(isinstance(module, nn.LayerNorm | nn.GroupNorm) for module in names):
        raise EdgeplantError("Only networks of convolutions and batch norm can be pruned. Leave --prune out.")
    try:
        with warnings.catch_warnings(), torch.enable_grad():
            warnings.simplefilter("ignore")
            expected = network.eval()(blank).shape
            graph = torch_pruning.DependencyGraph().build_dependency(network, example_inputs=blank, verbose=False)
            importance = torch_pruning.importance.GroupMagnitudeImportance(p=2)
            for group in graph.get_all_groups(ignored_layers=heads, root_module_types=(nn.Conv2d, nn.Linear)):
                layer, cut = group[0].dep.target.module, group[0].dep.handler
                extra = len(layer.weight) - kept_of(whole[names[layer]], share)
                if extra > 0 and (scores := importance(_without_gates(group, graph))) is not None:
                    least = sorted(scores.argsort()[:extra].tolist())
                    _without_gates(graph.get_pruning_group(layer, cut, least), graph).prune()
            if network(blank).shape != expected:
                raise ValueError("its output changes shape")
    except (RuntimeError, ValueError, IndexError, AssertionError) as error:
        raise EdgeplantError(f"This network cannot be pruned ({str(error)[:200]}). Leave --prune out.") from error


def _without_gates(group: torch_pruning.Group, graph: torch_pruning.DependencyGraph) -> torch_pruning.Group:
    """A gate's few channels are broadcast over many, which torch-pruning takes for a tie between them."""
    for item in list(group.items):
        layer, outputs = item.dep.target.module, graph.is_out_channel_pruning_fn(item.dep.handler)
        if outputs and isinstance(layer, nn.Conv2d) and len(layer.weight) < _FEWEST:
            group.items.remove(item)
    return group
