"""Made-up trials and trainings, for the parts of a search that only decide."""

from edgeplant.runtime.gate import Gate
from edgeplant.store.score import ClassScore, Score
from edgeplant.store.trial import Trial
from edgeplant.tuning.executors.messages import TrainReport
from tests.support.scores import make_profile


def profile(ms, mb=1.0, mj=None):
    times = {"p50": ms, "p90": ms, "p99": ms}
    parts = dict.fromkeys(("latency_ms", "preprocess_ms", "engine_ms", "postprocess_ms"), times)
    return make_profile(**parts, engine="onnxruntime", size_bytes=round(mb * 1e6), device={}, energy_mj=mj, fps=None)


def trial(number, value, ms, loss=0.1, mb=1.0, recall=1.0, drop=0.0, mj=None, **fields):
    """A complete trial that trained its own weights. `drop` is in points, and the gate allows 1."""
    rust = ClassScore("rust", 10, 10, 0, 1.0, recall, None, None, None)
    gate = Gate(
        passed=drop <= 1,
        metric="accuracy",
        images=100,
        fp32=value + drop / 100,
        exported=value,
        drop_points=drop,
        max_drop_points=1,
        agreement=1.0,
        worst_class=None,
        worst_class_drop_points=0.0,
    )
    return Trial(
        **{"settings": {}, "trained_in": number, **fields},
        number=number,
        iteration=0,
        particle=0,
        state="complete",
        value=value,
        score=Score("classify", 100, {"accuracy": value}, {}, "accuracy", loss, (rust,), None),
        gate=gate.to_dict(),
        profile=profile(ms, mb, mj),
    )


def report(value, epochs=10, stopped=False):
    """A worker's report of a training whose val score stayed at `value`."""
    return TrainReport(
        errors=[1 - value] * epochs,
        val_error=1 - value,
        val_loss=1 - value,
        parameters=1000,
        flops=1000,
        stopped=stopped,
        epochs=epochs,
        seconds=1.0,
        reused_work=False,
    )
