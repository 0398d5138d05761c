"""The plot of a paced profile shows whether a device slows down as it warms up."""

from __future__ import annotations

from edgeplant.report.pages import GREEN, new_figure, plain_text, png_of
from edgeplant.runtime.profile import Profile

_RED = "#c2523c"


@plain_text
def sustained_plot(profile: Profile) -> bytes:
    """Plot latency over time, as PNG. With a sensor, add the temperature, and latency against it."""
    points = profile.timeline or []
    seconds = [point["seconds"] for point in points]
    latencies = [point["latency_ms"] for point in points]
    degrees = [point["temperature_c"] for point in points]
    has_sensor = any(each is not None for each in degrees)

    figure = new_figure(10, 3.8)
    if has_sensor:
        over_time, over_heat = figure.subplots(1, 2, width_ratios=[2, 1])
    else:
        over_time = figure.subplots()
    over_time.plot(seconds, latencies, ".-", color=GREEN, markersize=3, label="median latency")
    over_time.set(xlabel="Seconds", ylabel="Latency (ms)", ylim=(0, 1.15 * max(latencies)))
    if throttled := [point for point in points if point["throttling"]]:
        x = [point["seconds"] for point in throttled]
        y = [point["latency_ms"] for point in throttled]
        over_time.scatter(x, y, marker="x", color="black", s=14, zorder=3, label="throttled")

    where = f"{profile.engine} {profile.precision.upper()} on {profile.device_info.machine.name}"
    title = f"{where}, {profile.fps:.3g} frames a second"
    if has_sensor:
        heat = over_time.twinx()
        heat.plot(seconds, degrees, color=_RED, label="temperature")
        heat.set_ylabel("Temperature (°C)", color=_RED)
        over_heat.scatter(degrees, latencies, color=GREEN, s=10)
        over_heat.set(xlabel="Temperature (°C)", ylabel="Latency (ms)", ylim=over_time.get_ylim())
    else:
        title += "; no temperature sensor"
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(title, fontsize=10)
    return png_of(figure)
