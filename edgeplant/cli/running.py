"""The commands `predict`, `compose` and `profile`, which need only the base install."""

from __future__ import annotations

import importlib.util
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from edgeplant import workflows
from edgeplant.cli import options
from edgeplant.cli.common import PATH, Command, json_option, print_json, print_table, print_unread, refuse_unread
from edgeplant.runtime.device_info import BROWSER_TIME, Conditions
from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.outputs import unused_path
from edgeplant.runtime.profile import Profile


@click.command(cls=Command)
@click.argument("bundle", type=PATH)
@click.argument("images", metavar="IMAGE|FOLDER|VIDEO...", nargs=-1, required=True, type=PATH)
@click.option("--csv", type=PATH, help="A new table with a row for each photo or frame, for Excel or R.")
@click.option("--video", type=PATH, help="A new .mp4 or .webm: the VIDEO with track numbers and running counts.")
@click.option(
    "--conf",
    type=click.FloatRange(0, 1, min_open=True),
    help="The least confidence of a box or a label.  [default: the bundle's]",
)
@click.option(
    "--iou",
    type=click.FloatRange(0, 1, min_open=True),
    help="The overlap above which the less confident box goes.  [default: the bundle's]",
)
@click.option(
    "--check-quality/--no-check-quality", default=True, help="Call dark and blank photos unusable.  [default: on]"
)
@click.option("--overlays", type=PATH, help="A new folder for copies of the photos with their results on them.")
@click.option("--save-labels", type=options.one_of("yolo", "labelme", "masks"), help="Pre-label the photos.")
@click.option("--out", type=PATH, help="A new folder for the pre-labelled copies.  [default: pre-labelled, here]")
@options.threads_option
@click.option("--provider", help="Where an OpenVINO bundle runs: CPU (the default), GPU or NPU.")
@json_option
def predict(
    bundle: Path,
    images: tuple[Path, ...],
    csv: Path | None,
    video: Path | None,
    conf: float | None,
    iou: float | None,
    check_quality: bool,
    overlays: Path | None,
    save_labels: str | None,
    out: Path | None,
    threads: int | None,
    provider: str | None,
    as_json: bool,
) -> None:
    """Diagnose photos or videos with a BUNDLE. With --json, a line for each photo or frame."""
    from edgeplant.runtime.overlay import caption

    if out and not save_labels:
        raise click.UsageError("--out is the folder for --save-labels. For pictures of the results, use --overlays.")
    labels = None
    if save_labels:
        labels = (save_labels, out if out else unused_path(Path("pre-labelled")))
    results = workflows.predict(
        bundle,
        images,
        overlays,
        threads,
        labels,
        provider,
        csv=csv,
        video=video,
        conf=conf,
        iou=iou,
        check_quality=check_quality,
        stream=True,
    )
    total = failed = 0
    for result in results:
        total += 1
        if isinstance(result, PhotoError):
            failed += 1
            print_unread(result, as_json)
        elif as_json:
            print_json(result.to_dict())
        else:
            frame = "" if result.frame is None else f", frame {result.frame.number}"
            click.echo(click.format_filename(f"{result.image}{frame}: {caption(result)}"))
    if labels and total > failed:
        click.echo(f"Model-labelled copies, to check and correct: {labels[1]}", err=True)
    refuse_unread(failed, total)


@click.command(cls=Command, short_help="Join a lesion finder and a classifier into a vote.")
@click.argument("finder", metavar="LESION_BUNDLE", type=PATH)
@click.argument("classifier", metavar="CLASSIFIER_BUNDLE", type=PATH)
@options.out_option("bundle")
@click.option(
    "--weight",
    type=options.one_of("evidence", "count", "area"),
    default="evidence",
    show_default=True,
    help="What a lesion's vote weighs: its probabilities times its side, 1, or its pixels.",
)
@click.option("--margin", type=click.FloatRange(0, 10), help="Around a crop, as a share of the lesion's size.")
@click.option("--min-size", type=click.FloatRange(0, 1), help="Of a lesion, as a share of the photo's longer side.")
@click.option("--healthy", metavar="CLASS", help="The classifier's healthy class, if it has another name.")
@json_option
def compose(finder: Path, classifier: Path, out: Path, healthy: str | None, as_json: bool, **rule: Any) -> None:
    """Join a lesion finder and a classifier into one bundle, which diagnoses a leaf by its lesions' vote."""
    from edgeplant.runtime.vote import Vote

    vote = Vote(**{key: value for key, value in rule.items() if value is not None})
    manifest = workflows.compose(finder, classifier, out, vote, healthy)
    size = manifest.size_bytes(out.expanduser())
    if as_json:
        summary = {
            "bundle": str(out),
            "engine": manifest.engine,
            "precision": manifest.precision,
            "size_bytes": size,
            "classes": manifest.classes,
            "vote": asdict(vote),
            "gate": manifest.gate,
        }
        print_json(summary)
        return
    click.echo(f"{out}: {manifest.engine}, {manifest.precision}, {size / 1e6:.3g} MB. Score it with `edgeplant eval`.")


