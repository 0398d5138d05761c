"""The bytes of the phone app's first load in Chromium, from a plain host.

    python -m benchmarks.app_load [BUNDLE]

The host compresses nothing and lets nothing be cached, and counts all that it sends, headers included, until the app
works with no network. Without a BUNDLE, the self-test's small classifier stands in, since the rest is the same for all.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from edgeplant import workflows
from tests.support.phone_app import colour_bundle, phone, static_host


def first_load(bundle: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        folder = Path(temporary)
        built = workflows.app(bundle, folder / "site", force=True)
        with static_host(folder / "site") as host, phone(folder / "profile") as app:
            app.visit(host.url)
            if app.text(".readiness") != "Works with no network":
                raise RuntimeError(f"The app did not install: {app.text('main')}")
            requests = len(host.requests)
            first_bytes = sum(size for _, size in host.sent)
            app.visit(host.url)
            second_bytes = sum(size for _, size in host.sent) - first_bytes
            browser = app.call("Browser.getVersion")["product"]
    return {
        "browser": browser,
        "requests": requests,
        "first_load_bytes": first_bytes,
        "model_bytes": built["model_bytes"],
        "beyond_model_bytes": first_bytes - built["model_bytes"],
        "second_load_bytes": second_bytes,
        "single_file_bytes": built["single_file_bytes"],
    }


def main() -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, nargs="?")
    bundle = parser.parse_args().bundle
    with tempfile.TemporaryDirectory() as temporary:
        figures = first_load(bundle if bundle else colour_bundle(Path(temporary, "bundle"), "classify"))
    print(json.dumps(figures, indent=2))
    return figures


if __name__ == "__main__":
    main()
