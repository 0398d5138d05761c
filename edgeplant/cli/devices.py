"""The commands `devices list`, `devices check`, `devices selftest` and `deploy`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from edgeplant import workflows
from edgeplant.cli import field, options
from edgeplant.cli.common import PATH, Command, json_option, print_json
from edgeplant.devices.transports import EXAMPLE_ADDRESS
from edgeplant.runtime.device_info import MachineInfo, PackageReport, SensorReport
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
            "address": str(each.address) if each.address else None,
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
    click.echo(f"\nReach one with --device NAME@{EXAMPLE_ADDRESS}. An address alone works too.")


@devices.command(cls=Command)
@click.argument("device")
@json_option
def check(device: str, as_json: bool) -> None:
    """Say what answers at DEVICE, which engines and sensors it has, and how to install what is missing."""
    from edgeplant.devices.survey import Survey

    report = workflows.check_device(device)
    if as_json:
        print_json(report)
    else:
        survey = Survey.from_dict(report)
        _print_machine(report["address"], survey.machine)
        for name, package in survey.packages.items():
            _print_package(name, package)
        _print_sensors(survey.sensors)
    if not report["engines"]:
        first_problem = next(iter(report["problems"].values()))
        raise EdgeplantError(f"No engine can be used. {first_problem}")


@devices.command(cls=Command, short_help="Test every engine and precision of a device, and write a report.")
@options.device_option()
@click.option("--out", type=PATH, metavar="FILE", help="The report, a new file.  [default: edgeplant-selftest.json]")
@json_option
def selftest(device: str | None, out: Path | None, as_json: bool) -> None:
    """Run each task on each engine and precision that a device has, and check the answers. It needs no dataset.

    Where torch is installed, it also trains on this machine. The report can be attached to a bug report.
    """
    report = workflows.selftest(device, out)
    if as_json:
        print_json(report.to_dict())
    if not report.passed:
        raise EdgeplantError(f"The self-test failed: {report.summary()}")
    click.echo(f"The self-test passed: {report.summary()}", err=as_json)


def _print_fact(name: str, value: str) -> None:
    click.echo(f"  {name:<12} {value}".rstrip())


def _print_machine(address: str, machine: MachineInfo) -> None:
    board = f" ({machine.board})" if machine.board else ""
    click.echo(f"{address} is {machine.name}{board}, with {machine.system}.")
    _print_fact("CPU", f"{machine.cpu}: {machine.cpu_kind}, {machine.cores} cores")
    if machine.browser:
        _print_fact("browser", machine.browser)
    if machine.python:
        _print_fact("Python", f"{machine.python}, {machine.executable}")


def _print_package(name: str, package: PackageReport) -> None:
    if package.problem:
        _print_fact(name, package.problem)
    else:
        precisions = f" ({', '.join(package.precisions)})" if package.precisions else ""
        _print_fact(name, f"{package.version} {', '.join(package.providers or ())}{precisions}")
    if package.install:
        _print_fact("", package.install)


def _print_sensors(sensors: SensorReport) -> None:
    readings = dict.fromkeys(("temperature", "throttling", "power mode", "energy"), "no sensor")
    if sensors.temperature_c is not None:
        readings["temperature"] = f"{sensors.temperature_c:.0f} °C"
    if sensors.throttling is not None:
        readings["throttling"] = ", ".join(sensors.throttling) if sensors.throttling else "none now"
    if sensors.power_mode:
        readings["power mode"] = sensors.power_mode
    if sensors.energy:
        readings["energy"] = f"at {sensors.energy}"
    for name, reading in readings.items():
        _print_fact(name, reading)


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
    deploys = bundle is not None and not rollback
    only_rolls_back = rollback and bundle is None and not force and not service
    if not deploys and not only_rolls_back:
        raise click.UsageError("Give a BUNDLE to deploy, or --rollback alone.")
    if bundle is None:
        done = workflows.roll_back(device)
    else:
        done = workflows.deploy(bundle, device, force, field.settings_of(flags) if service else None)
    if as_json:
        print_json(done)
        return
    click.echo(f"{done['folder']} is now release {done['release']}, and its answers are checked.")
    if done["threads"]:
        click.echo(f"It runs on {done['threads']} of the device's threads.")
    if done["previous"]:
        click.echo(f"--rollback goes to {done['previous']}.")
    if written := done.get("service"):
        click.echo(f"The loop's settings are in {written['settings']}, and it will log to {written['log']}.")
        click.echo("\n  ".join(["To start it, now and at every boot, run there:", *written["start"]]))
