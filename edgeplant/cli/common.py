"""What all commands share: error handling, logging, option types and output."""

from __future__ import annotations

import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from edgeplant.runtime.errors import EdgeplantError, PhotoError, missing_package

GATE_NOT_MET = 3  # the exit code
PATH = click.Path(path_type=Path)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # sys.stderr is looked up each time, since a progress bar swaps it to print above itself.
        print(prefix + record.getMessage(), file=sys.stderr)


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    logger = logging.getLogger("edgeplant")
    handler = _StderrHandler()
    level = logger.level
    propagate = logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


class Command(click.Command):
    """A command with --debug, which without it turns any failure into one message and exit code 1."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.append(click.Option(["--debug"], is_flag=True, help="Show a traceback on failure."))

    def invoke(self, ctx: click.Context) -> Any:
        debug = ctx.params.pop("debug") or ctx.find_root().params.get("debug")
        try:
            with _logging_to_stderr():
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            if debug:
                raise
            raise click.ClickException(_explain(error)) from error


def _explain(error: Exception) -> str:
    if isinstance(error, EdgeplantError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and error.name:
        return str(missing_package(error.name))
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, RuntimeError) and "out of memory" in str(error):  # where no smaller batch would help
        return (
            "The GPU's memory ran out. Close other programs that use it, pick a smaller model, or give --gpu none.\n"
            "Run again with --debug to see where."
        )
    return f"Unexpected {type(error).__name__}: {error}\nRun again with --debug to see where."


def options(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Join several options into one decorator."""

    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON on stdout, and nothing else.")

set_option = click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override any recipe key.")

# A command takes these as **flags and passes `overrides(flags)` to its workflow.
reading_options = options(
    click.option("--label-map", "data__label_map", metavar="FILE|NAME", help="Rename, merge and drop classes."),
    click.option(
        "--unlabelled",
        "data__unlabelled",
        type=click.Choice(["skip", "background"], case_sensitive=False),
        help="What a photo with no annotation file is.",
    ),
    click.option(
        "--group-by", "data__group_by", metavar="folder|time|PATTERN", help="Keep such groups on one side of a split."
    ),
    set_option,
)
data_options = options(
    click.option("--data", "data__root", type=PATH, help="With a recipe: the dataset's root."), reading_options
)


def overrides(flags: dict[str, Any]) -> dict[str, Any]:
    """Collect dotted recipe keys with their values, from --set and from options named like `train__epochs`."""
    from edgeplant.store.text import parse_yaml

    values = {}
    for assignment in flags.get("assignments", ()):
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise click.UsageError(f"--set takes KEY=VALUE, such as train.epochs=10; got {assignment!r}.")
        values[key.strip()] = parse_yaml(value, f"--set {key}")
    named = {name: value for name, value in flags.items() if name != "assignments" and value is not None}
    return values | {name.replace("__", "."): value for name, value in named.items()}


def print_json(document: object) -> None:
    click.echo(json.dumps(document, allow_nan=False))


def print_unread(error: PhotoError, as_json: bool) -> None:
    """Print the line for a photo that could not be read."""
    if as_json:
        print_json(error.to_dict())
    else:
        click.echo(click.format_filename(f"{error.path}: cannot be read: {error.reason}"))


def refuse_unread(failed: int, total: int) -> None:
    """Fail, once every photo has had its turn, if some could not be read."""
    if failed:
        raise EdgeplantError(f"{failed} of {total} photos could not be read; each is listed with its reason.")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns: the first to the left, the rest to the right."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *rest in lines:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        click.echo("  ".join((first.ljust(widths[0]), *cells)).rstrip())
