"""Opening a model that was exported for one input, so that it takes several at once."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from edgeplant.runtime.engines import BatchEngine, Engine, Options, engine_spec
from edgeplant.runtime.engines.spec import PIXELS
from edgeplant.runtime.model_entry import ModelEntry

log = logging.getLogger("edgeplant")
_TRIAL_INPUTS = 4
_TOLERANCE = 0.02  # of an output's largest value; a batch may get other kernels, which round otherwise


def open_for_batches(model: ModelEntry, open_with: Callable[[Options], Engine], options: Options) -> BatchEngine | None:
    """Return an engine that takes batches, or None if this model must take its inputs one at a time.

    A graph can have its batch size built in, as a transformer's often has. Only a trial shows that.
    """
    on_cpu = options.provider is None or options.provider.upper() == "CPU"
    if not (engine_spec(model.engine).batches and on_cpu and model.input_format == PIXELS):
        return None
    width, height = model.preprocess.size_wh
    inputs = np.zeros((_TRIAL_INPUTS, height, width, 3), np.uint8)
    inputs[..., 1] = np.linspace(0, 255, _TRIAL_INPUTS)[:, None, None]
    try:
        engine = cast(BatchEngine, open_with(replace(options, batched=True)))
        alone = np.concatenate([engine.run(pixels)[0].copy() for pixels in inputs])
        together = engine.run_batch(inputs)[0]
    except Exception as error:  # the engines' own error types share no other base
        log.debug("The model %s takes no batches: %s", model.name, error)
        return None
    if together.shape != alone.shape or not np.abs(together - alone).max() <= _TOLERANCE * np.abs(alone).max():
        return None
    return engine
