"""The command `app`."""

from __future__ import annotations

import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgeplant import workflows
from edgeplant.cli.common import PATH, Command, json_option, print_json

if TYPE_CHECKING:
    from edgeplant.web.app_builder.server import AppServer


@click.command(cls=Command, short_help="Make a phone app of a bundle, which works with no network.")
@click.argument("bundle", type=PATH)
@click.option("--out", type=PATH, metavar="DIR", help="The app's folder. An earlier app there is replaced.")
@click.option("--words", type=PATH, metavar="FILE", help="A table of class names, advice and the app's own words.")
@click.option("--template", type=PATH, metavar="FILE", help="Only write a new .csv of words to fill in.")
@click.option("--serve", metavar="[HOST:]PORT", help="Then serve it until Ctrl-C, to this machine alone without HOST.")
@click.option("--min-confidence", type=click.FloatRange(0, 1), help="Below it, not sure.  [default: the bundle's]")
@click.option("--healthy", multiple=True, metavar="CLASS", help="A healthy class whose name does not say so.")
@click.option("--force", is_flag=True, help="Take a bundle that failed its gate. The app then warns of that.")
@json_option
def app(bundle: Path, out: Path | None, template: Path | None, serve: str | None, as_json: bool, **flags: Any) -> None:
    """Make a BUNDLE into an app that a phone installs from any https site, and into one file that opens from disk."""
    if template is not None:
        if out or serve or any(value not in (None, ()) and value is not False for value in flags.values()):
            raise click.UsageError("--template writes only that file, and takes none of the app's options.")
        _write_template(bundle, template, as_json)
        return
    if out is None:
        raise click.UsageError("Missing option '--out'.")
    from edgeplant.web.app_builder.server import AppServer

    with nullcontext() if serve is None else AppServer(out.expanduser(), serve) as server:
        built = workflows.app(bundle, out, **flags)
        if as_json:
            print_json({**built, "url": None if server is None else server.url})
        else:
            _print_app(built)
        if server is not None:
            _serve(server)


def _write_template(bundle: Path, template: Path, as_json: bool) -> None:
    written = workflows.app_template(bundle, template)
    if as_json:
        print_json({"template": str(written)})
    else:
        click.echo(f"Fill in the columns text and advice of {written}, and give it as --words.")


def _print_app(built: dict[str, Any]) -> None:
    click.echo(f"Put {built['folder']} on an https site. A phone loads {built['first_load_bytes'] / 1e6:.1f} MB once.")
    click.echo(f"{built['single_file']} is the same app in one file, of {built['single_file_bytes'] / 1e6:.1f} MB.")


def _serve(server: AppServer) -> None:
    from edgeplant.field.invitation import qr_code
    from edgeplant.web.app_builder.server import PLAIN_HTTP_LACKS

    click.echo(f"The app is at {server.url} until you press Ctrl-C.", err=True)
    if server.is_local:
        click.echo(f"For a phone on this network, give --serve 0.0.0.0:{server.port}.", err=True)
    else:
        click.echo("Anyone on this network can open it, and so copy the model.", err=True)
        if sys.stderr.isatty():
            with suppress(UnicodeEncodeError):  # the terminal has no blocks
                click.echo(qr_code(server.url), err=True)
    click.echo(PLAIN_HTTP_LACKS, err=True)
    with suppress(KeyboardInterrupt):
        server.serve_forever()
