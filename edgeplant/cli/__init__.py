"""The command line: parse, call one workflow, print. Heavy imports wait until a command runs."""

from __future__ import annotations

import click

from edgeplant import __version__
from edgeplant.cli import adapting, app, data, devices, field, improving, models, running, studies


class _InOrder(click.Group):
    """A group whose help lists its commands as they were given, and not by the alphabet."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder,
    commands=[
        studies.demo,
        studies.search,
        models.train,
        models.export,
        running.compose,
        models.evaluate,
        models.compare,
        improving.suggest,
        improving.retrain,
        adapting.adapt,
        adapting.explain,
        running.profile,
        running.predict,
        data.data,
        devices.devices,
        devices.deploy,
        app.app,
        field.field,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="edgeplant")
@click.option("--debug", is_flag=True, help="Show a traceback on failure.")
def main(debug: bool) -> None:
    """Leaf photos in; the fastest, smallest model that still diagnoses well on your device out."""
