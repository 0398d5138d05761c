"""How runs, bundles, scores and confidence are printed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgeplant.cli.common import print_json, print_table
from edgeplant.runtime.device_info import BROWSER_TIME
from edgeplant.runtime.products import Product

if TYPE_CHECKING:
    from edgeplant.metrics.transfer import SideBySide
    from edgeplant.pipeline.evaluation import Evaluation
    from edgeplant.pipeline.training_job import CrossValidation
    from edgeplant.runtime.gate import Gate
    from edgeplant.runtime.manifest import Manifest
    from edgeplant.runtime.provenance import ConfidenceFit
    from edgeplant.store.run import Run
    from edgeplant.store.score import Reliability


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def print_run(run: Run, out: Path, as_json: bool) -> None:
    """Print the result of `train` or `adapt`."""
    from edgeplant.metrics.transfer import SideBySide

    val = run.unexported_val
    beside = SideBySide(val, run.external_test) if run.external_test else None
    if as_json:
        document = {"run": str(out), **run.summary()}
        if beside:
            document |= {"external_test": run.info.external_test, "in_domain": beside.to_dict()}
        print_json(document)
        return
    if adaptation := run.adaptation:
        stopped = f" It stopped, since {adaptation.stopped}." if adaptation.stopped else ""
        click.echo(f"Adapted to {adaptation.target_photos:,} photos by {adaptation.method}.{stopped}")
        before = adaptation.unadapted_val[val.main_metric]
        click.echo(f"Unexported val of the source: {val.describe()}; it was {before:.1%}.")
    else:
        whose = " for the finder" if val.product is Product.VOTES else ""
        kept = f"epoch {run.best_epoch} of {len(run.history)}" if run.history else "the weights unchanged"
        click.echo(f"Kept {kept}{whose}. Unexported val {val.describe()}.")
    if beside:
        click.echo(f"Unexported external test {beside.transfer.describe()}.")
        _print_beside(beside)
    click.echo(f"Run: {out}")


def print_folds(result: CrossValidation, as_json: bool) -> None:
    """Print the result of `train --folds`."""
    if as_json:
        print_json(result.to_dict())
        return
    rows = []
    for run in result.runs:
        score = run.unexported_val
        rows.append([run.folder.name, score.images, *(percent(score.metrics[name]) for name in result.mean)])
    rows.append(["mean", result.images, *map(percent, result.mean.values())])
    rows.append(["standard deviation", "", *map(percent, result.std.values())])
    print_table(["Held out, unexported", "photos", *result.mean], rows)


def print_bundle(manifest: Manifest, out: Path, as_json: bool) -> None:
    """Print the result of `export`, but for its confidence."""
    from edgeplant.store.score import Score

    size_bytes = manifest.size_bytes(out.expanduser())
    if as_json:
        print_json(
            {
                "bundle": str(out),
                "engine": manifest.engine,
                "precision": manifest.precision,
                "size_bytes": size_bytes,
                "gate": manifest.gate,
                "scores": manifest.scores,
                "provenance": manifest.provenance,
            }
        )
        return
    model = manifest.models[0]
    info = manifest.export_info
    layers = info.layers_by_precision
    share = f"{layers[model.precision]} of {sum(layers.values())} layers in {model.precision}"
    click.echo(f"{out}: {manifest.engine}, {manifest.precision} ({share}), {size_bytes / 1e6:.3g} MB.")
    click.echo(f"Val {Score.from_dict(manifest.scores['val']).describe()}.")
    if gate := manifest.gate_result:
        _print_gate(gate, model.postprocess.confidence)
    if portable := info.portable:
        file = out / portable.file
        click.echo(
            f"{file}: {portable.precision}, {file.expanduser().stat().st_size / 1e6:.3g} MB. Same answer as the bundle "
            f"on {portable.agreement:.1%} of {portable.photos} val photos at {portable.sizes} sizes each."
        )
    if check := info.on_device:
        how = "in the engine alone, answers unchecked" if check.engine_only else "a frame, with the same answers"
        click.echo(f"On the device: {check.latency_ms['p50']:.3g} ms {how}.")
        if browser := check.device.get("browser"):
            click.echo(f"That is from {browser}: it is {BROWSER_TIME}.")


def print_confidence(manifest: Manifest, as_json: bool, asked: bool = False) -> bool:
    """Print a bundle's confidence fit. False if the error rate that was `asked` for is out of reach, or not fitted."""
    fit = manifest.export_info.confidence
    if fit is None:
        return not asked
    if not as_json:
        postprocess = manifest.models[0].postprocess
        click.echo(
            f"Temperature {postprocess.temperature:.3g}, fitted on {fit.images} {fit.fitted_on} photos: calibration "
            f"error {100 * fit.calibration_error:.1f} points, from {100 * fit.calibration_error_before:.1f}."
        )
        if fit.max_error:
            click.echo(f"It abstains under a confidence of {postprocess.unsure_below:.3f}. {_describe_abstention(fit)}")
    if fit.met is False:
        click.echo(
            f"No threshold can promise --max-error {fit.max_error:g} on these {fit.images} photos, so the "
            "bundle has the one that comes nearest. A promise needs a margin of one more mistake than was made. "
            "Allow more error, or label more photos.",
            err=True,
        )
        return False
    return True


