"""Running one candidate for one device: time it, train it or borrow weights, export it, and time what would ship."""

from __future__ import annotations

import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from edgeplant.devices.link import Link
from edgeplant.devices.retry import retried
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.runtime.manifest import Manifest, read_manifest
from edgeplant.runtime.profile import Profile
from edgeplant.search.selection import misses
from edgeplant.search.space import Settings
from edgeplant.search.strategy import training_key
from edgeplant.search.swarm import Proposal
from edgeplant.store.recipe import Recipe
from edgeplant.store.score import Score
from edgeplant.store.study import Trial
from edgeplant.workflows.searching.spaces import candidate, is_excluded, is_refused
from edgeplant.workflows.searching.trainings import Plan, Training, Trainings
from edgeplant.workflows.searching.workshop import Workshop

TIMING_S = 0.5
DRAFT_NOISE = 1.1  # a draft this little over the latency limit is trained all the same, and judged on its real timing
TEACHERS_SLACK = 8
Done = tuple[Path, dict[str, Any]]  # a training that a cluster did: its folder and its report


@dataclass
class TrialRunner:
    recipe: Recipe
    trainings: Trainings
    link: Link
    name: str | None = None  # the device's, in a study of several
    exports: dict[tuple[str, ...], bool] = field(default_factory=dict)  # by `_export_key`: whether a draft came out
    timings: dict[str, tuple[int | None, Profile]] = field(default_factory=dict)  # by `_speed_key`, with their trials
    _keys: dict[str, tuple[tuple[str, ...], str] | None] = field(default_factory=dict)  # None: it makes no sense

    @property
    def workshop(self) -> Workshop:
        return self.trainings.workshop

    @property
    def scores_on_device(self) -> bool:
        """Whether the winner's test split goes to the device: one is named, and it runs our runtime."""
        return bool(self.recipe.search.device) and self.link.runs_the_runtime

    def bundle_of(self, trial: int) -> Path:
        return self.workshop.folder / f"bundle-{trial}"

    def can_run(self, settings: Settings) -> bool:
        """Whether a candidate makes sense, is not known to fail, and fits in what is left of the budget."""
        budget, key = self.workshop.budget, training_key(settings)
        if budget.left_s < budget.overhead_s or key in self.trainings.away:
            return False
        if (training := self.trainings.by_key.get(key)) is None and not self.trainings.plan(settings).epochs:
            return False
        if (keys := self._keys_of(settings)) is None or self.exports.get(keys[0]) is False:
            return False
        if training:
            return training.failure is None and self.trainings.run_of(training.trial).exists()
        return not (keys[1] in self.timings and self._is_hopeless(self.timings[keys[1]][1]))

    def seconds_for(self, settings: Settings) -> float:
        plan = self.plan(settings)
        return self.workshop.budget.overhead_s + (self.trainings.seconds_for(settings, plan) if plan else 0.0)

    def plan(self, settings: Settings) -> Plan | None:
        """None if its weights are there already."""
        if training_key(settings) in self.trainings.by_key:
            return None
        return replace(plan := self.trainings.plan(settings), epochs=max(1, plan.epochs))

    def recall(self, trial: Trial, proposal: Proposal) -> None:
        """Take up the weights and the timing of a trial from before the search was resumed."""
        self.trainings.recall(trial, proposal.settings)
        if trial.profile and not (recipe := candidate(self.recipe, proposal.settings)).export.mixed:
            self.timings[_speed_key(recipe)] = (
                (trial.timed_in or trial.number) if trial.score else None,
                trial.profile,
            )

    def measure(self, folders: Sequence[Path], seconds: float, check: bool = True) -> list[Profile]:
        plan = self.link.device.plan(seconds=seconds, threads=self.recipe.search.threads, check=check)
        profiles = retried(lambda: self.link.measure(folders, plan))
        return [replace(profile, bundle=folder.name) for profile, folder in zip(profiles, folders, strict=True)]

    def is_worth_training(self, settings: Settings) -> bool:
        """Whether its draft is inside the limits. If not, `run` says why."""
        try:
            return not ((draft := self._draft(settings)) and self._is_hopeless(draft))
        except DeviceError:
            raise
        except EdgeplantError:
            return False

    def run(self, number: int, proposal: Proposal, plan: Plan | None, done: Done | None = None) -> Trial:
        """A fault of the device or the disk is raised, since it is none of the candidate's."""
        start, settings, trainings = time.monotonic(), proposal.settings, self.trainings
        trial = Trial(number, proposal.iteration, proposal.particle, dict(settings), "failed", device=self.name)
        training_s = 0.0
        try:
            if plan and not (plan.further or done) and (draft := self._draft(settings)) and self._is_hopeless(draft):
                trial = replace(trial, state="dropped", profile=draft, seconds=time.monotonic() - start)
                return replace(trial, reason="; ".join(m.what for m in misses(trial, self.recipe.search.limits)))
            if plan:
                began = time.monotonic()
                training = trainings.note(number, settings, plan, self._trained(number, settings, plan, done))
                trial, training_s = replace(trial, training=training.facts), time.monotonic() - began
                start -= done[1].get("seconds", 0.0) if done else 0.0
            else:
                training = trainings.by_key[training_key(settings)]
            untaught = {"train.distill": 0.0} if "train.distill" in settings and not self._was_taught(training) else {}
            trial = replace(
                trial, settings=settings | untaught | {"train.epochs": training.epochs}, trained_in=training.trial
            )
            if training.failure:
                trial = replace(
                    trial, state="stopped" if training.facts.get("stopped") else "failed", reason=training.failure
                )
            else:
                trial = self._export(trial, settings, training)
                if not done:
                    self.workshop.budget.note_overhead(time.monotonic() - start - training_s)
        except DeviceError:
            raise
        except EdgeplantError as error:
            trial = replace(trial, reason=self.workshop.blame(error))
        return replace(trial, seconds=time.monotonic() - start)

    def _was_taught(self, training: Training) -> bool:
        return bool(training.facts.get("teacher") or self.recipe.train.teacher)

    def _trained(self, number: int, settings: Settings, plan: Plan, done: Done | None) -> dict[str, Any]:
        folder = self.trainings.run_of(number)
        if done is None:
            self._build_ahead(settings)
            self.trainings.announce(f"Trial {number}", settings, plan)
            return self.trainings.train(self.workshop, settings, plan, folder)
        if done[0].exists():
            shutil.rmtree(folder, ignore_errors=True)
            done[0].rename(folder)
        return done[1]

    def _keys_of(self, settings: Settings) -> tuple[tuple[str, ...], str] | None:
        if (text := repr(settings)) not in self._keys:
            if len(self._keys) > 20_000:
                self._keys.clear()
            recipe = candidate(self.recipe, settings)
            senseless = is_excluded(recipe, settings) or is_refused(recipe)
            self._keys[text] = None if senseless else (_export_key(recipe), _speed_key(recipe))
        return self._keys[text]

    def _for_worker(self, settings: Settings) -> dict[str, Any]:
        """The worker has the first device's recipe."""
        theirs = self.trainings.recipe.flat()
        return {k: v for k, v in self.recipe.flat().items() if k.startswith("export.") and v != theirs[k]} | settings

    def _draft(self, settings: Settings) -> Profile | None:
        """The timing of the untrained candidate, or of an earlier one like it. Weights change neither speed nor size.

        None without limits, unless the model has yet to prove that it can be exported.
        """
        recipe, limits = candidate(self.recipe, settings), self.recipe.search.limits
        key, export_key = _speed_key(recipe), _export_key(recipe)
        if self.exports.get(export_key) is False:
            raise EdgeplantError(
                f"{recipe.model.name} cannot be exported to {recipe.export.engine} in {recipe.export.precision}."
            )
        unproven = export_key not in self.exports and not self.workshop.task.is_known_to_export(recipe.model)
        if key not in self.timings and (unproven or limits.max_latency_ms or limits.max_size_mb):
            self.exports.setdefault(export_key, not unproven)
            self.timings[key] = None, self.measure([self._untrained(settings)], TIMING_S, False)[0]
            self.exports[export_key] = True
        return self.timings[key][1] if key in self.timings and (limits.max_latency_ms or limits.max_size_mb) else None

    def _untrained(self, settings: Settings) -> Path:
        shutil.rmtree(folder := self.workshop.folder / "draft", ignore_errors=True)
        patience_s = self.trainings.patience_s(settings)
        self.workshop.call("draft", patience_s, settings=self._for_worker(settings), folder=str(folder))
        return folder

    def _build_ahead(self, settings: Settings) -> None:
        """While the host trains, the device builds the untrained network, which fills TensorRT's timing cache.

        Not on this machine, where the training would spoil those timings.
        """
        recipe, address = candidate(self.recipe, settings), self.link.device.address
        remote = address is not None and address.transport != "local"
        if remote and recipe.export.engine == "tensorrt" and _speed_key(recipe) not in self.timings:
            folder = self._untrained(settings)
            retried(lambda: self.link.build_ahead(folder))

    def _is_hopeless(self, draft: Profile) -> bool:
        """A teacher need not be within the limits itself, only near enough for its students to be."""
        limits, slack = self.recipe.search.limits, TEACHERS_SLACK if self.trainings.lacks_teachers() else 1
        too_slow = limits.max_latency_ms and draft.latency_ms["p50"] > slack * DRAFT_NOISE * limits.max_latency_ms
        return bool(too_slow or (limits.max_size_mb and draft.size_bytes > slack * 1e6 * limits.max_size_mb))

    def _export(self, trial: Trial, settings: Settings, training: Training) -> Trial:
        shutil.rmtree(folder := self.bundle_of(trial.number), ignore_errors=True)  # from before a resume
        recipe, run = candidate(self.recipe, settings), str(self.trainings.run_of(training.trial))
        patience_s = self.trainings.patience_s(settings) * (10 if recipe.export.mixed else 1)
        answer = self.workshop.call(
            "export", patience_s, settings=self._for_worker(settings), run=run, folder=str(folder)
        )
        manifest = read_manifest(folder)
        score = Score.from_dict(manifest.scores["val"])
        timed_in, profile = self._timing(trial.number, recipe, manifest)
        return replace(
            trial,
            state="complete",
            value=score.metrics[self.recipe.search.metric or score.main_metric],
            score=score,
            gate=manifest.gate,
            profile=replace(profile, bundle=folder.name, size_bytes=manifest.size_bytes(folder)),
            timed_in=None if timed_in == trial.number else timed_in,
            parameters=manifest.provenance.get("parameters"),
            transfer=answer["transfer"],
        )

    def _timing(self, number: int, recipe: Recipe, manifest: Manifest) -> tuple[int | None, Profile]:
        """A graph is timed once. But what a model finds takes time too, so a finder's weights are each timed."""
        key, finds = _speed_key(recipe), manifest.vote or manifest.models[0].postprocess.confidence is not None
        if finds or manifest.provenance.get("float_layers"):
            return number, self.measure([self.bundle_of(number)], TIMING_S)[0]
        if self.timings.get(key, (None,))[0] is None:  # a draft's answers were not checked on the device
            self.timings[key] = number, self.measure([self.bundle_of(number)], TIMING_S)[0]
        return self.timings[key]


def _export_key(recipe: Recipe) -> tuple[str, ...]:
    return recipe.model.name, recipe.classifier.name, recipe.export.engine, recipe.export.precision


def _speed_key(recipe: Recipe) -> str:
    calibration = recipe.export.calibration
    graph = calibration.preset, calibration.per_channel, calibration.symmetric
    return repr((recipe.model, recipe.classifier, recipe.export.model_dump(exclude={"calibration", "mixed"}), graph))
