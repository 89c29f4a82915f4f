"""The command that follows from the advice."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from grpo_probe.probe.analysis.evidence import Evidence, Outcome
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
    if lacking := [each for each in outcome.reasons if each.code in (*_NEW_VECTORS, *_RESUMABLE)]:
        cells = [cell for each in lacking if each.code != "not-run" for cell in each.cells]
        flags = _until_sure(evidence) * bool(evidence.table.collection.max_seeds)
        if not codes.isdisjoint(_NEW_VECTORS):
            flags += " --learnability auto" * (not _reads_only_actions(evidence))
        if not all(map(frozen.can_recompute, cells)):  # its rows would come out otherwise
            flags += f" --out runs/{plan_hash(frozen.plan)}-again"
        return NextStep("collect", _RUN + flags + _without_gradients(evidence))
    if "read-empty" in codes:
        return NextStep()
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
