"""The `edgeplant data` commands inspect, convert, crop and fetch datasets."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from edgeplant import workflows
from edgeplant.cli.audit import audit
from edgeplant.cli.common import PATH, Command, data_options, json_option, overrides, print_json, print_table

_out_option = click.option("--out", type=PATH, required=True, help="A new or empty folder.")


@click.group(commands=[audit])
def data() -> None:
    """Inspect, audit, convert, crop and fetch datasets."""


@data.command("inspect", cls=Command)
@click.argument("source", metavar="DATA")
@click.option("--out", type=PATH, help="Write a page with a contact sheet and plots to this new or empty folder.")
@data_options
@json_option
def inspect_command(source: str, out: Path | None, as_json: bool, **flags: Any) -> None:
    """Count a dataset by class and split, and draw its labels."""
    summary = workflows.inspect_data(source, out, overrides(flags))
    if as_json:
        return _print_result(summary)
    click.echo(f"{summary.images:,} photos in {summary.format} format, {len(summary.classes)} classes\n")
    _print_counts(f"class ({summary.counted})", summary.classes_by_split, "all photos", summary.splits)
    click.echo(
        f"\nPhotos: {summary.background:,} background, {len(summary.unlabelled):,} unlabelled, "
        f"{len(summary.skipped):,} skipped. Annotations dropped by a label map: {sum(summary.dropped.values()):,}."
    )
    if summary.own_split:
        click.echo("edgeplant made some or all of the split.")
    click.echo(f"Pictures: {out / 'index.html'}" if out else "For a contact sheet and plots, add --out DIR.")


@data.command(cls=Command)
@click.argument("source", metavar="DATA")
@click.option("--to", type=click.Choice(["yolo", "coco", "masks"], case_sensitive=False), required=True)
@_out_option
@data_options
@json_option
def convert(source: str, to: str, out: Path, as_json: bool, **flags: Any) -> None:
    """Write a dataset's boxes, polygons or masks in another format."""
    result = workflows.convert(source, to, out, overrides(flags))
    if as_json:
        return _print_result(result)
    splits = ", ".join(f"{count:,} {split}" for split, count in result.splits.items())
    click.echo(f"Wrote {result.images:,} photos ({splits}) as {result.format} to {out}")
    if result.own_split:
        click.echo("edgeplant made some or all of the split, as it does for training.")


@data.command(cls=Command)
@click.argument("source", metavar="DATA")
@_out_option
@click.option("--finder", metavar="BUNDLE", type=PATH, help="Cut the lesions that it finds, named as their leaf is.")
@click.option(
    "--margin",
    type=float,
    help="Added on each side, as a share of the lesion's size.  [default: 0.1, or with --finder 0.25]",
)
@click.option("--min-size", default=8, show_default=True, help="Leave out lesions with a side under this many pixels.")
@click.option("--healthy", default=0, metavar="N", help="Also cut N crops of healthy tissue from each photo.")
@click.option("--healthy-class", metavar="NAME", help="The class of those crops.  [default: healthy]")
@data_options
@json_option
def crops(
    source: str,
    out: Path,
    finder: Path | None,
    margin: float | None,
    min_size: int,
    healthy: int,
    healthy_class: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Cut lesions into a SPLIT/CLASS/ dataset."""
    result = workflows.crops(
        source,
        out,
        margin=margin,
        min_size=min_size,
        healthy=healthy,
        healthy_class=healthy_class,
        finder=finder,
        overrides=overrides(flags),
    )
    if as_json:
        return _print_result(result)
    totals = {split: sum(counts.values()) for split, counts in result.classes_by_split.items()}
    _print_counts("class", result.classes_by_split, "all crops", totals)
    click.echo(f"\nWrote {result.crops:,} crops to {out}")


@data.command(cls=Command)
@click.argument("name")
@click.option("--out", type=PATH, help="A new or empty folder.  [default: ./NAME]")
@click.option("--url", help="A mirror of the repository's zip archive: https://, http:// or file://.")
@json_option
def fetch(name: str, out: Path | None, url: str | None, as_json: bool) -> None:
    """Download a public dataset from its makers.

    \b
    plantdoc          field photos with boxes around leaves
    plantdoc-classes  field photos in class folders
    bracol            coffee lesion crops in class folders
    bracol-leaves     whole coffee leaves with one label each
    bracol-lesions    whole coffee leaves with leaf and symptom masks
    """
    if out is None:
        out = Path(name.lower())
    result = workflows.fetch(name, out, url)
    if as_json:
        return _print_result(result)
    click.echo(f"Wrote {result.images:,} photos to {result.out}, {len(result.renamed):,} of them renamed.\n")
    click.echo(f"{result.credit}\n\nThe credit and every change are in {result.out / 'CREDIT.md'}")


def _print_result(result: Any) -> None:
    fields = dataclasses.asdict(result)
    print_json({key: str(value) if isinstance(value, Path) else value for key, value in fields.items()})


def _print_counts(
    title: str, by_split: Mapping[str, Mapping[str, int]], totals_title: str, totals: Mapping[str, int]
) -> None:
    """Print a row for each class and one of totals, with a column for each split and one for their sum."""

    def row(name: str, counts: list[int]) -> list[str]:
        return [name, *(f"{count:,}" for count in counts), f"{sum(counts):,}"]

    classes = next(iter(by_split.values()), ())
    rows = [row(name, [counts[name] for counts in by_split.values()]) for name in classes]
    rows.append(row(totals_title, list(totals.values())))
    print_table([title, *by_split, "all"], rows)
