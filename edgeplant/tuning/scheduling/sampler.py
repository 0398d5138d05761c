"""One device's swarm, with the trials that it has been told of and the further exports that those call for."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from edgeplant.search.algorithms import ALGORITHMS
from edgeplant.search.space import Settings, Space
from edgeplant.search.swarm import Accept, Proposal
from edgeplant.store.search_settings import SearchSettings
from edgeplant.store.trial import Trial
from edgeplant.tuning import selection
from edgeplant.tuning.scheduling.acquisition import Acquisition
from edgeplant.tuning.stages import is_export_key, training_key, training_settings

OFFERS = 12  # of the swarm's moves, among which the acquisition function chooses
NEIGHBOURS = 8  # of the present winner, which are offered beside them
MOST_EXPORTS = 8  # of one training, while there is anything else to try
MOST_SPEED_UP = 4  # that another engine or precision might bring
REPEATED_EXPORTS = 3  # of a training's exports, that are made again when it has trained on


@dataclass(frozen=True)
class CandidateFilter:
    """What a sampler needs to know of a candidate before it proposes it."""

    can_run: Accept  # it makes sense, is not known to fail, and fits in what is left of the budget
    seconds_for: Callable[[Settings], float]  # about how long its trial would take


class Sampler:
    """Proposes candidates for one device."""

    def __init__(
        self,
        space: Space,
        settings: SearchSettings,
        candidates: CandidateFilter,
        particles: int,
        seed: int,
        accuracy_first: bool = False,
    ) -> None:
        algorithm = ALGORITHMS[settings.algorithm]
        self.swarm = algorithm.start(space, particles, seed, selection.scalarizer(settings))
        self.settings = settings
        self.candidates = candidates
        self.trials: list[Trial] = []
        self.proposals: dict[int, Proposal] = {}  # by trial
        self._acquisition = (
            Acquisition(space, settings, seed, accuracy_first and not algorithm.keeps_niches)
            if algorithm.screens_with(settings.screen)
            else None
        )
        self._export_variables = [name for name in space.variables if is_export_key(name)]
        self._training_variables = [name for name in space.variables if not is_export_key(name)]
        self._first_trial: dict[str, Trial] = {}  # by `training_key`
        self._follow_ups: deque[Iterator[Proposal]] = deque()

    def follow_up(self) -> Proposal | None:
        """The next export that an earlier trial calls for. It needs no training."""
        while self._follow_ups:
            if proposal := next(self._follow_ups[0], None):
                return proposal
            self._follow_ups.popleft()
        return None

    def propose(self, progress: float) -> Proposal | None:
        """The swarm's next candidate, with this share of the budget spent. None if nothing more can be run."""
        self.swarm.progress = progress
        offers = self.swarm.offers(self._is_worth_running, OFFERS if self._acquisition else 1)
        if not offers:
            return self._another_export()
        if self._acquisition is None:
            return self.swarm.take(offers[0])
        offers += self._variations()
        settings = [offer.settings for offer in offers]
        seconds = [self.candidates.seconds_for(each) for each in settings]
        best = int(self._acquisition.scores(self.swarm, settings, seconds, self.trials).argmax())
        return self.swarm.take(offers[best])

    def propose_new_weights(self, wanted: Accept) -> Proposal | None:
        """A candidate of the wanted kind that needs a training, from the swarm's own spread and unscreened."""

        def accept(settings: Settings) -> bool:
            is_new = training_key(settings) not in self._first_trial
            return wanted(settings) and is_new and self.candidates.can_run(settings)

        return self.swarm.ask(accept)

    def tell(self, trial: Trial, proposal: Proposal) -> None:
        """Learn a trial's outcome. New weights that are promising are then tried on the other engines."""
        self.trials.append(trial)
        self.proposals[trial.number] = proposal
        objectives = selection.objectives(trial, self.settings.axes)
        self.swarm.tell(proposal, objectives, selection.violation(trial, self.settings.limits))
        if self._acquisition:
            self._acquisition.tell(proposal.settings, trial)
        leaders = selection.contenders(self.trials, self.settings)
        self.swarm.favourite = self.proposals[leaders[0].number] if leaders else None
        key = training_key(proposal.settings)
        if trial.score and key not in self._first_trial:
            self._first_trial[key] = trial
            # The latest first: an opening's last weights are its best, and may spare the others their exports.
            self._follow_ups.appendleft(self._on_other_engines(trial, proposal))

    def enqueue_weights(self, proposal: Proposal) -> None:
        """Queue a trial of the weights that another device's swarm asked for."""
        favourite = self.swarm.favourite.position if self.swarm.favourite else None
        wanted = training_settings(proposal.settings)
        ours = replace(proposal, position=self.swarm.space.encode(wanted, favourite))

        def unless_tried_meanwhile() -> Iterator[Proposal]:
            if training_key(wanted) in self._first_trial:
                return
            if found := self.swarm.vary(ours, self._export_variables, self.candidates.can_run):
                yield found

        self._follow_ups.append(unless_tried_meanwhile())

    def enqueue_repeats(self, before: int, now: int) -> None:
        """Queue the cheapest exports of trial `before`'s weights again, since those have trained on in trial `now`."""
        earlier = [trial for trial in self.trials if trial.trained_in == before and trial.score]
        earlier.sort(key=lambda trial: selection.minimised(trial, self.settings.objective) or 0.0)

        def is_due(proposal: Proposal) -> bool:
            repeated = [self.proposals[trial.number].settings for trial in self.trials if trial.trained_in == now]
            return proposal.settings not in repeated and self.candidates.can_run(proposal.settings)

        self._follow_ups.append(filter(is_due, [self.proposals[trial.number] for trial in earlier[:REPEATED_EXPORTS]]))

    def _is_promising(self, trial: Trial) -> bool:
        most_ms = self.settings.limits.max_latency_ms
        if most_ms and (trial.latency_ms or 0.0) > MOST_SPEED_UP * most_ms:
            return False
        return selection.is_promising(trial, self.trials, self.settings) and not self._is_outclassed(trial)

    def _is_outclassed(self, trial: Trial) -> bool:
        """Whether the winner so far is as accurate, and cheaper than any export of these weights could be."""
        leaders = selection.contenders(self.trials, self.settings)
        if not leaders or self.settings.weights or selection.points_below(leaders[0], trial) > self.settings.tolerance:
            return False
        name = selection.cost_name(self.settings)
        return (trial.measure(name) or 0.0) > MOST_SPEED_UP * (leaders[0].measure(name) or math.inf)

    def _is_worth_running(self, settings: Settings) -> bool:
        """While there is more to try, weights get few exports, and only one if they score far below the best."""
        first = self._first_trial.get(training_key(settings))
        if first and not (self._is_promising(first) and self._has_exports_left(first)):
            return False
        return self.candidates.can_run(settings)

    def _has_exports_left(self, trial: Trial) -> bool:
        return sum(each.trained_in == trial.trained_in for each in self.trials) < MOST_EXPORTS

    def _variations(self) -> Iterator[Proposal]:
        """Offers of other exports of the weights on the front, and of the present winner's neighbours."""
        front = selection.front(self.trials, self.settings.limits, self.settings.axes)
        for trial in filter(self._has_exports_left, {trial.trained_in: trial for trial in front}.values()):
            proposal = self.proposals[trial.number]
            if offer := self.swarm.variation(proposal, self._export_variables, self.candidates.can_run):
                yield offer
        if self.swarm.favourite is None or not self._training_variables:
            return
        for _ in range(NEIGHBOURS):
            neighbour = self.swarm.variation(self.swarm.favourite, self._training_variables, self._is_worth_running)
            if neighbour is None:
                return
            yield neighbour

    def _on_other_engines(self, trial: Trial, proposal: Proposal) -> Iterator[Proposal]:
        """The same weights on each other engine and precision, if they are still promising when their turn comes."""
        if not self._is_promising(trial):
            return
        key = training_key(proposal.settings)
        tried = {_engine_and_precision(p.settings) for p in self.proposals.values() if training_key(p.settings) == key}

        def accept(settings: Settings) -> bool:
            return _engine_and_precision(settings) not in tried and self.candidates.can_run(settings)

        def on_same_engine(settings: Settings) -> bool:
            return settings.get("export.engine") == proposal.settings.get("export.engine") and accept(settings)

        for wanted in (on_same_engine, accept):  # another precision changes more than another engine
            while sibling := self.swarm.vary(proposal, self._export_variables, wanted):
                tried.add(_engine_and_precision(sibling.settings))
                yield sibling

    def _another_export(self) -> Proposal | None:
        """The likeliest winner's weights with export settings not yet tried, for when no more training fits."""
        scored = sorted((t for t in self.trials if t.value is not None), key=lambda trial: -(trial.value or 0.0))
        likely = {trial.trained_in: trial for trial in (*selection.contenders(self.trials, self.settings), *scored)}
        for trial in likely.values():
            if found := self.swarm.vary(self.proposals[trial.number], self._export_variables, self.candidates.can_run):
                return found
        return None


def _engine_and_precision(settings: Settings) -> tuple[object, object]:
    return settings.get("export.engine"), settings.get("export.precision")
