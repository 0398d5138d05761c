"""The `edgeplant data audit` command prints what an audit found."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from edgeplant import workflows
from edgeplant.cli.common import PATH, Command, data_options, json_option, overrides, print_json, print_table
from edgeplant.runtime.outputs import unused_path


@click.command(cls=Command)
@click.argument("data")
@click.option("--out", type=PATH, help="A new folder for the results.  [default: audit-NAME, here]")
@click.option("--no-label-check", is_flag=True, help="Do not look for wrong labels, which needs pretrained weights.")
@click.option("--imgsz", type=click.IntRange(32, 1024), help="The label check's picture size. Raise it for tiny spots.")
@data_options
@json_option
def audit(data: str, out: Path | None, no_label_check: bool, imgsz: int | None, as_json: bool, **flags: Any) -> None:
    """Find duplicates, leaks between splits and likely wrong labels."""
    from edgeplant.report.audit import EXCLUSIONS, PAGE

    if out is None:
        out = unused_path(Path(f"audit-{Path(data).resolve().stem}"))  # an earlier list may have been edited
    found = workflows.audit(data, out, overrides(flags), label_check=not no_label_check, imgsz=imgsz)
    if as_json:
        print_json(found.to_dict() | {"page": str(out / PAGE), "exclusion_list": str(out / EXCLUSIONS)})
        return
    counts = found.counts()
    rows = [(name, "not checked" if count is None else count) for name, count in counts.items()]
    print_table(("Finding", "Count"), rows)
    if found.labels.note:
        click.echo(found.labels.note)
    if found.labels.checked and not found.labels.reliable:
        click.echo(f"The model agrees with only {found.labels.agreement:.0%} of labels, so it is often wrong itself.")
    if any(counts.values()):
        click.echo(f"\nSee the photos, and keep or drop them, in {out / PAGE}")
    else:
        click.echo(f"\nNothing found. The page is {out / PAGE}")
    if found.exclusions:
        click.echo(f"To leave the listed ones out, add: --set data.exclude={out / EXCLUSIONS}")
