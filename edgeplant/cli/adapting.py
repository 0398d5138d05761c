"""The commands adapt and explain."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgeplant import workflows
from edgeplant.cli import options
from edgeplant.cli.common import (
    PATH,
    Command,
    json_option,
    overrides,
    print_json,
    print_table,
    print_unread,
    reading_options,
    refuse_unread,
)
from edgeplant.cli.scores import percent, print_run
from edgeplant.runtime.errors import PhotoError

if TYPE_CHECKING:
    from edgeplant.store.sweep import Sweep


def _axis(name: str, kind: click.ParamType, help: str) -> Any:
    """Make an option that takes several values, repeated or with commas between them."""

    def parse(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[Any]:
        return [kind.convert(word.strip(), option, context) for text in given for word in text.split(",")]

    metavar = "M" if kind is click.STRING else "X"
    return click.option(f"--{name}", multiple=True, metavar=metavar, callback=parse, help=help)


@click.command(cls=Command)
@click.argument("run", type=PATH)
@click.option("--target", type=PATH, metavar="IMAGES", required=True, help=options.TARGET_HELP)
@options.out_option("adapted run, or an unfinished one to resume")
@_axis("method", click.STRING, options.METHOD_HELP)
@_axis("threshold", click.FloatRange(0, 1, max_open=True), "The confidence from which a pseudo-label counts.")
@_axis("epochs", options.COUNT, "Passes over the target.")
@_axis("lr", options.POSITIVE, "The peak learning rate. Default: a share of the run's.")
@click.option("--sweep", is_flag=True, help="Try several values of those four, and keep the best. Give any as A,B,C.")
@options.switch("balanced", "adapt__balanced", "The target shows every class (the default), or only some.")
@options.external_test_option
@options.external_val_option
@options.external_map_option
@click.option(
    "--augment-preset", "adapt__augment_preset", type=options.one_of("default", "field"), help=options.PRESET_HELP
)
@options.pace_options
@click.option("--data", metavar="DATA", help="The run's own dataset, if it has moved.")
@reading_options
@json_option
def adapt(run: Path, target: Path, out: Path, sweep: bool, data: str | None, as_json: bool, **flags: Any) -> None:
    """Adapt a RUN to field photos that have no labels."""
    given = {name: flags.pop(name) for name in ("method", "threshold", "epochs", "lr")}
    grid = {name: values for name, values in given.items() if values}
    if sweep:
        _print_sweep(workflows.sweep(run, target, out, grid, overrides(flags), data), out, as_json)
        return
    if several := [name for name, values in grid.items() if len(values) > 1 and name != "method"]:
        raise click.UsageError(f"--{several[0]} takes one value, unless you add --sweep.")
    chosen = {f"adapt.{name}": values if name == "method" else values[0] for name, values in grid.items()}
    print_run(workflows.adapt(run, target, out, overrides(flags) | chosen, data), out, as_json)


def _print_sweep(sweep: Sweep, out: Path, as_json: bool) -> None:
    from edgeplant.store.sweep import PLOT, RECORD

    if as_json:
        print_json({"run": str(out), **sweep.to_dict()})
        return
    keys = [key for key in ("external_val", "source_val", "external_test") if getattr(sweep.chosen, key)]
    rows = []
    for candidate in sweep.candidates:
        name = candidate.describe()
        if candidate.stopped:
            name += " (stopped)"
        scores = [getattr(candidate, key) for key in keys]
        main_metrics = [percent(score.metrics[score.main_metric]) for score in scores]
        rows.append([name, percent(candidate.agreement), *main_metrics])
    print_table(["Unexported", "agreement", *(key.replace("_", " ") for key in keys)], rows)
    click.echo(f"\nChosen: {sweep.chosen.describe()}, by {sweep.criterion}.")
    for key in keys:
        click.echo(f"  {key.replace('_', ' ')} {getattr(sweep.chosen, key).describe()}")
    click.echo(f"Run: {out}, with {RECORD} and {PLOT}")


@click.command(cls=Command)
@click.argument("run", type=PATH)
@click.argument("images", metavar="IMAGE|FOLDER...", nargs=-1, required=True, type=PATH)
@options.out_option("overlays")
@click.option("--class", "label", metavar="CLASS", help="Show what speaks for this class. Default: the likeliest.")
@json_option
def explain(run: Path, images: tuple[Path, ...], out: Path, label: str | None, as_json: bool) -> None:
    """Show by Grad-CAM where a classifier's RUN finds its answers. With --json, a line for each photo."""
    from edgeplant.runtime.overlay import caption

    total = 0
    failed = 0
    for each in workflows.explain(run, images, out, label, stream=True):
        total += 1
        if isinstance(each, PhotoError):
            failed += 1
            print_unread(each, as_json)
        elif as_json:
            print_json(each.to_dict())
        else:
            click.echo(click.format_filename(f"{each.overlay}: {caption(each.result)}"))
    refuse_unread(failed, total)
