"""Structured pruning: whole channels go, so every engine runs the smaller network as it is."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from edgeplant.compress.techniques.allocation import TiedChannels, allocate
from edgeplant.compress.techniques.base import Shapes
from edgeplant.compress.techniques.refitting import Inputs, Refitter
from edgeplant.runtime.errors import EdgeplantError, require
from edgeplant.training.network import Network, blank_batch

if TYPE_CHECKING:
    from torch_pruning import DependencyGraph, Group

# Widths are multiples of 16, which fill AVX-512's and TensorRT's blocks, or of 8 in a narrow layer, which fill AVX2's.
_WIDE_BLOCK = 16
_NARROW_BLOCK = 8
_NARROW_BELOW = 32
_FEWEST_CHANNELS = 8
_MOST_BEYOND_SHARE = 0.75  # of its even width, that a layer may lose: the examples may lack the objects that it is for


def channels_to_keep(channels: int, share: float) -> int:
    """Return the width, in whole blocks, that is left when `share` of the channels is removed."""
    wanted = channels * (1 - share)
    block = _block_for(wanted)
    return min(channels, max(_FEWEST_CHANNELS, round(wanted / block) * block))


def _block_for(width: float) -> int:
    return _NARROW_BLOCK if width < _NARROW_BELOW else _WIDE_BLOCK


def prune(
    network: Network, share: float, size_wh: tuple[int, int], original: Shapes, examples: Tensor | None = None
) -> None:
    """Leave each layer without this share of the channels that it has in `original`, the unpruned network's shapes.

    Layers that are tied, as by a residual sum, lose the same channels: those whose weights are least in all of them.
    With `examples` of its input, it is those that the others can best stand in for, and the layers are refitted.
    Layers that matter little then lose more than the share, and the others less, for the same time in all.
    """
    if any(isinstance(module, nn.LayerNorm | nn.GroupNorm) for module in network.modules()):
        raise EdgeplantError("Only networks of convolutions and batch norm can be pruned. Leave --prune out.")
    blank = blank_batch(size_wh)
    network.untie_channels()
    refitter = None if examples is None else Refitter(network, examples)
    try:
        with warnings.catch_warnings(), torch.enable_grad():
            warnings.simplefilter("ignore")
            expected_shapes = [output.shape for output in network.eval().prunable_outputs(blank)]
            kept = _remove_channels(network, share, blank, original, refitter)
            if [output.shape for output in network.prunable_outputs(blank)] != expected_shapes:
                raise ValueError("its output changes shape")
    except (RuntimeError, ValueError, IndexError, AssertionError) as error:
        raise EdgeplantError(f"This network cannot be pruned ({str(error)[:200]}). Leave --prune out.") from error
    if refitter and kept:
        refitter.refit(kept)


def shrink_to(network: Network, weights: Mapping[str, Tensor]) -> None:
    """Give the network the widths of a pruned one like it, whose weights then fit. It keeps its own classes."""
    network.untie_channels()
    class_rows = network.class_rows()
    for name, tensor in network.state_dict().items():
        if name not in weights or tensor.ndim == 0:
            continue
        shape = tuple(weights[name].shape)
        if name in class_rows:
            shape = (len(tensor), *shape[1:])
        if shape == tensor.shape:
            continue
        module_name, _, attribute = name.rpartition(".")
        module = network.get_submodule(module_name)
        narrowed = tensor[tuple(slice(size) for size in shape)].clone()
        if isinstance(getattr(module, attribute), nn.Parameter):
            narrowed = nn.Parameter(narrowed)
        setattr(module, attribute, narrowed)
    for module in network.modules():
        _update_channel_counts(module)


def _remove_channels(
    network: Network, share: float, example: Tensor, original: Shapes, refitter: Refitter | None
) -> dict[nn.Module, list[int]]:
    """Prune, and return for each convolution and batch norm that lost outputs the indices of those that stay."""
    torch_pruning = require("torch_pruning")  # slow to import, and not needed to load a pruned run
    modules = dict(network.named_modules())
    names = {module: name for name, module in modules.items()}
    ignored = network.fixed_layers()
    ignored += [module for name, module in modules.items() if name.endswith("qkv")]  # which are split by a fixed count
    graph = torch_pruning.DependencyGraph().build_dependency(
        network, example, forward_fn=type(network).prunable_outputs, verbose=False
    )
    importance = torch_pruning.importance.GroupMagnitudeImportance(p=2)

    def prunable_groups() -> Iterator[Group]:
        for group in graph.get_all_groups(ignored_layers=ignored, root_module_types=(nn.Conv2d, nn.Linear)):
            is_split = any(item.dep.target.type == torch_pruning.ops.OPTYPE.SPLIT for item in group)
            if not (is_split and network.splits_at_fixed_places):
                yield group

    groups = {group[0].dep.target.module: group for group in prunable_groups()}
    widths = {layer: channels_to_keep(original[f"{names[layer]}.weight"][0], share) for layer in groups}
    if refitter:
        widths |= _reallocated(widths, groups, graph, refitter)
    kept: dict[nn.Module, list[int]] = {}
    for group in prunable_groups():  # anew, since each removal renumbers the channels of the others
        root = group[0].dep
        layer = root.target.module
        surplus = len(layer.weight) - widths[layer]
        if surplus <= 0:
            continue
        group = _without_gates(group, graph)
        weakest = refitter.choose(_inputs(group, graph), len(layer.weight), surplus) if refitter else None
        if weakest is None and (scores := importance(group)) is not None:
            weakest = sorted(scores.argsort()[:surplus].tolist())
        if weakest is not None:
            removal = _without_gates(graph.get_pruning_group(layer, root.handler, weakest), graph)
            _note_removal(removal, graph, kept)
            removal.prune()
    return kept


def _reallocated(
    even_widths: Mapping[nn.Module, int], groups: Mapping[nn.Module, Group], graph: DependencyGraph, refitter: Refitter
) -> dict[nn.Module, int]:
    """Return widths for the groups' root layers that take as long as the even ones, and do less harm."""
    tied = {}
    for root, group in groups.items():
        present = len(cast(Tensor, root.weight))
        least = channels_to_keep(even_widths[root], _MOST_BEYOND_SHARE)
        choices = {present, *(width for width in range(least, present) if width % _block_for(width) == 0)}
        group = _without_gates(group, graph)
        losses = refitter.losses(_inputs(group, graph), present, present - min(choices))
        if losses is None:
            continue
        writers: Counter[nn.Conv2d] = Counter()
        readers: Counter[nn.Conv2d] = Counter()
        for item in group.items:
            if (layer := item.dep.target.module) in refitter.places:
                counts = writers if graph.is_out_channel_pruning_fn(item.dep.handler) else readers
                counts[layer] += len(item.idxs) // present
        tied[root] = TiedChannels({width: losses[present - width] for width in choices}, writers, readers)
    widths = allocate(list(tied.values()), [even_widths[root] for root in tied], refitter.places)
    return dict(zip(tied, widths, strict=True))


