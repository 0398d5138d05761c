"""Small hand-made scores and profiles, for tests of what is stored and drawn."""

from dataclasses import replace

from edgeplant.runtime.profile import Profile
from edgeplant.store.score import ClassScore, Score

DEVICE = {
    "name": "pi",
    "board": None,
    "cpu": "Cortex-A76",
    "cpu_kind": "arm64",
    "cores": 4,
    "system": "Linux aarch64",
    "threads": 4,
    "temperature_c": None,
    "throttling": None,
    "power_mode": None,
    "energy_source": None,
}


def make_score(accuracy=0.75, **changes):
    """Make the score of a classifier of two classes on eight photos."""
    row = ClassScore(
        name="rust",
        images=4,
        right=3,
        wrong=1,
        precision=0.75,
        recall=0.75,
        recall_interval=(0.3, 0.95),
        f1=0.75,
        average_precision=None,
    )
    score = Score(
        task="classify",
        images=8,
        metrics={"accuracy": accuracy, "macro_f1": 0.7},
        intervals={"accuracy": (accuracy - 0.25, accuracy + 0.125)},
        main_metric="accuracy",
        loss=0.5,
        per_class=(row, replace(row, name="$^$ spot")),  # which fails to draw if it is taken for mathematics
        confusion=[[3, 1], [1, 3]],
    )
    return replace(score, **changes)


def make_profile(**changes):
    times = {"p50": 1.234, "p90": 2.0, "p99": 3.0}
    profile = Profile(
        bundle="bundle",
        engine="openvino",
        precision="int8",
        latency_ms=times,
        preprocess_ms=times,
        engine_ms=times,
        postprocess_ms=times,
        calls=10,
        frame_wh=[640, 480],
        load_ms=5.0,
        peak_rss_bytes=10**8,
        cpu_percent=100.0,
        size_bytes=2_500_000,
        device={**DEVICE, "engine": {"version": "1", "provider": "CPU"}},
        warnings=[],
        fps=5.0,
    )
    return replace(profile, **changes)
