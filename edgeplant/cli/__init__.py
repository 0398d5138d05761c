"""The command line: parse, call one workflow, print. Heavy imports wait until a command runs."""

from __future__ import annotations

import click

from edgeplant import __version__


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="edgeplant")
def main() -> None:
    """Leaf photos in; the fastest, smallest model that still diagnoses well on your device out."""
