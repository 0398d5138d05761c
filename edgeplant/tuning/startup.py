"""From a planned search to a loop that is ready to run: epochs are timed, and photos decoded at the sizes that fit."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeplant.devices.search_status import SearchStatus
from edgeplant.runtime.child import ChildTimeoutError
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.progress import clock
from edgeplant.store import study as studies
from edgeplant.store.recipe import Recipe, read_recipe
from edgeplant.tasks import get_task
from edgeplant.tuning.budget import PROBE_SHARE
from edgeplant.tuning.cost_model import FORWARD, CostModel
from edgeplant.tuning.epoch_costs import Architecture, EpochCosts, SizeWH, measure_epoch_costs
from edgeplant.tuning.executors import Executor
from edgeplant.tuning.executors.client import WorkerClient, WorkerContext
from edgeplant.tuning.executors.messages import LoadPhotos
from edgeplant.tuning.loop import SearchLoop
from edgeplant.tuning.narrowing import for_hardware, with_available_weights
from edgeplant.tuning.notes import Notes
from edgeplant.tuning.planning import DevicePlan
from edgeplant.tuning.scheduling.last_resort import has_result
from edgeplant.tuning.scheduling.scheduler import DeviceSpace, Scheduler
from edgeplant.tuning.stages import is_export_key
from edgeplant.tuning.state import ResumeState
from edgeplant.tuning.trial_runner import TrialRunner
from edgeplant.tuning.variables import Variables, choices_of, is_excluded, with_variables
from edgeplant.tuning.weights_pool import WeightsPool

log = logging.getLogger("edgeplant")

PARTICLES = 5
PARTICLES_ON_GPU = 10  # or on a cluster


def start_loop(
    folder: Path,
    plans: Sequence[DevicePlan],
    worker: WorkerClient,
    executor: Executor,
    state: ResumeState,
    notes: Notes,
) -> SearchLoop:
    """`worker` is this machine's, which exports. `executor` trains, and so decides what an epoch costs."""
    context = worker.context
    recipe = plans[0].recipe
    variables = plans[0].variables
    context.budget.lacks_result = True
    if state.has_begun:
        stored = read_recipe(folder / studies.RECIPE).search
        variables = stored.space or {}  # in which its positions lie
        plans = [replace(plan, recipe=_with_exclusions(plan.recipe, stored.exclude)) for plan in plans]
        recipe = plans[0].recipe
        if (folder / studies.LOG).exists():
            studies.drop_cut_line(folder)
            context.budget.lacks_result = not has_result(studies.read_trials(folder))
        notes.add(f"The search was resumed after {clock(state.seconds)}.")
    for plan in plans:
        plan.link.show_search(SearchStatus(context.budget.seconds, context.budget.elapsed_s, "Planning the budget."))
    decode_s = 0.0
    try:
        variables = _measure_costs(variables, recipe, executor.worker, state)
        assert state.costs is not None
        notes.lines += state.notes
        decode_s = _load_photos(worker, _fit_to_budget(state.costs, recipe, variables, context, notes))
    except ChildTimeoutError as error:
        if not state.has_begun or state.costs is None:  # otherwise there is time only to finish
            raise EdgeplantError(f"The budget ran out before the first trial. {error} Raise --budget.") from error
    assert state.costs is not None and state.hardware is not None
    state.names = state.names or [plan.name for plan in plans]

    pool = WeightsPool(with_variables(recipe, variables), context.work)
    costs = CostModel(pool.recipe, state.costs, context.dataset, context.budget, state.hardware.gpu)
    shared = {name: variable for name, variable in variables.items() if not is_export_key(name)}
    runners = []
    for plan, name in zip(plans, state.names, strict=True):
        own = variables if plan is plans[0] else plan.variables | shared
        runners.append(TrialRunner(with_variables(plan.recipe, own), plan.link, name, worker, pool, costs, notes))
    devices = [DeviceSpace(runner.recipe, runner.graphs) for runner in runners]
    scheduler = Scheduler(devices, pool, costs, context.budget, _particles(recipe, state))
    study_recipe([runner.recipe for runner in runners]).save(folder / studies.RECIPE)
    left_s = context.budget.seconds - context.budget.elapsed_s
    log.info("Searching for %s, training on %s.", clock(left_s), state.hardware.description)
    return SearchLoop(folder, scheduler, runners, pool, context, state, decode_s)


