"""The command that follows from the advice."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from grpo_probe.probe.analysis.evidence import Evidence, Outcome
from grpo_probe.probe.analysis.findings import deciding
from grpo_probe.probe.analysis.results import RUN_PLACEHOLDER, Choice, NextKind
from grpo_probe.probe.collection import FULL_LOOK_SEEDS
from grpo_probe.probe.env_kwargs import format_suite, task_name
from grpo_probe.probe.frozen_plan import FrozenPlan, plan_hash
from grpo_probe.probe.methods import ACTIONS

ACTION_NOISE_FLAG = "--action-noise 0.05 0.1"
_RUN = f"grpo-probe run {RUN_PLACEHOLDER}"
_NEW_VECTORS = ("not-read", "no-vectors", "outdated-vectors")  # a resume alone makes none
_RESUMABLE = ("notes-lost", "not-run", "read-failed", "vectors-missing", "vectors-damaged")


class NextStep(NamedTuple):
    kind: NextKind | None = None
    command: str | None = None


def next_step(evidence: Evidence, outcome: Outcome, tasks_to_train: Sequence[str]) -> NextStep:
    frozen, codes = evidence.table.frozen, {each.code for each in outcome.reasons}
    if frozen is None or outcome.decision == "invalid":
        return NextStep()
    if (still := noiseless_cells(evidence)) and len(still) == len(evidence.cells):
        every_cell = " --cells noise0.05 noise0.1" * bool(frozen.plan.cells)
        flags = f"{ACTION_NOISE_FLAG}{every_cell} --out runs/{plan_hash(frozen.plan)}-noise"
        return NextStep("collect", f"{_RUN} {flags}") if frozen.has_finite_actions else NextStep()
    if hopeless := _cells_whose_gradient_cannot_be_read(evidence):
        has_actions = all(_has_sound_actions(evidence, cell) for cell in hopeless)
        flags = f"{_as_before(evidence)} --learnability actions"
        return NextStep("collect", _RUN + flags) if has_actions else NextStep()
    if lacking := [each for each in outcome.reasons if each.code in (*_NEW_VECTORS, *_RESUMABLE)]:
        cells = [cell for each in lacking if each.code != "not-run" for cell in each.cells]
        flags = _as_before(evidence)
        if not codes.isdisjoint(_NEW_VECTORS):
            flags += " --learnability auto" * (not _reads_only_actions(evidence))
        if not all(map(frozen.can_recompute, cells)):  # its rows would come out otherwise
            flags += f" --out runs/{plan_hash(frozen.plan)}-again"
        return NextStep("collect", _RUN + flags + _without_gradients(evidence))
    if outcome.basis == "learnability" and outcome.order and outcome.order[0].method != ACTIONS:
        return NextStep("train", _train(evidence, frozen, outcome.order[0], tasks_to_train))
    if "more-seeds-help" not in codes:
        return NextStep()
    flags = _until_sure(evidence) + _without_gradients(evidence)
    if evidence.is_for_another_reward:  # a run's stages follow its own reward, so it needs another
        name = re.sub(r"\W", "-", evidence.table.reward)
        flags += f"{_other_reward(evidence)} --out runs/by-{name}"
    return NextStep("collect", _RUN + flags)


def noiseless_cells(evidence: Evidence) -> list[str]:
    """Those of a plain policy whose draws are all the same, and not all solved."""
    if (frozen := evidence.table.frozen) is None or frozen.plan.action_noise:
        return []
    return [
        name
        for name, cell in evidence.cells.items()
        if cell.identical_actions and cell.family is None and cell.success_rate != 1
    ]


def _train(evidence: Evidence, frozen: FrozenPlan, choice: Choice, tasks: Sequence[str]) -> str:
    flags = f"--cell {shlex.quote(choice.cell)} --method {choice.method}{_other_reward(evidence)}"
    for key, values in frozen.plan.suite.items():
        chosen = [each for each in values if task_name(each) in tasks]
        if 0 < len(chosen) < len(values):
            flags += f" --suite {shlex.quote(format_suite(key, chosen))}"
    return f"grpo-probe train {RUN_PLACEHOLDER} {flags}"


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
    return read is not None and read.cause is None


def _as_before(evidence: Evidence) -> str:
    """The flags that take a resume as far as the run went."""
    most = evidence.table.collection.max_seeds
    return f" --until-sure{f' --max-seeds {most}' * (most != FULL_LOOK_SEEDS)}" if most else ""


def _until_sure(evidence: Evidence) -> str:
    most = evidence.table.collection.max_seeds or FULL_LOOK_SEEDS
    return " --until-sure" + f" --max-seeds {most}" * (most > FULL_LOOK_SEEDS)


def _reads_only_actions(evidence: Evidence) -> bool:
    """Whether the run was told to, though its heads have gradients to read."""
    reads = list(evidence.table.collection.methods.values())
    has_heads = any(cell.family for cell in evidence.table.cells)
    return has_heads and bool(reads) and all(each == [ACTIONS] for each in reads)


def _without_gradients(evidence: Evidence) -> str:
    return " --learnability actions" * _reads_only_actions(evidence)


def _other_reward(evidence: Evidence) -> str:
    return f" --reward {shlex.quote(evidence.table.reward)}" * evidence.is_for_another_reward
