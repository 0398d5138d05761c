"""The options that describe a model which another tool trained."""

from __future__ import annotations

from pathlib import Path

import click

from edgeplant.cli.common import options
from edgeplant.cli.options import SIZE, one_of, switch


def _names_or_file(context: click.Context, parameter: click.Parameter, text: str | None) -> str | list[str] | None:
    if text is None or not text.lower().endswith(".txt"):
        return text
    try:
        lines = Path(text).expanduser().read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise click.BadParameter(f"{text} cannot be read as UTF-8 text: {error}") from error
    return [line.strip() for line in lines if line.strip()]


imported_options = options(
    click.option(
        "--classes",
        "imported__classes",
        metavar="A,B,..|FILE.txt",
        callback=_names_or_file,
        help="Of a model's file, in its order. Default: its own, or the sorted folders.",
    ),
    click.option("--mean", "imported__mean", metavar="R,G,B", help="That its training took from pixels of 0 to 1."),
    click.option("--std", "imported__std", metavar="R,G,B", help="That it then divided by."),
    click.option("--resize", "imported__resize", type=one_of("crop", "stretch", "letterbox"), help="As in training."),
    click.option("--crop-pct", "imported__crop_pct", type=float, help="0.875 for Resize(256) and CenterCrop(224)."),
    click.option(
        "--interpolation",
        "imported__interpolation",
        type=one_of("bilinear", "bicubic", "opencv", "fast"),
        help="Pillow's two, OpenCV's bilinear, or our own.",
    ),
    click.option("--color", "imported__color", type=one_of("rgb", "bgr"), help="The order of its channels."),
    switch("check", "imported__check", "Try the usual alternatives to these on val (the default) or not."),
)
teacher_options = options(
    click.option("--teacher-model", "imported__name", metavar="NAME", help="timm's name for a --teacher's weights."),
    click.option("--teacher-imgsz", "imported__imgsz", type=SIZE, metavar="N|WxH", help="That they were trained at."),
)
