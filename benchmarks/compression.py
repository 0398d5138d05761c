"""What mixed precision and quantization-aware training win back, on a network that plain INT8 damages.

    EDGEPLANT_DATA=FOLDER python -m benchmarks.compression

Runs and bundles are kept in benchmarks/work/mobilenetv3/ and used again. Only the last seconds need a quiet machine.
"""

from pathlib import Path

from benchmarks import dataset_folder
from edgeplant import workflows
from edgeplant.runtime.manifest import read_manifest

WORK, DATA = Path(__file__).parent / "work" / "mobilenetv3", dataset_folder("coffee-symptoms")
MODEL = {"model.name": "mobilenetv3_small_100", "model.pretrained": False, "model.imgsz": 64}
UNPREPARED = {"export.calibration.equalise": False, "export.calibration.rounding": "nearest"}
PLAIN = UNPREPARED | {"export.calibration.method": "average"}  # NNCF's own default
EXPORTS = {
    "FP32": ("float", {"export.precision": "fp32"}),
    "plain INT8": ("float", PLAIN),
    "mixed": ("float", PLAIN | {"export.mixed": True}),
    "after 6 more epochs in float": ("control", PLAIN),
    "after 6 epochs of QAT": ("qat", PLAIN),
    "after 6 epochs of QAT by channel": ("by-channel", PLAIN),
    "plain INT8 with minmax": ("float", UNPREPARED),
}


def main() -> None:
    workflows.train(DATA, WORK / "float", MODEL | {"train.epochs": 25, "train.lr": 0.004})
    further = {"train.init": WORK / "float", "train.epochs": 6, "train.lr": 0.0005}
    workflows.train(DATA, WORK / "control", further)
    workflows.train(DATA, WORK / "qat", further | {"train.qat": True})
    workflows.train(DATA, WORK / "by-channel", further | {"train.qat": "by-channel"})
    folders = [WORK / f"bundle-{number}" for number in range(len(EXPORTS))]
    for folder, (run, settings) in zip(folders, EXPORTS.values(), strict=True):
        if not folder.exists():
            workflows.export(WORK / run, folder, {"export.engine": "openvino", **settings})
    for name, folder, profile in zip(EXPORTS, folders, workflows.profile(folders, seconds=2), strict=True):
        manifest, test = read_manifest(folder), workflows.evaluate(folder, DATA).score
        print(
            f"{name}: val {manifest.gate['exported']:.1%}, drop {manifest.gate['drop_points']:.1f}, test "
            f"{test.describe()}, {manifest.provenance['layers_by_precision']}, "
            f"{profile.engine_ms['p50']:.3f} ms, {profile.size_bytes / 1e6:.2f} MB"
        )


if __name__ == "__main__":
    main()
