"""What a pilot takes over from the run that it begins from."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from grpo_probe.errors import InputError
from grpo_probe.live import is_live
from grpo_probe.probe.analysis.analyse import analyse
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.plan.training_budget import USUAL_TRAIN_EPISODES
from grpo_probe.probe.store.files import load_plan, load_train_episodes
from grpo_probe.probe.store.reading import load_runs
from grpo_probe.training.grpo.outlook import Brief
from grpo_probe.training.grpo.results import FrozenTraining

_MAY_DIFFER = {"policy", "cells", "seeds", "effect"}


def brief_for(
    frozen: FrozenTraining,
    source: Path | None,
    keywords: Mapping[str, Any],
    train_episodes: int | None,
    log: Callable[[str], None],
) -> Brief:
    if source is None or not source.is_dir():
        return Brief(frozen.plan.effect, train_episodes or USUAL_TRAIN_EPISODES)
    run = load_plan(source)
    # A run's effect is in the unit of its own reward, and says nothing of another.
    has_effect = keywords.get("effect") is not None or _reward_of(run) == _reward_of(frozen)
    budget = train_episodes or load_train_episodes(source) or USUAL_TRAIN_EPISODES
    brief = Brief(frozen.plan.effect if has_effect else None, budget)
    if not _probed_the_same(run, frozen):
        return brief
    try:
        analysis = analyse(load_runs(source))
    except InputError as error:
        log(f"Warning: the forecast will rest on this pilot alone. {error}")
        return brief
    cell, method = str(frozen.settings.cell), frozen.settings.method
    read = analysis.reads.learnability.get(cell, {}).get(method)
    return brief._replace(
        summary=analysis.summaries.get(cell, {}).get(method),
        has_shown_a_signal=read is not None and read.finding == "learnable",
    )


def _reward_of(each: FrozenPlan | FrozenTraining) -> str:
    reward = each.plan.reward
    return str(each.provenance.get("reward code")) if is_live(reward) else reward


def _probed_the_same(run: FrozenPlan, training: FrozenTraining) -> bool:
    """Whether the run had these weights, in this env and under this reward."""
    theirs, ours = (each.plan.model_dump(exclude=_MAY_DIFFER) for each in (run, training))
    has_weights = training.provenance["weights"][0] in run.provenance.get("weights", ())
    return theirs == ours and has_weights and _reward_of(run) == _reward_of(training)
