"""The commands suggest and retrain."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgeplant import workflows
from edgeplant.cli import options
from edgeplant.cli.common import PATH, Command, json_option, overrides, print_json, reading_options

if TYPE_CHECKING:
    from edgeplant.pipeline.retraining import Retraining


@click.command(cls=Command, short_help="Choose the photos that are most worth labelling.")
@click.argument("bundle", type=PATH)
@click.argument("photos", metavar="PHOTOS|FIELD_LOG", type=PATH)
@click.option("--count", type=options.COUNT, required=True, help="How many photos you will label.")
@options.out_option("chosen photos and their labels")
@click.option("--format", type=options.one_of("yolo", "labelme", "masks"), help="Of regions. Default: by the task.")
@click.option("--skip", type=PATH, multiple=True, metavar="FOLDER", help="Choose none of these photos. Repeatable.")
@json_option
def suggest(
    bundle: Path, photos: Path, count: int, out: Path, format: str | None, skip: tuple[Path, ...], as_json: bool
) -> None:
    """Choose unlabelled photos that the model is unsure of and that differ, and write them with its guesses."""
    suggestions = workflows.suggest(bundle, photos, count, out, format, skip)
    if as_json:
        print_json(suggestions.to_dict())
        return
    click.echo(f"Chose {len(suggestions.chosen)} of {suggestions.candidates:,} photos, and model-labelled them: {out}")
    if suggestions.page:
        click.echo(f"Open {suggestions.page} in a browser, check the labels, and save them over {out}/labels.csv.")
    else:
        click.echo(f"Correct them in a labelling tool that reads the {suggestions.format} format.")
    click.echo(f"Then: edgeplant retrain RUN --add {shlex.quote(str(out))} --out NEW_RUN")


@click.command(cls=Command, short_help="Train a run again with more photos, and compare.")
@click.argument("run", type=PATH)
@click.option("--add", metavar="DATA", required=True, multiple=True, help="The newly labelled photos. Repeatable.")
@options.out_option("new run, or an unfinished one to resume")
@click.option("--data", metavar="DATA", help="The run's own dataset, if it has moved.")
@click.option("--epochs", "train__epochs", type=options.COUNT, help="At most this many. Default: as the run had.")
@options.pace_options
@reading_options
@json_option
def retrain(run: Path, add: tuple[str, ...], out: Path, data: str | None, as_json: bool, **flags: Any) -> None:
    """Train on a run's old photos and new ones together, and score both runs on the old val and test."""
    retraining = workflows.retrain(run, add, out, overrides(flags), data)
    if as_json:
        print_json(retraining.to_dict())
    else:
        _print_retraining(retraining, out)


def _print_retraining(retraining: Retraining, out: Path) -> None:
    click.echo(f"Trained on {retraining.run.info.photos['train']:,} photos, of which {retraining.added:,} are new.")
    for split, change in retraining.changes.items():
        difference = change.difference
        if not difference.is_clear:
            verdict = "these photos cannot tell the two apart"
        else:
            verdict = "the new run is better" if difference.value > 0 else "the new run is worse"
        click.echo(f"\nOn the old {split} photos, unexported:")
        click.echo(f"  before  {change.before.describe()}")
        click.echo(f"  after   {change.after.describe()}")
        click.echo(f"  change  {difference.describe()}: {verdict}")
    click.echo(f"\nRun: {out}")
