"""The ways in which a classifier's training saves time: cached frozen stages, and a teacher that looks only once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from edgeplant.compress import techniques
from edgeplant.compress.techniques.distillation import Teacher
from edgeplant.data.dataset import Sample
from edgeplant.metrics.classification import label_matrix
from edgeplant.pipeline.distill import load_teacher
from edgeplant.pipeline.photos import PreparedData
from edgeplant.pipeline.teacher import teacher_of
from edgeplant.runtime.decode import Outputs
from edgeplant.store.recipe import Recipe
from edgeplant.tasks.classify.network import Classifier
from edgeplant.training.activations import FLIPS, ActivationCache, FrozenLayers, FrozenOutputs
from edgeplant.training.hardware import Hardware
from edgeplant.training.loop import Batch, TrainSpec
from edgeplant.training.memory import map_batches

_POOL_VIEWS = 2  # a pool has photos to spare, so fewer flips of each are worth their time


@dataclass(frozen=True)
class ClassifierTraining:
    """One training of a classifier, with what it may reuse from earlier ones."""

    recipe: Recipe
    prepared: PreparedData
    network: Classifier
    pool: Sequence[Sample]  # unlabelled photos, which the teacher labels
    cache: ActivationCache
    hardware: Hardware

    def frozen_outputs(self, layers: FrozenLayers) -> FrozenOutputs:
        """The cached outputs of some of the network's frozen layers."""
        self.network.eval().to(self.hardware.device)
        preprocess = self.prepared.task.preprocess(self.recipe.model)
        return FrozenOutputs(layers, preprocess, self.prepared.pixels(preprocess), self.cache, self.hardware)

    def frozen_stages(self) -> FrozenOutputs | None:
        """The cached output of the stages that `train.freeze` fixes, or None if it cannot stand in for the photos."""
        if not self.recipe.train.caches_frozen_stages or not self.network.can_skip_frozen_stages():
            return None
        return self.frozen_outputs(lambda pixels: [self.network.run_frozen_stages(pixels)])

    def train_spec(self, frozen: FrozenOutputs | None) -> TrainSpec:
        """The batches and the loss, with the pool, the teacher and the cached stages that the recipe has."""
        spec = self._task_spec(self.prepared.dataset.split("train"))
        if self.pool or frozen:
            spec = self._with_own_batches(spec, frozen)
        spec = techniques.wrap_spec(spec, self.recipe, lambda: self._teacher(sees_pixels=frozen is None))
        if frozen is None:
            return spec
        loss = spec.loss
        return replace(spec, loss=lambda _, *tensors: loss(self.network.run_after_frozen_stages, *tensors))

    def infer_from(
        self, frozen: FrozenOutputs, rest: Callable[[Tensor], Tensor]
    ) -> Callable[[Sequence[Sample], int], Iterator[Outputs]]:
        """A function from photos and a batch size to their logits, which runs only the `rest` of the network."""

        @torch.no_grad()
        def logits_of(batch: list[Sample]) -> Tensor:
            return rest(frozen.of(batch).to(self.hardware.device)).cpu()

        def infer(samples: Sequence[Sample], batch_size: int) -> Iterator[Outputs]:
            self.network.eval().to(self.hardware.device)
            for logits in map_batches(logits_of, samples, batch_size):
                yield from ([row[None]] for row in logits.numpy())

        return infer

    def _task_spec(self, samples: Sequence[Sample]) -> TrainSpec:
        task = self.prepared.task
        dataset = replace(self.prepared.dataset, samples=tuple(replace(each, split="train") for each in samples))
        preprocess = task.preprocess(self.recipe.model)
        pixels = self.prepared.pixels(preprocess)
        return task.make_train_spec(dataset, pixels, preprocess, self.recipe.train, self.recipe.model)

    def _with_own_batches(self, labelled: TrainSpec, frozen: FrozenOutputs | None) -> TrainSpec:
        """A spec whose epochs add as many photos of the pool as there are labelled ones, which come first by index."""
        train = self.prepared.dataset.split("train")
        photos = [*train, *self.pool]
        truth = torch.from_numpy(
            label_matrix((photo.labels for photo in photos), self.prepared.dataset.classes)
        ).float()
        augmented = self._task_spec(photos)

        def draw(rng: np.random.Generator) -> np.ndarray:
            unlabelled = len(train) + rng.permutation(len(self.pool))[: len(train)]
            return rng.permutation(np.concatenate([labelled.draw(rng), unlabelled]))

        def batch(indices: np.ndarray, seed: int) -> Batch:
            has_label = indices < len(train)
            if frozen is None:
                inputs, _ = augmented.batch(indices, seed)
            else:
                counts = np.where(has_label, len(FLIPS), _POOL_VIEWS) if self.recipe.train.augment else 1
                views = np.random.default_rng(seed).integers(counts, size=len(indices))
                inputs = frozen.of([photos[index] for index in indices], views.tolist())
            return inputs, (truth[indices], torch.from_numpy(has_label))

        def loss(network: nn.Module, inputs: Tensor, targets: Tensor, has_label: Tensor) -> Tensor:
            logits = network(inputs).float()
            if not has_label.any():
                return 0 * logits.sum()
            return labelled.loss(lambda _: logits[has_label], inputs, targets[has_label])

        return TrainSpec(draw, batch, loss)

    def _teacher(self, sees_pixels: bool) -> Teacher:
        """The teacher. It looks at each photo once, unless it is fine-tuned and can watch the student's own batches."""
        run = teacher_of(self.recipe, self.prepared.task.name, self.prepared.dataset.classes)
        if sees_pixels and not self.pool and run is not None and run.recipe.train.mode != "logistic":
            return load_teacher(self.recipe, self.prepared)
        teacher = load_teacher(self.recipe, self.prepared, sees_batches=False)
        assert run is not None and isinstance(teacher.network, Classifier)
        network = teacher.network.eval().to(self.hardware.device)
        preprocess = self.prepared.task.preprocess(run.recipe.model)
        outputs = FrozenOutputs(
            lambda pixels: [network.features(pixels)],
            preprocess,
            self.prepared.pixels(preprocess),
            self.cache,
            self.hardware,
        )
        features = outputs.of([*self.prepared.dataset.split("train"), *self.pool])
        return replace(
            teacher, network=network.head, inputs=lambda batch, indices, seed: features[indices], blends=False
        )
