"""Torch's files, read without running anything in them, and their weights put into a classifier."""

from __future__ import annotations

import argparse
import pathlib
import re
import warnings
from collections import Counter, OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks import network_task
from edgeplant.tasks.classify.network import Classifier

Weights = Mapping[str, Tensor]

# The keys under which trainers save the weights, in the order in which timm prefers them.
_WRAPPERS = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model_state", "model", "net", "weights")
_NOT_PART_OF_ANSWER = re.compile(r"loss|criterion|metric|aux|n_averaged|num_batches_tracked", re.IGNORECASE)


def _plain_values() -> list[Any]:
    """The types of the settings and scores that trainers save beside the weights. None can run a file's code."""
    numpy_makers = {"scalar": np.float64(0).__reduce__()[0], "_reconstruct": np.empty(0).__reduce__()[0]}
    return [
        argparse.Namespace,
        np.dtype,
        np.ndarray,
        *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64", "uint32", "bool")),
        *(
            (maker, f"numpy.{core}.multiarray.{name}")
            for name, maker in numpy_makers.items()
            for core in ("core", "_core")
        ),
        *(
            (pathlib.PurePath, f"{module}.{system}Path")
            for module in ("pathlib", "pathlib._local")
            for system in ("Posix", "Windows")
        ),
        *(
            (OrderedDict, f"{module}.utilities.data.AttributeDict")
            for module in ("lightning.fabric", "lightning_fabric")
        ),
    ]


def classes_in_pickle(path: Path) -> list[str]:
    """List, without loading it, the dotted names of what a torch file holds besides tensors and built-in values."""
    allowed = torch.serialization.get_safe_globals()  # torch would leave these out, and Ultralytics adds its own
    torch.serialization.clear_safe_globals()
    try:
        return _refused_classes(path)
    finally:
        torch.serialization.add_safe_globals(allowed)


def _refused_classes(path: Path) -> list[str]:
    try:
        return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    except OSError:
        raise
    except Exception:  # it is damaged, or no archive; loading it says which
        return []


def load_restricted(path: Path) -> Any:
    """Load a safetensors file, or a pickle of nothing but tensors and plain values."""
    if path.suffix.lower() == ".safetensors":
        try:
            return safetensors.torch.load_file(path)
        except safetensors.SafetensorError as error:
            raise EdgeplantError(f"{path} is damaged ({error}). Copy or download it again.") from error
    with torch.serialization.safe_globals(_plain_values()), warnings.catch_warnings(), path.open("rb") as file:
        warnings.simplefilter("ignore")
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged pickle can raise anything
            found = "".join(f", such as {name}" for name in _refused_classes(path)[:1])
            raise EdgeplantError(
                f"{path} is damaged, or holds more than weights{found}. Loading anything else could run code, so it is "
                'refused. Save the weights alone where you trained them: torch.save(model.state_dict(), "weights.pth").'
            ) from error


def weights_in(saved: Any, path: Path) -> Weights:
    """Take the weights out of the dictionary that a trainer saved them in."""
    while isinstance(saved, Mapping):
        wrapper = next((key for key in _WRAPPERS if isinstance(saved.get(key), Mapping)), None)
        if wrapper is None:
            if weights := {str(name): value for name, value in saved.items() if isinstance(value, Tensor)}:
                return weights
            break
        saved = saved[wrapper]
    raise EdgeplantError(f"{path} holds no weights, by themselves or under a key such as state_dict or model.")


def load_classifier(weights: Weights, model: ModelSettings, path: Path) -> Classifier:
    """Build the model with these weights. Their names may have any prefix. The one linear layer left is the head."""
    untrained = model.model_copy(update={"pretrained": False})
    network = network_task("classify").network(untrained, classes=2)
    assert isinstance(network, Classifier)
    expected = {name: ours for name, ours in network.backbone.state_dict().items() if ours.is_floating_point()}
    prefix, *copies = _prefixes(weights, expected)
    for name, ours in expected.items():
        theirs = weights.get(prefix + name)
        if theirs is None or theirs.shape != ours.shape:
            found = "has no" if theirs is None else f"has the shape {tuple(theirs.shape)}, not {tuple(ours.shape)}, in"
            raise EdgeplantError(
                f"{path} does not fit {model.name}: it {found} {name}. Check the model's name and size."
            )
        ours.copy_(theirs)

    used = {prefix + name for name in expected}
    other_copies = tuple(copy for copy in copies if not prefix.startswith(copy))
    rest = {
        name: value.float()
        for name, value in weights.items()
        if name not in used and not name.startswith(other_copies) and not _NOT_PART_OF_ANSWER.search(name)
    }
    network.head = _linear_head(rest, network.head.in_features, model.name, path)
    return network.eval()


def _prefixes(weights: Weights, expected: Weights) -> list[str]:
    """Return the prefixes under which the most of the expected names are found, as a model's and its average's are."""
    found: Counter[str] = Counter()
    for name in weights:
        starts = [0, *(dot.end() for dot in re.finditer(r"\.", name))]
        found.update(name[:start] for start in starts if name[start:] in expected)
    most = max(found.values(), default=0)
    return [prefix for prefix, count in found.items() if count == most] or [""]


def _linear_head(rest: Weights, features: int, name: str, path: Path) -> torch.nn.Linear:
    """Make a layer of the weights that the backbone left. One output becomes two, of which it is the second."""
    layers = {key.rpartition(".")[0] for key in rest if key.endswith((".weight", ".bias"))}
    if not layers:
        raise EdgeplantError(f"{path} has a backbone and no classifier. Give a model that was trained on your classes.")
    layer = min(layers)
    weight = rest.get(f"{layer}.weight")
    if len(layers) > 1 or weight is None or weight.shape[1:].numel() != features:
        raise EdgeplantError(
            f"{path} has layers that {name} under one linear layer lacks, such as {layer}. Check the model's name, or "
            "export the model to ONNX and give that file."
        )
    bias = rest.get(f"{layer}.bias", torch.zeros(len(weight)))
    head = torch.nn.Linear(features, max(2, len(weight)))
    with torch.no_grad():
        head.weight.zero_()[-len(weight) :] = weight.flatten(1)
        head.bias.zero_()[-len(weight) :] = bias
    return head
