"""Option types, and the options that several model commands share.

The base install cannot import the recipe's settings, so their choices are repeated here. A test keeps them equal.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, get_args

import click

from edgeplant.cli.common import PATH, options
from edgeplant.devices.transports import address_forms
from edgeplant.runtime.engines.spec import Precision
from edgeplant.runtime.engines.table import DEFAULT_ENGINE, ENGINES
from edgeplant.runtime.units import parse_duration, parse_share, parse_size_wh


class Parsed(click.ParamType):
    """A value that one of our parsers reads. Its ValueError is a usage error."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _parse_recall(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    if name:
        recall = parse_share(number)
        if 0 <= recall <= 1:
            return name.strip(), recall
    raise ValueError(f"expected CLASS=X with X from 0 to 1, such as rust=0.95 or rust=95%, got {text!r}")


def one_of(*choices: str) -> click.Choice[str]:
    return click.Choice(choices, case_sensitive=False)


DURATION = Parsed("duration", parse_duration)
SIZE = Parsed("N|WxH", parse_size_wh)
RECALL = Parsed("CLASS=X", _parse_recall)
COUNT = click.IntRange(min=1)
POSITIVE = click.FloatRange(min=0, min_open=True)
NOT_NEGATIVE = click.FloatRange(min=0)
TASK_NAMES = ("classify", "detect", "instances", "segment", "lesion-vote", "joint")


def out_option(what: str) -> Callable[[Any], Any]:
    return click.option("--out", type=PATH, required=True, help=f"A new or empty folder for the {what}.")


def device_option(key: str = "device", required: bool = False, multiple: bool = False) -> Callable[[Any], Any]:
    text = f"A device file, an address ({address_forms()}), or a name from `devices list` with @ADDRESS."
    if multiple:
        text += " Repeatable."
    return click.option("--device", key, metavar="D", required=required, multiple=multiple, help=text)


def switch(name: str, key: str, help: str) -> Callable[[Any], Any]:
    """`--name/--no-name`, which leaves the recipe's value alone when neither is given."""
    return click.option(f"--{name}/--no-{name}", key, default=None, help=help)


input_options = options(
    click.option("--imgsz", "model__imgsz", type=SIZE, metavar="N|WxH", help="The model's input size."),
    click.option("--tile", "model__tile", type=SIZE, metavar="N|WxH", help="Cut photos into tiles of so many pixels."),
    click.option("--tile-overlap", "model__tile_overlap", type=POSITIVE, help="As a share of a tile. Default: 0.2."),
)
split_option = click.option(
    "--split",
    type=one_of("train", "val", "valid", "test", "all"),
    default="test",
    show_default=True,
    help="The photos to score.",
    callback=lambda context, parameter, split: split.replace("valid", "val"),
)
frame_option = click.option(
    "--frame", type=SIZE, metavar="WxH", help="The frame's size. Default: the camera's or a photo's."
)
threads_option = click.option("--threads", type=COUNT, help="Engine threads. Default: the physical cores, up to 4.")

TARGET_HELP = "A folder of unlabelled field photos, or a field log."
METHOD_HELP = "Of adaptation: bn, colour, entropy, pseudo, dann, dino, or several joined by +."
PRESET_HELP = "field adds shadow, glare, blur and changes of colour and scale."
external_test_option = click.option(
    "--external-test", "external__test", metavar="DATA", help="Also score on this each epoch. It picks no weights."
)
external_map_option = click.option(
    "--external-label-map", "external__label_map", metavar="FILE|NAME", help="From its classes to the model's."
)
external_val_option = click.option(
    "--external-val",
    "external__val",
    metavar="DATA",
    help="Labelled field photos, to fit confidence or decide a sweep.",
)
pace_options = options(
    click.option(
        "--batch-size", "train__batch_size", type=click.IntRange(min=2), help="Default: 32 for a classifier, else 16."
    ),
    switch("augment", "train__augment", "Augment the train photos (the default) or not."),
    click.option("--gpu", "train__gpu", metavar="N|auto|none", help="Which GPU trains, numbered from 0."),
    switch("amp", "train__amp", "Mixed precision on a GPU (the default) or FP32."),
    click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="It never changes the split."),
)

