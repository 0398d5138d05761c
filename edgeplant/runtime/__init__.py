"""The device side: bundles, preprocessing, engines and the benchmark runner.

It loads with the standard library, numpy and OpenCV alone, and imports everything else on first use.
"""

import os

# These libraries report home or check for updates unless told otherwise before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("NNCF_CI", "1")
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
