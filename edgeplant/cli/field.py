"""field run and report, which need only the base install."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

from edgeplant.cli import options
from edgeplant.cli.common import PATH, Command, json_option, print_json, print_table
from edgeplant.cli.common import options as several

SOURCES = (
    "0, /dev/video0, rtsp://..., http://..., csi:0, gst:PIPELINE, ros:/TOPIC, a video, a folder or a ROS bag; "
    "or set EDGEPLANT_SOURCE."
)


def _parse_time(text: str) -> float:
    from edgeplant.field.frames import parse_time

    return parse_time(text)


def _parse_shift(text: str) -> float:
    """Parse a duration that may have a sign, or be zero."""
    text = text.strip()
    if text.startswith("-"):
        sign = -1
        duration = text.removeprefix("-")
    else:
        sign = 1
        duration = text.removeprefix("+")
    if duration in ("0", "0s"):
        return 0.0
    return sign * options.parse_duration(duration)


loop_options = several(
    click.option("--duration", type=options.DURATION, help="Stop after this long."),
    click.option("--max-fps", type=options.POSITIVE, help="Diagnose no more frames a second than this, to save power."),
    click.option("--watch", is_flag=True, default=None, help="Keep watching the folder for new photos."),
    click.option("--size", "size_wh", type=options.SIZE, metavar="WxH", help="To ask of a USB or CSI camera."),
    click.option("--stall", type=options.DURATION, help="With no new picture for this long, it is out.  [default: 3s]"),
    click.option("--gps", metavar="G", help="gpsd, gpsd://HOST:PORT, /dev/ttyUSB0@4800, ros:/TOPIC or a .gpx."),
    click.option("--max-fix-age", type=options.DURATION, help="An older fix is no fix.  [default: 2s]"),
    click.option("--start", type=options.Parsed("time", _parse_time), help="When a video's first frame was taken."),
    click.option("--fps", type=options.POSITIVE, help="The rate at which a video was taken, where it does not say."),
    click.option("--time-shift", type=options.Parsed("duration", _parse_shift), help="Add to photos' times, as -1h."),
    click.option("--min-confidence", type=click.FloatRange(0, 1), help="Below it, unsure.  [default: the bundle's]"),
    click.option("--healthy", multiple=True, metavar="CLASS", help="A healthy class whose name does not say so."),
    options.switch("check-quality", "check_quality", "Set dark, glaring and blurred frames aside.  [default: on]"),
    click.option("--max-disk-mb", type=options.NOT_NEGATIVE, help="For pictures; 0 saves none.  [default: 1000]"),
    click.option("--mqtt", metavar="URL", help="Publish to mqtt://USER:PASSWORD@HOST/TOPIC; or set EDGEPLANT_MQTT."),
    click.option(
        "--serve",
        is_flag=False,
        flag_value="8080",
        metavar="[[HOST:]PORT]",
        help="Serve a live page, by default on 127.0.0.1:8080. Another host needs EDGEPLANT_TOKEN. "
        "With no port, put it after BUNDLE.",
    ),
)


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the flags that the user gave."""
    return {name: value for name, value in flags.items() if value is not None and value != ()}


def settings_of(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the flags that were given, over the environment variables that keep secrets off the command line."""
    names = ["source", "mqtt"]
    if flags["serve"] is not None:
        names.append("token")
    from_environment = {}
    for name in names:
        if value := os.environ.get(f"EDGEPLANT_{name.upper()}"):
            from_environment[name] = value
    return from_environment | given(flags)


@click.group()
def field() -> None:
    """Run a bundle on a camera, and report on what it found."""


@field.command(cls=Command)
@click.argument("bundle", type=PATH)
@click.option("--source", metavar="S", help=SOURCES)
@click.option("--out", type=PATH, required=True, help="The log's folder. A later run appends to it.")
@click.option("--video", type=PATH, help="A new .mp4 or .webm of the frames, with track numbers and running counts.")
@loop_options
@click.option("--topic", help="Which pictures to take from a ROS bag that has several topics of them.")
@click.option("--ros", is_flag=True, default=None, help="Publish findings, pictures and diagnostics to ROS 2.")
@options.threads_option
@click.option("--provider", help="Where an OpenVINO bundle runs: CPU (the default), GPU or NPU.")
@click.option("--json", is_flag=True, expose_value=False, help="stdout is always JSON, a line for each observation.")
def run(**flags: Any) -> None:
    """Diagnose a camera's frames with a BUNDLE, until they end or SIGTERM or Ctrl-C comes."""
    from edgeplant.field.running import run_until_signalled

    settings = settings_of(flags)
    if "source" not in settings:
        raise click.UsageError("Missing option '--source'.")
    run_until_signalled(**settings)


@field.command(cls=Command)
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--out", type=PATH, help="A folder for the report and its pictures.  [default: DIR]")
@click.option("--cell", type=options.POSITIVE, metavar="METRES", help="The grid's cells.  [default: to fit the survey]")
@click.option("--bundle", metavar="B", help="Count only this bundle's answers: its folder, or the start of its digest.")
@json_option
def report(folder: Path, out: Path | None, cell: float | None, bundle: str | None, as_json: bool) -> None:
    """Write a page, a table, GeoJSON and GPX from the log in DIR. The loop may still be running.

    DIR may also be a file that the phone app exported, or a folder of such files.
    """
    from edgeplant.field.report import write_report
    from edgeplant.field.report.markup import percent, severity_in_words

    summary = write_report(folder, out, cell, bundle)
    if as_json:
        print_json(summary)
        return
    click.echo(summary["conclusion"])
    for notice in summary["notices"]:
        click.echo(notice, err=True)
    if summary["diseases"]:
        rows = [
            [name, row["findings"], percent(row["incidence"]), severity_in_words(row["severity"], row["severity_over"])]
            for name, row in summary["diseases"].items()
        ]
        print_table(["disease", "findings", "incidence", "mean severity"], rows)
    click.echo(", ".join(f"{status} {count:,}" for status, count in summary["observations"].items()) + ".")
    click.echo("\n".join(summary["files"]))
