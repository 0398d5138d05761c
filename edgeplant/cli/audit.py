"""`edgeplant data audit`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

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
    from edgeplant.workflows._audit import EXCLUSIONS, PAGE
    from edgeplant.workflows._audit import audit as run_audit

    out = out or unused_path(Path(f"audit-{Path(data).resolve().stem}"))  # an earlier list may have been edited
    found = run_audit(data, out, overrides(flags), label_check=not no_label_check, imgsz=imgsz)
    if as_json:
        print_json(found.to_dict() | {"page": str(out / PAGE), "exclusion_list": str(out / EXCLUSIONS)})
        return
    counts = found.counts().items()
    print_table(("Finding", "Count"), ((name, "not checked" if count is None else count) for name, count in counts))
    if found.labels.note:
        click.echo(found.labels.note)
    if found.labels.checked and not found.labels.reliable:
        click.echo(f"The model agrees with only {found.labels.agreement:.0%} of labels, so its doubts exclude nothing.")
    click.echo(
        f"\n{'See the photos in' if any(found.counts().values()) else 'Nothing found. The page is'} {out / PAGE}"
    )
    if found.exclusions:
        click.echo(f"To leave the listed ones out, add: --set data.exclude={out / EXCLUSIONS}")
