"""Made-up studies, judged by the search's own rules and written as reports, with no training."""

from dataclasses import replace

import numpy as np

from edgeplant.store.recipe import Recipe
from edgeplant.store.score import ClassScore, Score
from edgeplant.store.study import Outcome, Study
from edgeplant.store.trial import Trial
from edgeplant.tuning import selection
from edgeplant.tuning.advice import advice
from edgeplant.tuning.held_out import Gap
from edgeplant.tuning.model_summary import summarize
from edgeplant.tuning.reporting import report_on
from edgeplant.tuning.verdicts import speed_cost, why_lost
from tests.support.scores import DEVICE
from tests.support.trials import trial

CLASSES = ("healthy", "rust", "mildew")
LONG_CLASSES = (
    "Corn_(maize)___Cercospora_leaf_spot_Gray_leaf_spot_on_the_lower_leaves",
    "Tomato___Spider_mites_Two_spotted_spider_mite",
    "Orange, Huanglongbing (citrus greening), with blotchy mottle",
    "<b>$a^$ & healthy",
    *(f"Grape___Leaf_blight_(Isariopsis_Leaf_Spot)_grade_{grade}" for grade in range(5)),
)
METRICS = {
    "classify": ("accuracy", "macro_f1"),
    "detect": ("map50", "map50_95", "precision", "recall"),
    "segment": ("miou", "dice", "lesion_iou", "severity_mae"),
}
NETWORKS = {
    "classify": ("resnet18", "mobilenetv4_conv_small"),
    "detect": ("yolo-resnet18", "yolo-mobilenetv4_conv_small"),
    "segment": ("unet-resnet18", "unet-mobilenetv4_conv_small"),
}


def score_of(task, classes, value, loss=0.1):
    row = ClassScore("", 20, 18, 2, value, value, (value - 0.1, value), value, value)
    confusion = (np.eye(len(classes), dtype=int) * 17 + 1).tolist()
    fields = {}
    if task == "detect":
        curve = (1 - np.linspace(0, 1, 101) ** 4).tolist()
        row = replace(row, objects=1234, average_precision_50_95=value / 2, precision_curve=curve)
        fields = {"confidence": 0.25, "loss_name": "1 - mAP50-95"}
    elif task == "segment":
        row = replace(row, iou=value)
        fields = {"severity_over": "leaf", "severity_images": 200}
    metrics = dict.fromkeys(METRICS[task], value)
    intervals = dict.fromkeys(metrics, (value - 0.05, min(1.0, value + 0.03)))
    rows = tuple(replace(row, name=name) for name in classes)
    return Score(task, 200, metrics, intervals, METRICS[task][0], loss, rows, confusion, **fields)


def made_up_trials(task, classes, numbers, engine, device, facts):
    """Scores rise with cost, and many are equal. Every seventh fails its gate, and every eleventh fails outright."""
    rng = np.random.default_rng(numbers[0])
    trials = []
    for number in numbers:
        settings = {
            "model.name": NETWORKS[task][number % 2],
            "model.imgsz": int(rng.choice([64, 96, 128, 224])),
            "model.stages": int(rng.choice([2, 3])),
            "model.prune": float(rng.choice([0, 0.5])),
            "train.freeze": number % 3,
            "train.distill": float(rng.choice([0, 0.7])),
            "train.lr": 0.002,
            "export.engine": engine,
            "export.precision": "int8",
            "export.calibration.method": "percentile",
            "export.calibration.samples": 128,
            "train.epochs": 15,
        }
        if number % 11 == 0:
            reason = "RuntimeError: " + "aten::upsample_bilinear2d_backward_" * 6
            trials.append(Trial(number, 0, 0, settings, "failed", reason=reason, device=device))
            continue
        ms = (settings["model.imgsz"] / 96) ** 2 * settings["model.stages"] * rng.uniform(0.5, 1)
        value = round(200 * (0.97 - 0.1 / (1 + ms) - abs(rng.normal(0, 0.04)))) / 200
        mb = settings["model.stages"] ** 3 * (1 - settings["model.prune"]) / (4 + 9 * (number % 2))
        made = trial(number, value, ms, mb=mb, mj=3 * ms, drop=3.0 * (number % 7 == 0), settings=settings)
        machine = {**DEVICE, "engine": {"version": "1.0", "provider": "CPU"}, **facts}
        profile = replace(made.profile, engine=engine, device=machine)
        score = score_of(task, classes, value)
        trials.append(replace(made, score=score, profile=profile, device=device, parameters=round(1e6 * mb)))
    return trials


def outcome_of(trials, recipe, metric):
    settings = recipe.search
    winner = next(iter(selection.contenders(trials, settings)), None)
    reference = selection.reference(trials)

    def summary(each):
        if each is None:
            return None
        val = summarize(each, recipe, metric, each.profile, None)
        return replace(val, test=val.val, test_images=200, test_interval=val.val_interval)

    return Outcome(
        winner=winner and winner.number,
        nearest_miss=None if winner else selection.nearest_miss(trials, settings.limits).number,
        front=tuple(each.number for each in selection.front(trials, settings.limits, settings.axes)),
        test=winner and winner.score,
        reference=summary(reference),
        fastest=summary(selection.fastest_usable(trials, settings)),
        winner_summary=summary(winner),
        speed_cost=winner and speed_cost(winner, reference, trials, settings, metric, Gap(0.5, (-1.0, 2.0))),
        advice=tuple(advice(trials, recipe, reference, winner, {})),
        why_lost=why_lost(trials, winner, settings, [each.number for each in trials], []),
    )


def reported_study(
    folder,
    task="classify",
    classes=CLASSES,
    trials=12,
    engine="onnxruntime",
    devices=(),
    machine=None,
    can_deploy=False,
    settings=None,
):
    """Write the report of a study with so many trials on each device, and return the study."""
    recipe = Recipe().changed({"task": task, "data.root": folder.parent / "leaves", **(settings or {})})
    metric = METRICS[task][0]
    parts = {}
    for index, name in enumerate(devices or [None]):
        numbers = range(1 + index * trials, 1 + (index + 1) * trials)
        parts[name] = made_up_trials(task, classes, numbers, engine, name, machine or {})
    outcomes = {name: outcome_of(part, recipe, metric) for name, part in parts.items()}
    first = next(iter(parts))
    study = Study(
        folder=folder,
        recipe=recipe,
        trials=tuple(each for part in parts.values() for each in part),
        metric=metric,
        seconds=1200.0,
        notes=("2 of 9 combinations train too slowly, and are left out: resnet18 to stage 3 from 448x448 up.",),
        provenance={
            "dataset": "0123456789abcdef" * 4,
            "classes": classes,
            "photos": {"train": 900, "val": 200, "test": 200},
            "skipped": 0,
            "hardware": "2 CPU threads",
            "edgeplant": "1.0",
        },
        devices=outcomes if devices else {},
        **vars(outcomes[first]),
    )
    folder.mkdir()
    report_on(replace(study, trials=tuple(parts[first])), study, can_deploy)
    if devices:
        last = study.on(devices[-1])
        last.folder.mkdir(parents=True)
        report_on(last, study, can_deploy)
    return study
