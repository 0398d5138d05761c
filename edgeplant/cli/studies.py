"""search and demo."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
)
from edgeplant.cli.importing import imported_options, teacher_options
from edgeplant.cli.scores import print_confidence
from edgeplant.runtime.device_info import BROWSER_TIME

if TYPE_CHECKING:
    from edgeplant.store.study import Study
    from edgeplant.store.summaries import Estimate
    from edgeplant.store.trial import Trial


@click.command(cls=Command)
@click.argument("data")
@options.out_option("study, or one to resume or extend")
@click.option("--budget", "search__budget", type=options.DURATION, help="Wall-clock time in all. Default: 20m.")
@click.option("--trials", "search__trials", type=options.COUNT, help="Stop after this many, or at the budget.")
@click.option(
    "--algorithm",
    "search__algorithm",
    type=options.one_of("mopso", "pso", "ndwpso", "mo-ndwpso", "qd", "random"),
    help="What proposes the candidates. Default: mopso.",
)
@click.option(
    "--space", "search__space_file", metavar="NAME|FILE", help="Such as training or preprocessing. Default: the task's."
)
@options.device_option("devices", multiple=True)
@click.option("--ray", "search__ray", metavar="ADDRESS|local", help="Train in parallel on a Ray cluster.")
@click.option(
    "--objective",
    "search__objective",
    type=options.one_of("latency", "p99", "size", "memory", "energy", "parameters", "score", "transfer"),
    help="In which the winner is best. Default: latency.",
)
@click.option(
    "--transfer", "search__transfer", metavar="DATA", help="Also score every trial on this dataset's val split."
)
@click.option("--metric", "search__metric", metavar="NAME", help="The val score, such as macro_f1 or map50_95.")
@click.option("--max-latency-ms", "search__limits__max_latency_ms", type=options.POSITIVE, help="On the median.")
@click.option("--max-energy-mj", "search__limits__max_energy_mj", type=options.POSITIVE, help="For a frame.")
@click.option("--max-size-mb", "search__limits__max_size_mb", type=options.POSITIVE, help="Of the model files.")
@click.option("--min-recall", type=options.RECALL, metavar="CLASS=X", multiple=True, help="On val. Repeatable.")
@click.option(
    "--tolerance",
    "search__tolerance",
    type=options.NOT_NEGATIVE,
    metavar="POINTS",
    help="How far below the best val score the winner may be. Default: 1.",
)
@click.option("--threads", "search__threads", type=options.COUNT, help="Engine threads, when timing.")
@options.training_options
@teacher_options
@imported_options
@options.export_options
@data_options
@json_option
def search(
    data: str,
    out: Path,
    min_recall: tuple[tuple[str, float], ...],
    devices: tuple[str, ...],
    as_json: bool,
    **flags: Any,
) -> None:
    """Find the fastest model that still scores well on DATA.

    A setting that you fix, such as --model or --engine, is taken out of the search.
    """
    started = time.monotonic()
    recalls = {f"search.limits.min_recall.{name}": recall for name, recall in min_recall}
    flags["search__device"] = list(devices) if len(devices) > 1 else next(iter(devices), None)
    _report(workflows.search(data, out, overrides(flags) | recalls, started), out, as_json)


@click.command(cls=Command)
@click.option("--out", type=PATH, help="A new or empty folder, or a demo to resume. Default: edgeplant-demo.")
@click.option("--budget", type=options.DURATION, default="3m", show_default=True)
@json_option
def demo(out: Path | None, budget: float, as_json: bool) -> None:
    """Search on synthetic leaves. It needs no photos and no download."""
    started = time.monotonic()
    from edgeplant.tuning.demo import STUDY, default_folder

    out = out or default_folder()
    _report(workflows.demo(out, budget, started), out / STUDY, as_json)


def _report(study: Study, out: Path, as_json: bool) -> None:
    """Print each device's winner, and exit with 3 unless every one has a winner that meets what was asked."""
    from edgeplant.runtime.manifest import read_manifest
    from edgeplant.store.study import BEST, DEVICES, REPORT

    if as_json:
        paths = {"study": str(out), "report": str(out / REPORT), "best": str(out / BEST) if study.winner else None}
        print_json({**paths, **study.summary(), "trials": len(study.trials), "trial": asdict(_shown(study))})
    elif study.recipe.description:
        click.echo(study.recipe.description)
    parts = [(study.on(name), out / DEVICES / name, f" on {name}") for name in study.devices] or [(study, out, "")]
    met = []
    for part, folder, where in parts:
        if not as_json:
            _print_winner(part, where, len(study.trials))
        if part.winner:
            manifest = read_manifest(folder.expanduser() / BEST)
            met.append(print_confidence(manifest, as_json, bool(study.recipe.confidence.max_error)))
            if not as_json:
                click.echo(f"Bundle: {folder / BEST}")
    if not as_json:
        click.echo(f"Report: {out / REPORT}")
        for part, _, where in parts:
            _print_side_by_side(part, where)
    for part, _, where in parts:
        if part.winner is None:
            _print_nearest_miss(part, where)
            met.append(False)
    if not all(met):
        click.get_current_context().exit(GATE_NOT_MET)


