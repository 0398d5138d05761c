"""The device side: bundles, preprocessing, engines and the benchmark runner.

It loads with the standard library, numpy and OpenCV alone, and imports everything else on first use.
"""

import os

# These libraries report home or check for updates unless told otherwise before they are imported.
for _name in ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "NNCF_CI", "NO_ALBUMENTATIONS_UPDATE"):
    os.environ.setdefault(_name, "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