def print_evaluation(evaluation: Evaluation, out: Path | None, as_json: bool) -> None:
    """Print the result of `eval`."""
    from edgeplant.store.score import metric_name

    if as_json:
        print_json(evaluation.to_dict())
        return
    score = evaluation.score
    unexported = "" if evaluation.exported else ", unexported"
    for metric, value in score.metrics.items():
        text = score.describe(metric) if metric in score.intervals else f"{metric_name(metric)} {value:.1%}"
        click.echo(f"{evaluation.split} {text}{unexported}")
    if evaluation.scored_on:
        click.echo(f"Scored on {evaluation.scored_on}.")
    if score.product is Product.BOXES:
        click.echo(f"Precision, recall and F1 are at confidence {score.confidence:.3g} and IoU 0.5.")
    if reliability := evaluation.reliability:
        points = 100 * reliability.calibration_error
        click.echo(f"Calibration error {points:.1f} points. Mean risk {reliability.mean_risk:.1%}.")
        if reliability.coverage is not None:
            click.echo(f"{_describe_abstention(reliability)} The scores above count its best guess.")
    if evaluation.not_leaves:
        unsure, images = evaluation.not_leaves
        click.echo(f"Of {images} photos that are no leaf, {unsure} come out `unsure`.")
    click.echo()
    _print_columns(score.class_table())
    click.echo()
    if evaluation.beside:
        click.echo(f"In-domain val {evaluation.beside.in_domain.describe()}")
        _print_beside(evaluation.beside)
    if out:
        click.echo(f"Pictures and tables: {out}")
    else:
        click.echo(f"Add --out FOLDER for {score.picture_file} and the most confident mistakes.")


def _print_gate(gate: Gate, confidence_threshold: float | None) -> None:
    worst = "none lost"
    if gate.worst_class:
        worst = f"{gate.worst_class}, {gate.worst_class_drop_points:.1f} points of recall"
    expected = ""
    if gate.expected_drop_points is not None:
        expected = f", and {gate.expected_drop_points:.1f} expected on new photos"
    click.echo(
        f"FP32 scores {gate.fp32:.1%}: a drop of {gate.drop_points:.1f} points{expected}. "
        f"Same answer on {gate.agreement:.1%}. Worst class: {worst}."
    )
    if gate.small_objects is None:
        return
    small = "No val object is small."
    if gate.small_objects:
        recalls = f"{percent(gate.small_recall)}, and {percent(gate.small_recall_fp32)} in FP32"
        small = f"Recall of the {gate.small_objects} small objects: {recalls}."
    click.echo(f"Confidence threshold: {confidence_threshold:.3g}. {small}")


def _print_columns(columns: Mapping[str, Sequence[Any]]) -> None:
    """Print names and counts as they are, and fractions as percentages."""
    rows = zip(*columns.values(), strict=True)
    cells = ([cell if isinstance(cell, str | int) else percent(cell) for cell in row] for row in rows)
    print_table(list(columns), cells)


def _print_beside(beside: SideBySide) -> None:
    metric = beside.metric[0]
    rows = [
        [name, val_photos, percent(in_domain), photos, percent(transfer)]
        for name, val_photos, in_domain, photos, transfer in beside.classes
    ]
    in_domain_mean, transfer_mean = beside.means()
    rows.append(["mean", "", percent(in_domain_mean), "", percent(transfer_mean)])
    click.echo()
    print_table(["shared class", "val photos", f"in-domain {metric}", "photos", f"transfer {metric}"], rows)
    click.echo()


def _describe_abstention(rates: Reliability | ConfidenceFit) -> str:
    if rates.answered_error is None or rates.answered_error_interval is None:
        return "It answers none of them."
    low, high = (100 * end for end in rates.answered_error_interval)
    wrong = f"{rates.answered_error:.1%} of those wrongly (95% interval {low:.1f} to {high:.1f})"
    return f"It answers {rates.coverage:.1%}, {wrong}, and says `unsure` of the rest."
