"""`python -m edgeplant.runtime BUNDLE`: the benchmark runner by hand, on a device that has only the runtime."""

from __future__ import annotations

import argparse
import json
import sys

from edgeplant.runtime.agent.timing import TimingPlan, measure
from edgeplant.runtime.child import Message
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.units import parse_duration, parse_size_wh


def _print_note(news: Message) -> None:
    if "note" in news:
        print(news["note"], file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser("python -m edgeplant.runtime", description="Check and time bundles, as JSON.")
    parser.add_argument("bundles", nargs="+", metavar="BUNDLE")
    parser.add_argument("--duration", dest="seconds", type=parse_duration, default=TimingPlan.seconds)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--frame", dest="frame_wh", type=parse_size_wh, metavar="WxH")
    parser.add_argument("--fps", type=float)
    parser.add_argument("--provider", help="OpenVINO's device: CPU, GPU or NPU")
    settings = vars(parser.parse_args())
    bundles = settings.pop("bundles")
    try:
        summaries = measure(bundles, TimingPlan(choose_threads=True, **settings), _print_note)
    except (EdgeplantError, OSError) as error:
        sys.exit(f"Error: {error}")
    print(json.dumps(summaries if len(summaries) > 1 else summaries[0], indent=2))


main()
