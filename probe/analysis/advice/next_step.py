"""The command that follows from the advice."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from grpo_probe.probe.analysis.advice.evidence import Evidence, Outcome
from grpo_probe.probe.analysis.advice.step_costs import pilot_settings
from grpo_probe.probe.analysis.results import RUN_PLACEHOLDER, Choice, NextKind
from grpo_probe.probe.analysis.signal.findings import deciding
from grpo_probe.probe.methods import ACTIONS
from grpo_probe.probe.plan.collection import FULL_LOOK_SEEDS
from grpo_probe.probe.plan.commands import command_for
from grpo_probe.probe.plan.env_kwargs import format_suite, task_name
from grpo_probe.probe.plan.frozen import FrozenPlan, plan_hash
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.trainers import TRAINERS

ACTION_NOISE = [0.05, 0.1]
_Settings: TypeAlias = dict[str, Any]
_NEW_VECTORS = ("not-read", "no-vectors", "outdated-vectors")  # a resume alone makes none
_RESUMABLE = ("notes-lost", "not-run", "read-failed", "vectors-missing", "vectors-damaged")


class NextStep(NamedTuple):
    kind: NextKind | None = None
    settings: Mapping[str, Any] = {}  # of `train`, or of the `run` that goes on from the run folder


def next_step(evidence: Evidence, outcome: Outcome, tasks_to_train: Sequence[str]) -> NextStep:
    step = _next_step(evidence, outcome, tasks_to_train)
    if step.kind is None or evidence.given_train_episodes is None:
        return step
    return NextStep(step.kind, {**step.settings, "train_episodes": evidence.given_train_episodes})


def _next_step(evidence: Evidence, outcome: Outcome, tasks_to_train: Sequence[str]) -> NextStep:
    frozen, codes = evidence.table.frozen, {each.code for each in outcome.reasons}
    if frozen is None or outcome.decision == "invalid":
        return NextStep()
    settings: _Settings
    if (still := noiseless_cells(evidence)) and len(still) == len(evidence.cells):
        settings = {"action_noise": ACTION_NOISE}
        settings |= (
            {"cells": [f"noise{each}" for each in ACTION_NOISE]} if frozen.plan.cells else {}
        )
        settings["out"] = f"runs/{plan_hash(frozen.plan)}-noise"
        return NextStep("collect", settings) if frozen.has_finite_actions else NextStep()
    if hopeless := _cells_whose_gradient_cannot_be_read(evidence):
        has_actions = all(_has_sound_actions(evidence, cell) for cell in hopeless)
        settings = _as_before(evidence) | {"learnability": "actions"}
        return NextStep("collect", settings) if has_actions else NextStep()
    if lacking := [each for each in outcome.reasons if each.code in (*_NEW_VECTORS, *_RESUMABLE)]:
        cells = [cell for each in lacking if each.code != "not-run" for cell in each.cells]
        settings = _as_before(evidence)
        if not codes.isdisjoint(_NEW_VECTORS):
            settings["learnability"] = "auto"
        if not all(map(frozen.can_recompute, cells)):  # its rows would come out otherwise
            settings["out"] = f"runs/{plan_hash(frozen.plan)}-again"
        return NextStep("collect", settings | _without_gradients(evidence))
    if outcome.basis == "learnability" and outcome.order and outcome.order[0].method != ACTIONS:
        settings = _train(evidence, frozen, outcome.order[0], tasks_to_train)
        return NextStep("train", settings) if frozen.has_starts_to_train_on else NextStep()
    if "pilot-helps" in codes and (choice := outcome.leading) and choice.method != ACTIONS:
        budget = evidence.forecasts[choice.cell][str(choice.method)].episodes
        settings = _train(evidence, frozen, choice, ()) | pilot_settings(budget, frozen.plan.draws)
        return NextStep("train", settings) if frozen.has_starts_to_train_on else NextStep()
    if "more-seeds-help" not in codes:
        return NextStep()
    settings = _until_sure(evidence) | _without_gradients(evidence)
    if evidence.is_for_another_reward:  # a run's stages follow its own reward, so it needs another
        name = re.sub(r"\W", "-", evidence.table.reward)
        settings |= {"reward": evidence.table.reward, "out": f"runs/by-{name}"}
    return NextStep("collect", settings)


def command_of(step: NextStep, plan: Plan, run: str = RUN_PLACEHOLDER) -> str | None:
    verb = "train" if step.kind == "train" else "run"
    return None if step.kind is None else command_for(plan, verb, run, step.settings)


def noiseless_cells(evidence: Evidence) -> list[str]:
    """Those of a plain policy whose draws are all the same, and not all solved."""
    if (frozen := evidence.table.frozen) is None or frozen.plan.action_noise:
        return []
    return [
        name
        for name, cell in evidence.cells.items()
        if cell.identical_actions and cell.family is None and cell.success_rate != 1
    ]


def _train(
    evidence: Evidence, frozen: FrozenPlan, choice: Choice, tasks: Sequence[str]
) -> _Settings:
    settings: _Settings = {"cell": choice.cell, "method": choice.method}
    if evidence.is_for_another_reward:
        settings["reward"] = evidence.table.reward
    if evidence.given_effect is not None:
        settings["effect"] = evidence.given_effect
    for key, values in frozen.plan.suite.items():
        chosen = [each for each in values if task_name(each) in tasks]
        if 0 < len(chosen) < len(values):
            settings["suite"] = format_suite(key, chosen)
    # That trainer's filter goes by success, and would have nothing to go by.
    if frozen.plan.trainer and evidence.cells[choice.cell].success_rate is None:
        is_filtered = TRAINERS[frozen.plan.trainer].is_filtered(reward_is_success=False)
        settings |= {"preset": "verl"} if is_filtered else {}
    return settings


def _cells_whose_gradient_cannot_be_read(evidence: Evidence) -> list[str]:
    """A read that is empty, or that failed in many episodes, would do the same at a resume."""
    return [
        cell
        for cell, reads in evidence.learnability.items()
        for read in deciding(reads).values()
        if read.cause and read.cause.code in ("read-failed", "read-empty") and not read.cause.so_far
    ]


def _has_sound_actions(evidence: Evidence, cell: str) -> bool:
    read = evidence.learnability[cell].get(ACTIONS)
    return read is None or read.cause is None


def _as_before(evidence: Evidence) -> _Settings:
    """Those that take a resume as far as the run went."""
    if not (most := evidence.table.collection.max_seeds):
        return {}
    return {"until_sure": True} | ({"max_seeds": most} if most != FULL_LOOK_SEEDS else {})


def _until_sure(evidence: Evidence) -> _Settings:
    most = evidence.table.collection.max_seeds or FULL_LOOK_SEEDS
    return {"until_sure": True} | ({"max_seeds": most} if most > FULL_LOOK_SEEDS else {})


def _reads_only_actions(evidence: Evidence) -> bool:
    """Whether the run was told to, though its heads have gradients to read."""
    reads = list(evidence.table.collection.methods.values())
    has_heads = any(cell.family for cell in evidence.table.cells)
    return has_heads and bool(reads) and all(each == [ACTIONS] for each in reads)


def _without_gradients(evidence: Evidence) -> _Settings:
    return {"learnability": "actions"} if _reads_only_actions(evidence) else {}
