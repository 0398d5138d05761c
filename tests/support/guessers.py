from dataclasses import replace
from unittest import mock

from edgeplant.runtime.manifest import read_manifest
from edgeplant.tuning import trial_runner


def counting_guessers():
    """Let a search count trials that are no better than chance, for tests of its workings that train for a moment."""

    def as_if_it_had_learnt(folder):
        manifest = read_manifest(folder)
        gate = manifest.gate_result
        return replace(manifest, gate=replace(gate, beats_chance=True, passed=gate.excess_points <= 0).to_dict())

    return mock.patch.object(trial_runner, "read_manifest", as_if_it_had_learnt)