def _shown(study: Study) -> Trial:
    """The winner, or else the nearest miss, or else the first trial."""
    from edgeplant.store.trial import Trial

    if number := study.winner or study.nearest_miss:
        return study.trial(number)
    return study.trials[0] if study.trials else Trial(0, 0, 0, {}, "failed")


def _print_nearest_miss(study: Study, where: str) -> None:
    from edgeplant.tuning.selection import misses

    trial = _shown(study)
    missed = "; ".join(miss.what for miss in misses(trial, study.recipe.search.limits)) or "nothing ran"
    wanted = "is within the limits" if study.recipe.search.limits.any_set else "passed its gate"
    click.echo(f"No trial{where} {wanted}. In the nearest, trial {trial.number}, {missed}.", err=True)


def _print_winner(study: Study, where: str, trials: int) -> None:
    trial = _shown(study)
    if trial.profile is None:
        return
    title = "Winner" if study.winner else "Nearest miss"
    click.echo(f"{title}{where}: trial {trial.number} of {trials} ({_describe_settings(trial)})")
    what = "in the engine alone, answers unchecked" if trial.profile.engine_only else "a frame"
    energy = "" if trial.energy_mj is None else f", {trial.energy_mj:.3g} mJ"
    click.echo(f"  {trial.latency_ms:.3g} ms {what}{energy}, {trial.size_mb:.3g} MB")
    if browser := trial.profile.device.get("browser"):
        click.echo(f"  in {browser}: this is {BROWSER_TIME}")
    if trial.score:
        click.echo(f"  val {trial.score.describe(study.metric)}")
    if study.test:
        has_copies = study.winner_summary and study.winner_summary.test_without_copies is not None
        copies = ", with the copies of train photos" if has_copies else ""
        click.echo(f"  test {study.test.describe(study.metric)}{copies}")
    if trial.transfer is not None:
        click.echo(f"  transfer {trial.transfer:.1%}, on the second dataset's val split")


def _print_side_by_side(study: Study, where: str) -> None:
    """Print the winner, the reference and the fastest usable model, what speed cost, and what to try."""
    from edgeplant.store.score import metric_name

    roles = study.roles()
    if not roles:
        return
    models = [role.model for role in roles]
    metric = metric_name(study.metric)
    rows = [["trial", *(str(model.trial) for model in models)]]
    rows.append(_score_row(f"val {metric}", [model.val_estimate for model in models]))
    if any(model.test is not None for model in models):
        rows.append(_score_row(f"test {metric}", [model.headline_test for model in models]))
    if any(model.test_without_copies is not None for model in models):
        rows.append(_score_row("  with the copies", [model.full_test for model in models]))
    rows.append(["ms", *(f"{model.latency_ms:.3g}" for model in models)])
    rows.append(["MB", *(f"{model.size_bytes / 1e6:.3g}" for model in models)])
    click.echo()
    print_table([where.strip(), *(role.title for role in roles)], rows)
    click.echo()
    for role in roles:
        what = f"the same trial as the {role.same_as.lower()}" if role.same_as else role.model.description
        if study.winner and not role.same_as and not role.model.timed_with_winner:
            what += "; not timed again"
        click.echo(f"{role.title} ({role.folder}/): {what}.")
    if notice := study.copies_notice():
        click.echo(notice)
    if study.speed_cost:
        click.echo(study.speed_cost.sentence)
    for sentence in study.advice:
        click.echo(sentence)


def _score_row(title: str, estimates: Sequence[Estimate | None]) -> list[str]:
    """A row such as `val accuracy, 40 photos | 92.5% (80-97)`, with each 95% interval in brackets."""
    cells = []
    for estimate in estimates:
        if estimate is None:
            cells.append("-")
        elif estimate.interval is None:
            cells.append(f"{estimate.value:.1%}")
        else:
            low, high = estimate.interval
            cells.append(f"{estimate.value:.1%} ({100 * low:.0f}-{100 * high:.0f})")
    images = next(estimate.images for estimate in estimates if estimate)
    return [f"{title}, {images} photos", *cells]


def _describe_settings(trial: Trial) -> str:
    """A trial's settings by their last names, without those that are unset or switched off."""
    parts = []
    for key, value in trial.settings.items():
        if value is None or (not value and key in ("model.prune", "train.distill")):
            continue
        name = key.rpartition(".")[2]
        if key.startswith("classifier."):
            name = f"classifier {name}"
        parts.append(f"{name} {value}")
    return ", ".join(parts)
