"""`train.mode: logistic`: a linear head on a frozen backbone, which one pass over the photos is enough for."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from edgeplant.data.subsets import limit_train
from edgeplant.metrics.classification import label_matrix
from edgeplant.metrics.confidence import fit_temperature
from edgeplant.pipeline.classifier_training import ClassifierTraining
from edgeplant.pipeline.validator import Validator
from edgeplant.store.run import Epoch
from edgeplant.store.score import Score
from edgeplant.training.discriminant import discriminant_heads
from edgeplant.training.logistic import LinearHead, fit_logistic

_MOST_STAGES = 4  # a plain transformer counts each block as one


@dataclass(frozen=True)
class FittedProbe:
    validator: Validator  # which scores from the cached features
    epoch: Epoch  # the fit, as a run's history has it
    shallower: dict[int, Score]  # by stage: on val, what a head scores on the backbone cut after that stage


def fit_probe(training: ClassifierTraining, val_chooses: bool) -> FittedProbe:
    """Fit the network's head. The same pass gives every depth, so a head on each earlier stage is scored as well."""
    started = time.monotonic()
    recipe = training.recipe
    network = training.network
    dataset = limit_train(training.prepared.dataset, recipe.train.limit)
    train = dataset.split("train")
    val = dataset.split("val")
    task = training.prepared.task
    preprocess = task.preprocess(recipe.model)
    loss = task.make_train_spec(
        dataset, training.prepared.pixels(preprocess), preprocess, recipe.train, recipe.model
    ).loss
    truth = torch.from_numpy(label_matrix((sample.labels for sample in train), dataset.classes)).float()
    outputs = training.frozen_outputs(network.features_by_stage)

    def score(head: LinearHead, features: Tensor) -> Score:
        logits = head(features).numpy()
        scorer = Validator(recipe, training.prepared, network, infer=lambda *_: ([row[None]] for row in logits))
        return scorer.validate(len(val))

    def best_for_one_label(features: Tensor, val_features: Tensor) -> LinearHead:
        """Heads are compared at their best temperatures. Otherwise the boldest would look the best, or the worst."""
        val_truth = label_matrix((sample.labels for sample in val), dataset.classes).argmax(axis=1)

        def calibrated(head: LinearHead) -> LinearHead:
            temperature = fit_temperature(head(val_features).numpy(), val_truth)
            return replace(head, weight=head.weight / temperature, bias=head.bias / temperature)

        def val_loss(head: LinearHead) -> float:
            return float(functional.cross_entropy(calibrated(head)(val_features), torch.from_numpy(val_truth)))

        heads = [fit_logistic(features, truth, loss, val_loss)]
        heads += discriminant_heads(features, truth, balanced=recipe.train.imbalance != "none")
        return calibrated(min(heads, key=val_loss))

    def fit(output: int) -> tuple[LinearHead, Score]:
        features = outputs.of(train, output=output)
        val_features = outputs.of(val, output=output)
        if not val_chooses:
            head = fit_logistic(features, truth, loss, val_loss=None)
        elif dataset.multi_label:
            head = fit_logistic(features, truth, loss, lambda head: score(head, val_features).loss)
        else:
            head = best_for_one_label(features, val_features)
        return head, score(head, val_features)

    head, val_score = fit(-1)
    network.head.load_state_dict({"weight": head.weight, "bias": head.bias})
    shallower = {stage: fit(stage - 1)[1] for stage in range(1, min(outputs.count, _MOST_STAGES))}
    validator = Validator(recipe, training.prepared, network, infer=training.infer_from(outputs, network.head))
    external = validator.external(recipe.train.batch_size).metrics if validator.external else {}
    epoch = Epoch(
        epoch=1,
        train_loss=head.train_loss,
        val_loss=val_score.loss,
        val_metrics=val_score.metrics,
        lr=0.0,
        seconds=time.monotonic() - started,
        external_metrics=external,
    )
    return FittedProbe(validator, epoch, shallower)