@click.command(cls=Command, short_help="Measure latency, memory and size, here or on a device.")
@click.argument("bundles", metavar="BUNDLE...", nargs=-1, required=True, type=PATH)
@click.option("--duration", type=options.DURATION, default="10s", show_default=True, help="For each bundle.")
@options.threads_option
@options.frame_option
@options.device_option()
@click.option("--fps", type=click.FloatRange(0.01, 10_000), help="Run one bundle at this pace, and follow the heat.")
@click.option("--plot", type=PATH, help="A new PNG of that.  [default: sustained.png, if matplotlib is installed]")
@json_option
def profile(
    bundles: tuple[Path, ...],
    duration: float,
    threads: int | None,
    frame: tuple[int, int] | None,
    device: str | None,
    fps: float | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Measure bundles' latency, memory and size, on this machine or a device. Several are interleaved."""
    if fps and not plot and importlib.util.find_spec("matplotlib"):
        plot = unused_path(Path("sustained"), ".png")
    profiles = workflows.profile(bundles, duration, threads, frame, device, fps, plot)
    if fps:
        click.echo(f"Plot: {plot}" if plot else "There is no plot, since matplotlib is not installed.", err=True)
    if as_json:
        print_json([each.to_dict() for each in profiles] if len(profiles) > 1 else profiles[0].to_dict())
        return
    _print_profiles(profiles)


def _print_profiles(profiles: list[Profile]) -> None:
    """Print the device, and a table with a column for each profile and a row for all that any of them measured."""
    device = profiles[0].device_info
    width, height = profiles[0].frame_wh
    click.echo(f"{device.machine.name}: {device.machine.cpu}, {device.threads} threads, {width}x{height} frames.")
    click.echo(" ".join([*_describe_conditions(device.conditions), "Times are p50 / p90 / p99."]))
    if device.machine.browser:
        click.echo(f"Each is from {device.machine.browser}: it is {BROWSER_TIME}.")
    columns = [_column(each) for each in profiles]
    rows = []
    for name in columns[0]:
        cells = [column[name] for column in columns]
        if any(cells):
            rows.append([name, *(cell if cell else "-" for cell in cells)])
    print_table(["", *(each.bundle for each in profiles)], rows)


def _describe_conditions(conditions: Conditions) -> list[str]:
    sentences = []
    if conditions.power_mode:
        sentences.append(f"Power mode {conditions.power_mode}.")
    if heat := conditions.temperature_c:
        sentences.append(f"From {heat.start:.0f} to {heat.end:.0f} °C.")
    if conditions.throttling is not None:
        reasons = ", ".join(conditions.throttling) if conditions.throttling else "none"
        sentences.append(f"Throttling: {reasons}.")
    return sentences


def _column(profile: Profile) -> dict[str, str]:
    """Return a profile's cells by the names of their rows. A cell is empty where nothing was measured."""

    def times(ranks: dict[str, float]) -> str:
        return " / ".join(f"{value:.3f}" for value in ranks.values())

    def number(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    peak_mb = None if profile.peak_rss_bytes is None else profile.peak_rss_bytes / 1e6
    return {
        "engine": f"{profile.engine} {profile.precision}",
        "provider": profile.device_info.engine.provider,
        "whole call (ms)": "" if profile.engine_only else times(profile.latency_ms),
        "  preprocess (ms)": times(profile.preprocess_ms),
        "  engine (ms)": times(profile.engine_ms),
        "  postprocess (ms)": times(profile.postprocess_ms),
        "calls": f"{profile.calls:,}",
        "frames a second": number(profile.fps if profile.timeline else None, ".3g"),
        "energy for a frame (mJ)": number(profile.energy_mj, ".3g"),
        "load (ms)": number(profile.load_ms, ".0f"),
        "peak memory (MB)": number(peak_mb, ".0f"),
        "CPU (% of a core)": number(profile.cpu_percent, ".0f"),
        "size (MB)": f"{profile.size_bytes / 1e6:.3g}",
        "lesions in the frame": number(profile.lesions, "d"),
        "answers": "unchecked" if profile.answer_difference is None else f"agree, to {profile.answer_difference:.2%}",
    }
