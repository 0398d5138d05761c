"""Scoring a network while it trains, and saving it as a run when it is done."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import safetensors.torch

from edgeplant.data.dataset import Sample
from edgeplant.pipeline.inference import results_for_scoring
from edgeplant.pipeline.parents import read_parent
from edgeplant.pipeline.photos import PreparedData
from edgeplant.report.plots import training_curves
from edgeplant.runtime.decode import SCORING_CONFIDENCE, Outputs, Postprocess
from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.products import Product
from edgeplant.runtime.provenance import RunInfo
from edgeplant.runtime.results import Result
from edgeplant.store import run as runs
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Epoch, Run
from edgeplant.store.score import Score
from edgeplant.training.network import Network

EPOCH_CONFIDENCE = 0.01  # early on there are hundreds of boxes below it, and on a large photo each mask takes its time


@dataclass(frozen=True)
class Validator:
    """Scores a network as it stands, and at the end saves it as a run."""

    recipe: Recipe
    prepared: PreparedData
    network: Network
    # From photos and a batch size to the network's outputs, where there is a shorter way than through all of it.
    infer: Callable[[Sequence[Sample], int], Iterator[Outputs]] | None = None

    @cached_property
    def untuned(self) -> Postprocess:
        """The decoding that the recipe asks for, before any threshold is chosen."""
        task = self.prepared.task
        dataset = self.prepared.dataset
        overrides = task.postprocess_overrides(self.recipe, dataset.classes)
        own = task.postprocess(dataset, self.network)
        if self.recipe.train.mode == "unchanged" and self.recipe.train.init:
            own = own.suppressing_as(read_parent(self.recipe.train.init).postprocess)
        return replace(own, **overrides)

    def results(
        self,
        samples: Sequence[Sample],
        batch_size: int = 4,
        floor: float = SCORING_CONFIDENCE,
        post: Postprocess | None = None,
    ) -> list[Result]:
        """Answer decoded photos, keeping all that is found with a confidence over `floor`."""
        preprocess = self.prepared.task.preprocess(self.recipe.model)

        def runner(inputs: Iterable[np.ndarray]) -> Iterator[Outputs]:
            if self.infer:
                return self.infer(samples, batch_size)
            return self.network.infer(inputs, batch_size)

        return results_for_scoring(
            runner=runner,
            samples=samples,
            pixels=self.prepared.pixels(preprocess),
            preprocess=preprocess,
            postprocess=post or self.untuned,
            classes=self.prepared.dataset.classes,
            floor=floor,
        )

    def validate(self, batch_size: int) -> Score:
        """Score an epoch on val."""
        return self._epoch_score(self.prepared.dataset.split("val"), batch_size)

    @property
    def external(self) -> Callable[[int], Score] | None:
        """Like `validate`, on the external test photos. None if there are none."""
        if not self.prepared.external_test:
            return None
        return partial(self._epoch_score, self.prepared.external_test)

    def finish(
        self, out: Path, history: Sequence[Epoch], kept_epoch: int, info: RunInfo, val_chooses: bool = True
    ) -> Run:
        """Choose the thresholds, score with them, and write the weights, the curves and the record to `out`."""
        task = self.prepared.task
        val = self.prepared.dataset.split("val")
        suppressing = self._suppressing(val if val_chooses else self.prepared.dataset.split("train"))
        val_results = self.results(val, post=suppressing)
        postprocess = self._tuned(suppressing, val_results, val_chooses)
        score = task.score(val_results, val, postprocess)
        if external := self.prepared.external_test:
            external_score = task.score(self.results(external, post=postprocess), external, postprocess)
            info = replace(info, external_test=external_score.to_dict())
        run = Run(
            folder=out,
            recipe=self.recipe,
            task=task.name,
            classes=self.prepared.dataset.classes,
            postprocess=postprocess,
            unexported_val=score,
            history=tuple(history),
            best_epoch=kept_epoch,
            provenance=info.to_dict(),
        )
        weights = {name: tensor.cpu().contiguous() for name, tensor in self.network.state_dict().items()}
        write_atomic(out / runs.WEIGHTS, safetensors.torch.save(weights))
        adapted_after = info.adaptation.after_epoch if info.adaptation else None
        if history:
            write_atomic(out / runs.CURVES, training_curves(history, kept_epoch, score.loss_name, adapted_after))
        run.save()
        return run

    def _suppressing(self, samples: Sequence[Sample]) -> Postprocess:
        """The decoding with its way of thinning out boxes chosen on these photos, unless that is settled."""
        export = self.recipe.export
        is_given = export.iou is not None or export.nms_across_classes is not None
        if is_given or self.recipe.train.mode == "unchanged" or Product.BOXES not in self.untuned.produces:
            return self.untuned
        return self.prepared.task.tune_suppression(self.untuned, self.results(samples, floor=EPOCH_CONFIDENCE), samples)

    def _tuned(self, post: Postprocess, val_results: Sequence[Result], val_chooses: bool) -> Postprocess:
        task = self.prepared.task
        dataset = self.prepared.dataset
        if self.recipe.export.conf is not None:
            return replace(post, confidence=self.recipe.export.conf)
        if val_chooses:
            return task.tune_thresholds(post, val_results, dataset.split("val"))
        train = dataset.split("train")
        return task.tune_thresholds(post, self.results(train, post=post), train)

    def _epoch_score(self, samples: Sequence[Sample], batch_size: int) -> Score:
        return self.prepared.task.score(self.results(samples, batch_size, EPOCH_CONFIDENCE), samples, self.untuned)
