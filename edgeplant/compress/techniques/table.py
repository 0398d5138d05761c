"""The table of compression techniques. A new one is a module beside this, and a row here. No torch is imported."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from edgeplant.compress.presets import resolve_calibration
from edgeplant.compress.techniques.base import FailedExport, Shapes, Technique
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.recipe import Recipe

if TYPE_CHECKING:
    from torch import Tensor

    from edgeplant.compress.techniques.distillation import Teacher
    from edgeplant.training.loop import TrainSpec
    from edgeplant.training.network import Network


class Pruning(Technique):
    """Structured pruning removes a share of each layer's channels before training."""

    name = "pruning"
    switch = "model.prune"

    def is_used(self, recipe: Recipe) -> bool:
        return recipe.model.prune > 0

    def describe(self, recipe: Recipe) -> str:
        return f"pruned by {recipe.model.prune:.0%}"

    def epoch_cost(self, recipe: Recipe, timed: Recipe) -> float:
        return (1 - recipe.model.prune) / (1 - timed.model.prune)

    def why_cannot_start_from(self, recipe: Recipe, parent: Recipe) -> str | None:
        if recipe.model.prune < parent.model.prune:
            return f"--init continues a run that is pruned by {parent.model.prune}, so --prune cannot be less."
        return None

    def continues(self, recipe: Recipe, parent: Recipe) -> bool:
        return recipe.model.prune == parent.model.prune

    def transform(self, network: Network, recipe: Recipe, original: Shapes, examples: Tensor | None) -> None:
        from edgeplant.compress.techniques.pruning import prune

        prune(network, recipe.model.prune, recipe.model.imgsz, original, examples)

    def restore(self, network: Network, weights: Mapping[str, Tensor]) -> None:
        from edgeplant.compress.techniques.pruning import shrink_to

        shrink_to(network, weights)


class Distillation(Technique):
    """Distillation trains on a teacher's answers as well as on the labels."""

    name = "distillation"
    switch = "train.distill"
    other_keys = ("train.teacher", "train.temperature")
    default_share = 0.7  # of the loss

    def is_used(self, recipe: Recipe) -> bool:
        if recipe.train.distill is None:
            return recipe.train.teacher is not None
        return recipe.train.distill > 0

    def wrap_spec(self, spec: TrainSpec, recipe: Recipe, load_teacher: Callable[[], Teacher]) -> TrainSpec:
        from edgeplant.compress.techniques.distillation import distilling
        from edgeplant.compress.techniques.object_distillation import distilling_objects

        share = self.default_share if recipe.train.distill is None else recipe.train.distill
        teacher = load_teacher()
        if teacher.finds_objects:
            return distilling_objects(spec, teacher, share)
        return distilling(spec, teacher, share, recipe.train.temperature)


class QuantizationAwareTraining(Technique):
    """Quantization-aware training rounds weights and activations as INT8 will."""

    name = "qat"
    switch = "train.qat"

    def is_used(self, recipe: Recipe) -> bool:
        return bool(recipe.train.qat)

    def epoch_cost(self, recipe: Recipe, timed: Recipe) -> float:
        return 2.0 if self.is_used(recipe) else 1.0

    def check_export(self, recipe: Recipe) -> None:
        if recipe.train.qat != "by-channel":
            return
        # The gate cannot catch any other export, since the FP32 that it compares with lacks the clipping too.
        engines = [name for name, spec in ENGINES.items() if spec.int8.depthwise_by_channel]
        if recipe.export.engine in engines and recipe.export.precision == "int8":
            calibration = resolve_calibration(recipe.export)
            if calibration is not None and calibration.method == "average":
                return
        raise EdgeplantError(
            "A network trained with train.qat=by-channel relies on clipping that only one kind of export has. "
            f"Export it with --engine {engines[0]} --precision int8 --set export.calibration.method=average."
        )

    def training_context(self, network: Network, recipe: Recipe) -> AbstractContextManager[None]:
        from edgeplant.compress.techniques.qat import quantization_aware

        return quantization_aware(network, by_channel=recipe.train.qat == "by-channel")


class MixedPrecision(Technique):
    """Mixed precision returns the most sensitive layers of an INT8 export to float, until it passes its gate."""

    name = "mixed precision"
    stage = "export"
    switch = "export.mixed"

    def is_used(self, recipe: Recipe) -> bool:
        return recipe.export.mixed

    def float_layers(self, failed: FailedExport) -> Sequence[str]:
        if not failed.settings.mixed:
            return ()
        from edgeplant.compress.techniques.mixed_precision import fewest_float_layers

        return fewest_float_layers(failed)


# Hooks run in this order.
TECHNIQUES: tuple[Technique, ...] = (Pruning(), Distillation(), QuantizationAwareTraining(), MixedPrecision())