def study_recipe(recipes: Sequence[Recipe]) -> Recipe:
    """The first device's recipe, naming all the devices."""
    if len(recipes) == 1:
        return recipes[0]
    return recipes[0].changed({"search.device": [recipe.search.device for recipe in recipes]})


def _with_exclusions(recipe: Recipe, rules: Sequence[Mapping[str, Any]]) -> Recipe:
    return recipe.changed({"search.exclude": [*rules, *(rule for rule in recipe.search.exclude if rule not in rules)]})


def _measure_costs(variables: Variables, recipe: Recipe, worker: WorkerClient, state: ResumeState) -> Variables:
    """Put the epochs' costs in `state`, unless it has them for this hardware. Returns the variables that are left."""
    hardware = worker.start()
    if state.has_begun and state.costs and state.hardware == hardware:
        return variables
    log.info("Loading the networks and timing a few training steps, to plan the budget.")
    notes = Notes()
    if not state.has_begun:
        variables = for_hardware(variables, recipe, hardware.gpu)
        variables = with_available_weights(variables, recipe, worker, notes)
    state.costs = measure_epoch_costs(variables, recipe, worker, notes)
    state.hardware = hardware
    state.notes = notes.lines
    return variables


def _fit_to_budget(
    costs: EpochCosts, recipe: Recipe, variables: Variables, context: WorkerContext, notes: Notes
) -> list[SizeWH]:
    """Fit a training's share to the budget, and return the input sizes to keep in memory."""
    budget = context.budget
    table = {
        (architecture, size): epoch_s
        for (architecture, size), epoch_s in costs.table().items()
        if not is_excluded(recipe, architecture.settings(size))
    }
    if not table:
        raise EdgeplantError("search.exclude leaves no network at any input size. Exclude less.")
    if recipe.search.fit:
        budget.fit_to(list(table.values()), recipe.train.epochs)
    needs_no_epochs = not {"logistic", "unchanged"}.isdisjoint(choices_of(variables, recipe, "train.mode"))
    kept = [
        candidate
        for candidate, epoch_s in table.items()
        if budget.affords(epoch_s) or (needs_no_epochs and FORWARD * epoch_s <= PROBE_SHARE * budget.seconds)
    ]
    if len(kept) < len(table):
        notes.add(
            f"{len(table) - len(kept)} of {len(table)} combinations of network and input size train too slowly for "
            f"this budget, and are left out: {_left_out([each for each in table if each not in kept])}."
        )
    task = get_task(str(recipe.task))
    samples = context.dataset.split("train") + context.dataset.split("val")
    tiling = task.preprocess(recipe.model)  # its tiles hold for every candidate
    inputs = sum(len(tiling.layout(sample.size_wh).windows) for sample in samples)
    sizes = sorted({size for _, size in kept}, key=math.prod)
    while len(sizes) > 1 and 3 * inputs * sum(map(math.prod, sizes)) > 1e6 * recipe.train.cache_mb:
        sizes.pop()  # a size that is held only in part would be read from disk in every epoch
    if sizes:
        largest = recipe.changed({"model.imgsz": sizes[-1]}).model
        notes.add(*task.warnings(context.dataset, task.preprocess(largest)))
    return sizes


def _left_out(candidates: Sequence[tuple[Architecture, SizeWH]]) -> str:
    """Such as `resnet18 from 224x224 up`, for each network that has lost some sizes."""
    smallest: dict[Architecture, SizeWH] = {}
    for architecture, size in candidates:
        smallest[architecture] = min(smallest.get(architecture, size), size, key=math.prod)
    return "; ".join(f"{architecture} from {width}x{height} up" for architecture, (width, height) in smallest.items())


def _load_photos(worker: WorkerClient, sizes_wh: Sequence[SizeWH]) -> float:
    """Have the worker decode the photos, and leave out the unreadable ones. Returns the seconds for one photo."""
    context = worker.context
    photos = len(context.dataset.samples) - len(context.dataset.split("test"))
    log.info("Decoding %d photos.", photos)
    worker.start()
    started = time.monotonic()
    skipped = worker.call(LoadPhotos(tuple(sizes_wh)))
    context.dataset = context.dataset.without(skipped)
    context.sizes_wh = tuple(sizes_wh)
    return (time.monotonic() - started) / photos


def _particles(recipe: Recipe, state: ResumeState) -> int:
    assert state.hardware is not None
    default = PARTICLES_ON_GPU if state.hardware.gpu or recipe.search.ray else PARTICLES
    used = max((position.particle + 1 for position in state.positions), default=0)  # it may have had a cluster
    return max(recipe.search.particles or default, used)
