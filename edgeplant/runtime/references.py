"""Checking that an engine gives the outputs that it gave when its bundle was scored."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.engines import Engine
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.model_entry import ModelEntry

# Of an output's root mean square. INT8 rounds differently on each kind of processor, and that adds up over the layers.
TOLERANCES = {"fp32": 0.01, "fp16": 0.05, "bf16": 0.1, "int8": 0.15}
_LEAST_SIZE = 0.05  # outputs smaller than this, such as a detector's scores on a clean leaf, count as this large
_TOP_ROWS = 5
_PEAKS = 30
_PEAK_SLACK = 3  # a few single scores are noisier than a whole output


def replay(bundle: Bundle) -> float:
    """Run each model's reference inputs, and return how far off the worst output is. Too far is an error."""
    worst = 0.0
    for model, engine in zip(bundle.manifest.models, bundle.engines, strict=True):
        difference = _difference_from_stored(model, engine, bundle.folder)
        allowed = TOLERANCES[model.precision]
        if engine.details["float_type"] != "f32":
            allowed = max(allowed, TOLERANCES["fp16"])
        if not difference <= allowed:  # so that NaN fails too
            raise EdgeplantError(
                f"The answers disagree: on {model.engine} {engine.details['version']} ({engine.details['provider']}), "
                f"the outputs for the bundle's reference inputs are off by {difference:.1%}, and {allowed:.0%} is "
                "allowed. Export for this device with --device, or choose another --engine or --precision."
            )
        worst = max(worst, difference)
    return worst


def _difference_from_stored(model: ModelEntry, engine: Engine, folder: Path) -> float:
    """The largest relative difference between one of a model's outputs and its reference, over all the inputs."""
    decoder = model.postprocess.decoder
    actual_runs = []
    expected_runs = []
    with np.load(folder / model.references) as stored:
        for number, pixels in enumerate(stored["inputs"]):
            outputs = [output.copy() for output in engine.run(pixels)]
            actual_runs.append(outputs)
            expected_runs.append([stored[f"output_{number}_{index}"] for index in range(len(outputs))])
    if decoder.ranked_rows:
        actual_runs = [[_top_scores(outputs)] for outputs in actual_runs]
        expected_runs = [[_top_scores(outputs)] for outputs in expected_runs]
    actual = _stack_by_output(actual_runs)
    expected = _stack_by_output(expected_runs)
    differences = list(map(_relative_rms, actual, expected))
    if decoder.sparse_scores:  # the few high scores would drown among the thousands near 0
        peaks = np.argsort(expected[0], axis=None)[-_PEAKS:]
        differences.append(_relative_rms(actual[0].ravel()[peaks], expected[0].ravel()[peaks]) / _PEAK_SLACK)
    return float(np.max(differences))


def _stack_by_output(runs: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Turn each input's outputs into an array for each output, whose first axis is the input."""
    return [np.array(output, np.float32) for output in zip(*runs, strict=True)]


def _relative_rms(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return np.inf
    return np.sqrt(np.mean((actual - expected) ** 2)) / max(np.sqrt(np.mean(expected**2)), _LEAST_SIZE)


def _top_scores(outputs: Sequence[np.ndarray]) -> np.ndarray:
    """The highest scores of ranked rows. Only they compare, since the last bit decides which boxes come, and when."""
    return np.pad(outputs[0][:_TOP_ROWS], (0, _TOP_ROWS))[:_TOP_ROWS]
