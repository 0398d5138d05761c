"""`train.mode: logistic`: a logistic regression on a frozen backbone, which one pass over the photos is enough for."""

from __future__ import annotations

import time
from dataclasses import dataclass

import torch
from torch import Tensor

from edgeplant.data.subsets import limit_train
from edgeplant.metrics.classification import label_matrix
from edgeplant.pipeline.classifier_training import ClassifierTraining
from edgeplant.pipeline.validator import Validator
from edgeplant.store.run import Epoch
from edgeplant.store.score import Score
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

    def fit(output: int) -> tuple[LinearHead, Score]:
        features = outputs.of(train, output=output)
        val_features = outputs.of(val, output=output)
        head = fit_logistic(
            features, truth, loss, (lambda head: score(head, val_features).loss) if val_chooses else None
        )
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
