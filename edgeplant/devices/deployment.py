"""The host's part of a deployment, which is to refuse a bundle that has not proved itself."""

from __future__ import annotations

from pathlib import Path

from edgeplant.metrics.chance import beats_chance
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.manifest import Manifest, read_manifest
from edgeplant.store.score import Score


def require_passed_gate(bundle: str | Path) -> None:
    """Refuse a bundle that failed its gate, that was never scored, or that scores no better than chance."""
    manifest = read_manifest(Path(bundle).expanduser())
    for score in _val_scores(manifest):  # the gates of older bundles did not look at this
        if not beats_chance(score):
            raise EdgeplantError(
                f"{bundle} holds a model that is no better than chance, with val {score.describe()}. "
                "Train it for longer or on more photos, or deploy with --force."
            )
    if not manifest.gate_passed:
        why = f": {gate.failure}" if (gate := manifest.gate_result) else ""
        raise EdgeplantError(
            f"{bundle} has not passed its gate against FP32{why}. Export it anew, or deploy with --force."
        )


def _val_scores(manifest: Manifest) -> list[Score]:
    """The bundle's own val score, or its parts' if it was composed without one."""
    info = manifest.export_info
    scored = [manifest.scores]
    if "val" not in manifest.scores:
        scored = [part["scores"] for part in (info.finder, info.classifier) if part]
    return [Score.from_dict(scores["val"]) for scores in scored if "val" in scores]