training_options = options(
    click.option(
        "--task",
        type=one_of(*TASK_NAMES),
        metavar="TASK",
        help=f"{', '.join(TASK_NAMES[:-1])} or {TASK_NAMES[-1]}. Default: what the labels imply.",
    ),
    click.option(
        "--model",
        "model__name",
        metavar="NAME",
        help="A timm model, or such as dinov2-small, yolo11n, yolo-resnet18 or unet-small.",
    ),
    click.option("--classifier", "classifier__name", metavar="NAME", help="For lesion-vote; --model is the finder."),
    click.option("--stages", "model__stages", type=COUNT, help="Cut the backbone after this many stages."),
    click.option("--width", "model__width", type=POSITIVE, help="A detector's or segmenter's channels, times this."),
    click.option("--depth", "model__depth", type=POSITIVE, help="A detector's blocks, times the named model's."),
    input_options,
    click.option(
        "--clahe", "model__clahe", type=one_of("off", "0", "4", "8"), help="Even out contrast, in such a grid."
    ),
    switch("retinex", "model__retinex", "Even out light and shade."),
    switch("grey-world", "model__grey_world", "Balance the colours."),
    click.option("--init", "train__init", type=PATH, metavar="RUN|FILE", help="Start from a run or a best.pt."),
    click.option("--prune", "model__prune", type=click.FloatRange(0, 0.95), metavar="SHARE", help="Of the channels."),
    click.option("--teacher", "train__teacher", type=PATH, metavar="RUN|STUDY|FILE", help="Distil this model."),
    click.option("--pool", "train__pool", type=PATH, metavar="PHOTOS", help="Unlabelled photos to distil on as well."),
    click.option("--distill", "train__distill", type=click.FloatRange(0, 1), metavar="SHARE", help="Of the loss: 0.7."),
    switch("qat", "train__qat", "Train under INT8's rounding. With --init, that fine-tunes a run."),
    switch("pretrained", "model__pretrained", "Start from pretrained weights (the default) or from random ones."),
    click.option(
        "--mode",
        "train__mode",
        type=one_of("finetune", "linear-probe", "logistic", "unchanged"),
        help=(
            "Train every layer (the default), train all but the backbone, fit a classifier's head in one pass, "
            "or take --init as it is."
        ),
    ),
    click.option("--freeze", "train__freeze", type=click.IntRange(min=0), help="Keep a backbone's first stages fixed."),
    click.option("--epochs", "train__epochs", type=COUNT, help="At most this many."),
    click.option("--lr", "train__lr", type=POSITIVE, help="The peak learning rate."),
    click.option("--optimizer", "train__optimizer", type=one_of("adamw", "sgd"), help="Default: adamw."),
    click.option("--weight-decay", "train__weight_decay", type=NOT_NEGATIVE, help="Default: 0.05, or 0.0001 with sgd."),
    click.option("--augment-preset", "train__augment_preset", type=one_of("default", "field"), help=PRESET_HELP),
    pace_options,
    click.option("--limit", "train__limit", type=click.IntRange(min=2), help="Train on this many photos at most."),
    click.option("--uda", "adapt__target", type=PATH, metavar="IMAGES", help=f"Then adapt. {TARGET_HELP}"),
    click.option("--method", "adapt__method", metavar="M", help=METHOD_HELP),
)

export_options = options(
    click.option(
        "--engine",
        "export__engine",
        type=one_of(*ENGINES),
        help=f"Default: {DEFAULT_ENGINE}, or the device's. A search tries each.",
    ),
    click.option(
        "--precision",
        "export__precision",
        type=one_of(*get_args(Precision)),
        help="Default: int8. A search tries fp32 too.",
    ),
    click.option("--calibration", "export__calibration__preset", metavar="NAME|FILE", help="A calibration preset."),
    switch("mixed", "export__mixed", "If INT8 fails the gate, return the fewest layers to float."),
    click.option(
        "--conf",
        "export__conf",
        type=click.FloatRange(0, 1, min_open=True, max_open=True),
        help="The least confidence of a box. Default: the one with the best F1 on val.",
    ),
    click.option(
        "--iou",
        "export__iou",
        type=click.FloatRange(0, 1, min_open=True),
        help="The overlap above which the less confident box goes. Default: chosen on val in training.",
    ),
    click.option(
        "--max-drop",
        "export__max_drop",
        type=NOT_NEGATIVE,
        metavar="POINTS",
        help="The val score that a bundle may lose against FP32. Default: 1.",
    ),
    click.option(
        "--max-error",
        "confidence__max_error",
        type=Parsed("share", parse_share),
        help="Answer `unsure` often enough that at most this share of the other answers is wrong.",
    ),
    external_val_option,
    external_map_option,
)
