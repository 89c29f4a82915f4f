"""The command that follows from the advice, and the episodes that it would take."""

import re
from collections.abc import Sequence
from typing import Any

from grpo_probe.probe.analysis.advice.evidence import Conclusion, Evidence
from grpo_probe.probe.analysis.forecast.model import GROUPS_A_STEP
from grpo_probe.probe.analysis.results import Choice, FollowUp
from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.plan.collection import FULL_LOOK_SEEDS
from grpo_probe.probe.plan.env_kwargs import format_suite, task_name
from grpo_probe.probe.plan.frozen import FrozenPlan, plan_hash
from grpo_probe.probe.trainers import TRAINERS

ACTION_NOISE = [0.05, 0.1]
_MOST_PILOT_STEPS, _FEWEST_PILOT_STEPS = 20, 5
_PILOT_SHARE = 1 / 8  # of the budget
_HELD_OUT_EPISODES = 2 * 200
_NEED_NEW_READS = ("not-read", "no-vectors", "outdated-vectors")  # a resume alone makes none
_NEED_A_RESUME = ("notes-lost", "not-run", "read-failed", "vectors-missing", "vectors-damaged")


def next_step(
    evidence: Evidence, conclusion: Conclusion, tasks_to_train: Sequence[str]
) -> FollowUp | None:
    """None if no command could run, or if none would help."""
    frozen = evidence.table.frozen
    if frozen is None or conclusion.decision == "invalid":
        return None
    step = _cheapest_step(evidence, frozen, conclusion, tasks_to_train)
    if step is None or evidence.given_train_episodes is None:
        return step
    budget = {"train_episodes": evidence.given_train_episodes}
    return FollowUp(verb=step.verb, settings=step.settings | budget)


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


def pilot_settings(train_episodes: int, draws: int) -> dict[str, Any]:
    """The flags of a pilot that settles an unsure probe on a small share of the budget."""
    affordable = int(_PILOT_SHARE * train_episodes / (GROUPS_A_STEP * draws))
    steps = min(_MOST_PILOT_STEPS, max(_FEWEST_PILOT_STEPS, affordable))
    return {"steps": steps, "eval_every": 0, "skip_anchor": True}


def pilot_episodes(evidence: Evidence, choice: Choice) -> int:
    """That pilot's episodes, with its evaluations and the batch that checks its last step."""
    assert evidence.table.frozen is not None
    draws = evidence.table.frozen.plan.draws
    steps: int = pilot_settings(evidence.forecast_of(choice).episodes, draws)["steps"]
    return (steps + 1) * GROUPS_A_STEP * draws + _HELD_OUT_EPISODES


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
    evidence: Evidence, frozen: FrozenPlan, conclusion: Conclusion, tasks_to_train: Sequence[str]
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
    if leading and METHODS[leading.method].takes_gradient:
        if conclusion.decision == "train":
            return _train(evidence, frozen, leading, tasks_to_train, {})
        if "pilot-helps" in codes:
            short = pilot_settings(evidence.forecast_of(leading).episodes, frozen.plan.draws)
            return _train(evidence, frozen, leading, (), short)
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
    return FollowUp(verb="run", settings=settings)


def _train(
    evidence: Evidence,
    frozen: FrozenPlan,
    choice: Choice,
    tasks: Sequence[str],
    more_settings: dict[str, Any],
) -> FollowUp | None:
    if not frozen.has_starts_to_train_on:
        return None
    settings: dict[str, Any] = {"cell": choice.cell, "method": choice.method}
    if evidence.is_for_another_reward:
        settings["reward"] = evidence.table.reward
    if evidence.given_effect is not None:
        settings["effect"] = evidence.given_effect
    for key, values in frozen.plan.suite.items():
        chosen = [each for each in values if task_name(each) in tasks]
        if 0 < len(chosen) < len(values):
            settings["suite"] = format_suite(key, chosen)
    trainer, has_success = frozen.plan.trainer, evidence.cells[choice.cell].success_rate is not None
    if trainer and not has_success and TRAINERS[trainer].is_filtered(reward_is_success=False):
        settings["preset"] = "verl"  # that trainer's filter would have no success to go by
    return FollowUp(verb="train", settings=settings | more_settings)
