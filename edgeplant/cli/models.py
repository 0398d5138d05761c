"""train, export, eval and compare."""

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
from edgeplant.cli.scores import abstention, percent, print_beside, print_confidence, print_run


@click.command(cls=Command, short_help="Train one model on DATA.")
@click.argument("data")
@options.out_option("run, or an unfinished run to resume")
@options.training_options
@options.external_test_option
@options.external_map_option
@click.option("--folds", type=click.IntRange(2, 100), help="Cross-validate on this many parts of train and val.")
@data_options
@json_option
def train(data: str, out: Path, folds: int | None, as_json: bool, **flags: Any) -> None:
    """Train a model on DATA: a dataset, a recipe file, or a shipped recipe's name."""
    if folds:
        _report_folds(workflows.cross_validate(data, out, folds, overrides(flags)).to_dict(), as_json)
        return
    print_run(workflows.train(data, out, overrides(flags)), out, as_json)


def _report_folds(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    rows = [
        [fold["run"], fold["images"], *(percent(fold["metrics"][key]) for key in result["mean"])]
        for fold in result["folds"]
    ]
    rows.append(["mean", result["images"], *map(percent, result["mean"].values())])
    rows.append(["standard deviation", "", *map(percent, result["std"].values())])
    print_table(["Held out, unexported", "photos", *result["mean"]], rows)


@click.command(cls=Command, short_help="Make a quantized, scored bundle of a run.")
@click.argument("run", metavar="RUN|CHECKPOINT.pt", type=PATH)
@options.out_option("bundle")
@options.export_options
@options.device_option()
@options.input_options
@click.option("--data", metavar="DATA", help="Calibrate and score on this, instead of the run's own dataset.")
@click.option("--target", "adapt__target", type=PATH, metavar="IMAGES", help="An adapted run's, if it has moved.")
@reading_options
@json_option
@click.pass_context
def export(
    context: click.Context, run: Path, out: Path, data: str | None, device: str | None, as_json: bool, **flags: Any
) -> None:
    """Export a run or an Ultralytics checkpoint, by default INT8 on ONNX Runtime, and score it on val beside FP32."""
    from edgeplant.runtime.manifest import MANIFEST
    from edgeplant.store.score import Score

    manifest = workflows.export(run, out, overrides(flags), data, device)
    model, gate, size = manifest.models[0], manifest.gate or {}, manifest.size_bytes(out.expanduser())
    if as_json:
        facts = {"bundle": str(out), "engine": manifest.engine, "precision": manifest.precision, "size_bytes": size}
        print_json({**facts, "gate": gate, "scores": manifest.scores, "provenance": manifest.provenance})
    else:
        layers = manifest.provenance["layers_by_precision"]
        share = f"{layers[model.precision]} of {sum(layers.values())} layers in {model.precision}"
        click.echo(f"{out}: {manifest.engine}, {manifest.precision} ({share}), {size / 1e6:.3g} MB.")
        click.echo(f"Val {Score.from_dict(manifest.scores['val']).describe()}.")
        worst = f"{gate['worst_class']}, {gate['worst_class_drop_points']:.1f} points of recall"
        click.echo(
            f"FP32 scores {gate['fp32']:.1%}: a drop of {gate['drop_points']:.1f} points. "
            f"Same answer on {gate['agreement']:.1%}. Worst class: {worst if gate['worst_class'] else 'none lost'}."
        )
        if gate["small_objects"] is not None:
            before, after = percent(gate["small_recall_fp32"]), percent(gate["small_recall"])
            small = f"Recall of the {gate['small_objects']} small objects: {after}, and {before} in FP32."
            threshold = f"Confidence threshold: {model.postprocess.confidence:.3g}."
            click.echo(f"{threshold} {small if gate['small_objects'] else 'No val object is small.'}")
        if tried := manifest.provenance.get("on_device"):
            how = "in the engine alone, answers unchecked" if tried["engine_only"] else "a frame, with the same answers"
            click.echo(f"On the device: {tried['latency_ms']['p50']:.3g} ms {how}.")
    met = print_confidence(manifest, as_json)
    if not gate["passed"]:
        click.echo(
            f"The drop is over --max-drop {gate['max_drop_points']:g}, and {out / MANIFEST} says so. Try another "
            "--engine or export.calibration.method, --mixed, training with --qat, or --precision fp32.",
            err=True,
        )
    if not (gate["passed"] and met):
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
    result = workflows.evaluate(model, data, split, out, overrides(flags), device, not_leaves)
    if as_json:
        print_json(result.to_dict())
        return
    from edgeplant.store.score import metric_name

    score, table = result.score, result.score.class_table()
    for metric, value in score.metrics.items():
        text = score.describe(metric) if metric in score.intervals else f"{metric_name(metric)} {value:.1%}"
        click.echo(f"{result.split} {text}{'' if result.exported else ', unexported'}")
    if result.scored_on:
        click.echo(f"Scored on {result.scored_on}.")
    if score.confidence is not None:
        click.echo(f"Precision, recall and F1 are at confidence {score.confidence:.3g} and IoU 0.5.")
    if own := result.reliability:
        click.echo(f"Calibration error {100 * own.calibration_error:.1f} points. Mean risk {own.mean_risk:.1%}.")
        if own.coverage is not None:
            click.echo(f"{abstention(vars(own))} The scores above count its best guess.")
    if result.not_leaves:
        click.echo("Of {1} photos that are no leaf, {0} come out `unsure`.".format(*result.not_leaves))
    click.echo()
    rows = zip(*table.values(), strict=True)
    print_table(list(table), ([cell if isinstance(cell, str | int) else percent(cell) for cell in row] for row in rows))
    click.echo()
    if result.beside:
        click.echo(f"In-domain val {result.beside.in_domain.describe()}")
        print_beside(result.beside)
    pictures = f"{score.picture_file} and the most confident mistakes"
    click.echo(f"Pictures: {out / score.picture_file}, and beside it" if out else f"Add --out FOLDER for {pictures}.")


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
