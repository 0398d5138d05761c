"""Which bundles a browser can run, and which of their files it needs."""

from __future__ import annotations

from edgeplant.runtime.engines import engine_spec
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.manifest import MANIFEST, Manifest


def browser_engines() -> list[str]:
    """The names of the engines whose models the JavaScript runtime loads."""
    return [spec.name for spec in ENGINES.values() if spec.runs_in_browser]


def files_for_browser(manifest: Manifest) -> list[str]:
    """The names of the bundle's files that the JavaScript runtime reads."""
    names = {MANIFEST}
    for model in manifest.models:
        names.update([model.files[0], model.references])
    return sorted(names)


def check_runs_in_browser(manifest: Manifest) -> None:
    """Raise EdgeplantError, with the remedy, unless a browser can run every model of a bundle."""
    for model in manifest.models:
        spec = engine_spec(model.engine)
        if not spec.runs_in_browser:
            raise EdgeplantError(
                f"A browser cannot run this bundle, whose model is for {spec.title}. "
                f"Export it again with --engine {' or '.join(browser_engines())}."
            )
