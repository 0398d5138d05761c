"""The host's part of a deployment, which is to refuse a bundle that has not proved itself."""

from __future__ import annotations

from pathlib import Path

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.manifest import read_manifest


def require_passed_gate(bundle: str | Path) -> None:
    """Refuse a bundle that failed its gate, or that was never scored."""
    if not read_manifest(Path(bundle).expanduser()).gate_passed:
        raise EdgeplantError(f"{bundle} has not passed its gate against FP32. Export it anew, or deploy with --force.")