def _inputs(group: Group, graph: DependencyGraph) -> list[Inputs]:
    reading = (item for item in group.items if not graph.is_out_channel_pruning_fn(item.dep.handler))
    return [(item.dep.target.module, item.idxs, item.root_idxs) for item in reading]


def _note_removal(removal: Group, graph: DependencyGraph, kept: dict[nn.Module, list[int]]) -> None:
    for dependency, indices in removal:
        layer = dependency.target.module
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d) and graph.is_out_channel_pruning_fn(dependency.handler):
            channels = kept.get(layer, range(len(layer.weight)))
            kept[layer] = [channel for index, channel in enumerate(channels) if index not in indices]


def _without_gates(group: Group, graph: DependencyGraph) -> Group:
    """Drop attention gates: their few channels are broadcast over many, which torch-pruning takes for a tie."""
    for item in list(group.items):
        layer = item.dep.target.module
        prunes_outputs = graph.is_out_channel_pruning_fn(item.dep.handler)
        if prunes_outputs and isinstance(layer, nn.Conv2d) and len(layer.weight) < _FEWEST_CHANNELS:
            group.items.remove(item)
    return group


def _update_channel_counts(module: nn.Module) -> None:
    """Make a layer's attributes agree with the shapes of its weights."""
    if isinstance(module, nn.Conv2d):
        is_depthwise = module.groups == module.out_channels > 1
        if is_depthwise:
            module.groups = len(module.weight)
        module.out_channels = len(module.weight)
        module.in_channels = module.weight.shape[1] * module.groups
    elif isinstance(module, nn.ConvTranspose2d):
        module.in_channels, module.out_channels = module.weight.shape[:2]
    elif isinstance(module, nn.Linear):
        module.out_features, module.in_features = module.weight.shape
    elif isinstance(module, _BatchNorm) and module.running_mean is not None:
        module.num_features = len(module.running_mean)
