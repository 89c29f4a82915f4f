"""The command that follows from the advice, and the episodes that it would take."""

import re
from collections.abc import Sequence
from typing import Any

from grpo_probe.factories import is_factory
from grpo_probe.live import is_live
from grpo_probe.probe.analysis.advice.evidence import Conclusion, Evidence
from grpo_probe.probe.analysis.advice.pilot_size import PilotSize, pilot_size
from grpo_probe.probe.analysis.forecast.recipe import recipe_for
from grpo_probe.probe.analysis.forecast.results import Recipe
from grpo_probe.probe.analysis.results import Choice, FollowUp
from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.plan.collection import FULL_LOOK_SEEDS
from grpo_probe.probe.plan.env_kwargs import format_suite, task_name
from grpo_probe.probe.plan.frozen import FrozenPlan, plan_hash

ACTION_NOISE = [0.05, 0.1]
_NEED_NEW_READS = ("not-read", "no-vectors", "outdated-vectors")  # a resume alone makes none
_NEED_A_RESUME = ("notes-lost", "not-run", "read-failed", "vectors-missing", "vectors-damaged")


def next_step(
    evidence: Evidence, conclusion: Conclusion, tasks_in_the_mix: Sequence[str]
) -> FollowUp | None:
    """None if no command could run, or if none would help."""
    frozen = evidence.table.frozen
    if frozen is None or conclusion.decision == "invalid":
        return None
    step = _cheapest_step(evidence, frozen, conclusion, tasks_in_the_mix)
    if step is None:
        return None
    given: dict[str, Any] = dict(evidence.given)
    if step.verb != "train" or evidence.reward != evidence.table.reward:
        given.pop("effect", None)  # it is the verdict's too, and in the unit of the plan's reward
    if evidence.reward != evidence.table.reward and step.verb == "train":
        given.pop("best_reward", None)
    if step.verb == "train" and evidence.trainer and frozen.plan.trainer is None:
        cell, method = step.settings["cell"], step.settings["method"]
        if method == evidence.trainers_method(str(cell)):
            given["trainer"] = evidence.trainer.name
            if config := evidence.table.trainer_config:  # for its own clips and filter
                given["trainer_config"] = config.file
    return FollowUp(verb=step.verb, settings=step.settings | given)


def calls_for_a_pilot(conclusion: Conclusion) -> bool:
    helps = any(note.code == "pilot-helps" for note in conclusion.reasons)
    return helps or conclusion.decision == "train"


def noiseless_cells(evidence: Evidence) -> list[str]:
    """The cells of a plain policy whose draws are all the same, and not all solved."""
    frozen = evidence.table.frozen
    if frozen is None or frozen.plan.action_noise:
        return []
    return [
        name
        for name, cell in evidence.cells.items()
        if cell.identical_actions and cell.family is None and cell.success_rate != 1
    ]


def recipe_of(evidence: Evidence, choice: Choice) -> Recipe:
    """How to spend the budget on this cell. A pilot takes it over."""
    summary = evidence.summaries[choice.cell][choice.method]
    read = evidence.learnability[choice.cell][choice.method]
    budget = evidence.forecast_of(choice).episodes
    return recipe_for(evidence.table, choice.cell, summary, read, budget)


def pilot_for(evidence: Evidence, choice: Choice, tasks: Sequence[str] = ()) -> PilotSize:
    """The pilot that trains these tasks and watches the others, or that trains all."""
    recipe, frozen = recipe_of(evidence, choice), evidence.table.frozen
    share_watched = len(frozen.plan.tasks) / len(tasks) - 1 if frozen and tasks else 0
    budget = evidence.forecast_of(choice).episodes
    return pilot_size(budget, recipe.groups * recipe.draws, share_watched)


def most_episodes_until_sure(evidence: Evidence) -> int:
    most_seeds, episodes = _most_seeds(evidence), 0.0
    for cell in evidence.worth_more_seeds:
        read = max(evidence.learnability[cell].values(), key=lambda each: each.seeds)
        seeds_left = max(min(most_seeds, read.most_seeds or most_seeds) - read.seeds, 0)
        episodes += seeds_left * read.episodes / max(read.seeds, 1)
    return round(episodes)


def _most_seeds(evidence: Evidence) -> int:
    return max(evidence.table.collection.max_seeds or 0, FULL_LOOK_SEEDS)


