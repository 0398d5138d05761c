"""A whole `search --device browser` against headless Chromium, whose tab is killed during a timing and opened again.

    EDGEPLANT_DATA=FOLDER python -m benchmarks.browser_search [--budget 10m] [--data DATA] [--out DIR] [SEARCH_FLAGS]

The study is kept, with the command's log and pictures of the page beside it.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import dataset_folder
from edgeplant.runtime.outputs import unused_path
from edgeplant.runtime.units import parse_duration
from edgeplant.store.study import read_study
from tests.support.browser import browsing
from tests.support.phone import Phone

WORK = Path(__file__).parent / "work"
KILL_FROM = 0.3  # of the budget
AWAY_S = 20.0  # from the pause until the page is opened again
LOOK_S = 0.25


def browser_search(data: Path, budget_s: float, out: Path, flags: Sequence[str] = ()) -> dict[str, Any]:
    """Run the search into the new folder `out`, and return what came of it."""
    out.mkdir(parents=True)
    log = out / "search.log"
    command = [sys.executable, "-m", "edgeplant", "search", str(data), "--device", "browser"]
    command += ["--budget", f"{budget_s}s", "--out", str(out / "study"), *flags]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile, browsing(Path(profile)) as page:
        phone = Phone(page)
        started = time.monotonic()
        with log.open("w") as stream, subprocess.Popen(command, stdout=stream, stderr=stream) as search:
            try:
                was_reopened = _play_the_owner(phone, search, log, started + KILL_FROM * budget_s)
                search.wait()
            finally:
                search.terminate()
        wall_s = time.monotonic() - started
        headline = phone.headline()
        page.screenshot(out / "finished.png", whole=True)
    if search.returncode not in (0, 3):
        raise SystemExit(f"The search failed; see {log}.")

    study = read_study(out / "study")
    figures = {
        "met": was_reopened and study.winner is not None and headline == "The search is finished",
        "tab_killed_and_reopened": was_reopened,
        "budget_s": budget_s,
        "counted_s": round(study.seconds, 1),
        "wall_s": round(wall_s, 1),
        "pauses": log.read_text().count("Paused for"),
        "addresses": len(set(_addresses(log))),
        "trials": len(study.trials),
        "failed": sum(trial.state == "failed" for trial in study.trials),
        "study": str(study.folder),
    }
    if winner := study.winner_summary:
        figures |= {"winner": winner.description, "latency_ms": winner.latency_ms, "val": winner.val}
        figures |= {"test": winner.test, "browser": study.trial(winner.trial).profile.device["browser"]}
    return figures


def _play_the_owner(phone: Phone, search: subprocess.Popen, log: Path, kill_from: float) -> bool:
    """Open the page, kill it and open it again. Returns False if the search ended before all that was done."""

    def happens(condition: Any) -> bool:
        while search.poll() is None:
            if condition():
                return True
            time.sleep(LOOK_S)
        return False

    if not happens(lambda: _addresses(log)):
        return False
    phone.open(_addresses(log)[0])
    if not happens(lambda: time.monotonic() > kill_from and phone.headline() == "Timing"):
        return False
    pauses = log.read_text().count("Paused for")
    phone.kill_tab()
    if not happens(lambda: log.read_text().count("Paused for") > pauses):
        return False
    time.sleep(AWAY_S)
    phone.open()
    if happens(lambda: phone.headline() == "Timing"):
        phone.page.screenshot(log.with_name("reopened.png"))
    return True


def _addresses(log: Path) -> list[str]:
    return re.findall(r"(http://127\.0\.0\.1:\S+)\n", log.read_text(errors="replace"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--budget", type=parse_duration, default="10m")
    parser.add_argument("--data", type=Path, help="By default coffee-symptoms, in EDGEPLANT_DATA.")
    parser.add_argument("--out", type=Path, help="A new folder. By default one in benchmarks/work/.")
    arguments, search_flags = parser.parse_known_args()
    dataset = arguments.data or dataset_folder("coffee-symptoms")
    folder = arguments.out or unused_path(WORK / "browser-search", "")
    print(json.dumps(browser_search(dataset, arguments.budget, folder, search_flags), indent=2))
