"""devices and deploy."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from edgeplant import workflows
from edgeplant.cli import field, options
from edgeplant.cli.common import PATH, Command, json_option, print_json
from edgeplant.runtime.errors import EdgeplantError


@click.group()
def devices() -> None:
    """The hardware that models are measured on and deployed to."""


@devices.command("list", cls=Command)
@json_option
def list_devices(as_json: bool) -> None:
    """The shipped device files."""
    rows = [
        {
            "name": each.name,
            "address": each.address and str(each.address),
            "engines": each.engines,
            "description": each.description,
        }
        for each in workflows.list_devices()
    ]
    if as_json:
        print_json(rows)
        return
    for row in rows:
        click.echo(f"{row['name']:<18} {row['description']}")
    click.echo("\nReach one with --device NAME@ssh://USER@HOST. An address alone works too.")


@devices.command(cls=Command)
@click.argument("device")
@json_option
def check(device: str, as_json: bool) -> None:
    """Say what answers at DEVICE, which engines and sensors it has, and how to install what is missing."""
    report = workflows.check_device(device)
    if as_json:
        print_json(report)
    else:
        machine, sensors = report["machine"], report["sensors"]
        board = f" ({machine['board']})" * bool(machine["board"])
        click.echo(f"{report['address']} is {machine['name']}{board}, with {machine['system']}.")
        click.echo(f"  {'CPU':<12} {machine['cpu']}: {machine['cpu_kind']}, {machine['cores']} cores")
        if machine["python"]:
            click.echo(f"  {'Python':<12} {machine['python']}, {machine['executable']}")
        for name, package in report["packages"].items():
            state = package.get("problem") or f"{package['version']} {', '.join(package.get('providers', ()))}"
            click.echo(
                f"  {name:<12} {state}".rstrip() + f"\n{'':<15}{package.get('install')}" * bool(package.get("install"))
            )
        readings = {
            "temperature": sensors["temperature_c"] is not None and f"{sensors['temperature_c']:.0f} °C",
            "throttling": sensors["throttling"] is not None and (", ".join(sensors["throttling"]) or "none now"),
            "power mode": sensors["power_mode"],
            "energy": sensors["energy"] and f"at {sensors['energy']}",
        }
        for name, reading in readings.items():
            click.echo(f"  {name:<12} {reading or 'no sensor'}")
    if not report["engines"]:
        raise EdgeplantError(f"No engine can be used. {next(iter(report['problems'].values()))}")


@click.command(cls=Command, short_help="Install a bundle on a device, and check it there.")
@click.argument("bundle", type=PATH, required=False)
@options.device_option(required=True)
@click.option("--force", is_flag=True, help="Deploy a bundle that failed its gate.")
@click.option("--rollback", is_flag=True, help="Go back to the deployment before. It takes no BUNDLE.")
@json_option
@click.option("--service", is_flag=True, help="Also write a systemd unit for the field loop, with the options below.")
@click.option("--source", metavar="S", help=f"{field.SOURCES}  [default: 0]")
@click.option("--out", metavar="DIR", help="The log's folder on the device.  [default: field-log, beside the releases]")
@field.loop_options
def deploy(
    bundle: Path | None, device: str, force: bool, rollback: bool, as_json: bool, service: bool, **flags: Any
) -> None:
    """Copy a BUNDLE and the runtime to a device, check them there, and switch over."""
    if not service and field.given(flags):
        raise click.UsageError("The field loop's options need --service.")
    if rollback == (bundle is not None) or (rollback and (force or service)):
        raise click.UsageError("Give a BUNDLE to deploy, or --rollback alone.")
    done = (
        workflows.deploy(bundle, device, force, field.settings_of(flags) if service else None)
        if bundle
        else workflows.roll_back(device)
    )
    if as_json:
        print_json(done)
        return
    click.echo(f"{done['folder']} is now release {done['release']}, and its answers are checked.")
    if done["previous"]:
        click.echo(f"--rollback goes to {done['previous']}.")
    if written := done.get("service"):
        click.echo(f"The loop's settings are in {written['settings']}, and it will log to {written['log']}.")
        click.echo("\n  ".join(["To start it, now and at every boot, run there:", *written["start"]]))