def _cheapest_step(
    evidence: Evidence, frozen: FrozenPlan, conclusion: Conclusion, tasks_in_the_mix: Sequence[str]
) -> FollowUp | None:
    codes, leading = {note.code for note in conclusion.reasons}, conclusion.leading
    if evidence.cells and len(noiseless_cells(evidence)) == len(evidence.cells):
        return _add_action_noise(frozen)
    unreadable = _unreadable(evidence)
    if unreadable:
        if not all(METHODS[each.method].takes_gradient for each in unreadable):
            return None
        return _collect(frozen, [each.cell for each in unreadable], {"learnability": "actions"})
    lacking = [n for n in conclusion.reasons if n.code in (*_NEED_NEW_READS, *_NEED_A_RESUME)]
    if lacking:
        cells = [cell for note in lacking if note.code != "not-run" for cell in note.cells]
        settings = {} if codes.isdisjoint(_NEED_NEW_READS) else {"learnability": "auto"}
        return _collect(frozen, cells, settings)
    sampled = [cell for n in conclusion.reasons if n.code == "read-on-a-sample" for cell in n.cells]
    if sampled:
        return _collect(frozen, sampled, {"learnability": "all"})
    if leading and METHODS[leading.method].takes_gradient and calls_for_a_pilot(conclusion):
        return _train(evidence, frozen, leading, tasks_in_the_mix)
    return _add_seeds(evidence) if "more-seeds-help" in codes else None


def _unreadable(evidence: Evidence) -> list[Choice]:
    """The reads that are empty or failed in many episodes, and would do so again at a resume."""
    return [
        Choice(cell=cell, method=method)
        for cell, reads in evidence.learnability.items()
        for method, read in reads.items()
        if read.cause and read.cause.code in ("read-failed", "read-empty") and not read.so_far
    ]


def _add_action_noise(frozen: FrozenPlan) -> FollowUp | None:
    if not frozen.has_finite_actions:
        return None
    settings: dict[str, Any] = {"action_noise": ACTION_NOISE}
    if frozen.plan.cells:
        settings["cells"] = [f"noise{level}" for level in ACTION_NOISE]
    settings["out"] = f"runs/{plan_hash(frozen.plan)}-noise"
    return FollowUp(verb="run", settings=settings)


def _collect(frozen: FrozenPlan, cells: list[str], settings: dict[str, Any]) -> FollowUp:
    """Run these cells' episodes again. If their rows would differ, they need a new folder."""
    if not all(map(frozen.can_recompute, cells)):
        settings = settings | {"out": f"runs/{plan_hash(frozen.plan)}-again"}
    return FollowUp(verb="run", settings=settings)


def _add_seeds(evidence: Evidence) -> FollowUp:
    settings: dict[str, Any] = {"until_sure": True}
    if evidence.table.collection.max_seeds not in (None, _most_seeds(evidence)):
        settings["max_seeds"] = _most_seeds(evidence)  # a resume would keep the lower limit
    if evidence.is_for_another_reward:  # a run's stages follow its own reward, so it needs another
        name = re.sub(r"\W", "-", evidence.table.reward)
        settings |= {"reward": evidence.table.reward, "out": f"runs/by-{name}"}
    elif _must_name_the_reward(evidence):
        settings["reward"] = evidence.reward
    return FollowUp(verb="run", settings=settings)


def _must_name_the_reward(evidence: Evidence) -> bool:
    """Whether the advice would go back to the goal in a command that left the reward out."""
    is_code = is_factory(evidence.reward) or is_live(evidence.reward)  # a plan always names that
    return "reward" in evidence.table.named and not (evidence.is_on_the_goal or is_code)


def _train(
    evidence: Evidence, frozen: FrozenPlan, choice: Choice, tasks: Sequence[str]
) -> FollowUp | None:
    shortfall = evidence.table.collection.shortfalls.get(choice.cell)
    if not frozen.has_starts_to_train_on or (shortfall and shortfall.batch_width is None):
        return None
    settings: dict[str, Any] = {"cell": choice.cell, "method": choice.method}
    if evidence.reward != frozen.plan.reward or _must_name_the_reward(evidence):
        settings["reward"] = evidence.reward
    for key, values in frozen.plan.suite.items():
        chosen = [each for each in values if task_name(each) in tasks]
        if 0 < len(chosen) < len(values):
            settings["suite"] = format_suite(key, chosen)
    trainer, has_success = evidence.trainer, evidence.cells[choice.cell].success_rate is not None
    if trainer and not has_success and trainer.is_filtered(reward_is_success=False):
        settings["preset"] = "verl"  # that trainer's filter would have no success to go by
    if shortfall:
        settings |= shortfall.flags(frozen.plan.model_settings, frozen.plan.batch_width)
    return FollowUp(verb="train", settings=settings | pilot_for(evidence, choice, tasks).flags)
