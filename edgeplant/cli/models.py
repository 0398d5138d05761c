"""The commands train, export, eval and compare."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from edgeplant import workflows
from edgeplant.cli import options
from edgeplant.cli.common import (
    GATE_NOT_MET,
    PATH,
    Command,
    data_options,
    json_option,
    overrides,
    print_json,
    print_table,
    reading_options,
)
from edgeplant.cli.importing import imported_options, teacher_options
from edgeplant.cli.scores import print_bundle, print_confidence, print_evaluation, print_folds, print_run


@click.command(cls=Command, short_help="Train one model on DATA.")
@click.argument("data")
@options.out_option("run, or an unfinished run to resume")
@options.training_options
@teacher_options
@imported_options
@options.external_test_option
@options.external_map_option
@click.option("--folds", type=click.IntRange(2, 100), help="Cross-validate on this many parts of train and val.")
@data_options
@json_option
def train(data: str, out: Path, folds: int | None, as_json: bool, **flags: Any) -> None:
    """Train a model on DATA: a dataset, a recipe file, or a shipped recipe's name."""
    if folds:
        print_folds(workflows.cross_validate(data, out, folds, overrides(flags)), as_json)
    else:
        print_run(workflows.train(data, out, overrides(flags)), out, as_json)


@click.command(cls=Command, short_help="Make a quantized, scored bundle of a run or a file.")
@click.argument("run", metavar="RUN|MODEL_FILE", type=PATH)
@options.out_option("bundle")
@options.export_options
@click.option("--portable", is_flag=True, help="Add one ONNX file for an app, which takes a photo of any size.")
@options.device_option()
@options.input_options
@click.option("--model", "model__name", metavar="NAME", help="timm's name for the model, if it is a file of weights.")
@imported_options
@click.option("--data", metavar="DATA", help="Calibrate and score on this, instead of the run's own dataset.")
@click.option("--target", "adapt__target", type=PATH, metavar="IMAGES", help="An adapted run's, if it has moved.")
@reading_options
@json_option
@click.pass_context
def export(
    context: click.Context,
    run: Path,
    out: Path,
    data: str | None,
    device: str | None,
    portable: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Export a model, by default INT8 on ONNX Runtime, and score it on val beside FP32.

    It is a run, or with --data, a timm classifier's weights, an Ultralytics checkpoint or an ONNX file.
    """
    from edgeplant.runtime.manifest import MANIFEST

    manifest = workflows.export(run, out, overrides(flags), data, device, portable=portable)
    print_bundle(manifest, out, as_json)
    error_rate_met = print_confidence(manifest, as_json)
    gate = manifest.gate_result
    assert gate is not None
    if not gate.passed:
        remedy = "Train it for longer or on more photos, and check their labels."
        if gate.excess_points > 0:
            remedy = (
                f"The drop is over --max-drop {gate.max_drop_points:g}. Try another --engine or "
                "export.calibration.method, --mixed, training with --qat, or --precision fp32."
            )
        click.echo(f"It failed its gate, and {out / MANIFEST} says so: {gate.failure}. {remedy}", err=True)
    if not (gate.passed and error_rate_met):
        context.exit(GATE_NOT_MET)


@click.command("eval", cls=Command)
@click.argument("model", metavar="RUN|BUNDLE", type=PATH)
@click.argument("data")
@options.split_option
@click.option("--out", type=PATH, help="A new folder for the tables and pictures.")
@click.option("--not-leaves", type=PATH, metavar="FOLDER", help="Also count how many of these photos are `unsure`.")
@options.device_option()
@data_options
@json_option
def evaluate(
    model: Path,
    data: str,
    split: str,
    out: Path | None,
    device: str | None,
    not_leaves: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Score a run or a bundle on DATA. Classes are matched by name."""
    print_evaluation(workflows.evaluate(model, data, split, out, overrides(flags), device, not_leaves), out, as_json)


@click.command(cls=Command, short_help="Put models side by side: scores, size and latency.")
@click.argument("models", metavar="RUN|BUNDLE...", nargs=-1, required=True, type=PATH)
@click.option("--data", metavar="DATA", required=True, help="The dataset or recipe to score on.")
@options.out_option("tables and pictures")
@options.split_option
@click.option("--duration", type=options.DURATION, default="3s", show_default=True, help="Of timing, for each model.")
@options.threads_option
@options.frame_option
@reading_options
@json_option
def compare(
    models: tuple[Path, ...],
    data: str,
    out: Path,
    split: str,
    duration: float,
    threads: int | None,
    frame: tuple[int, int] | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Put models of one task side by side: scores, parameters, FLOPs, size and measured latency."""
    comparison = workflows.compare(models, data, out, split, duration, threads, frame, overrides(flags))
    if as_json:
        print_json(comparison.to_dict())
        return
    print_table(*comparison.table())
    click.echo(f"\n{comparison.caption()}\nTables and pictures: {out}")
