"""What the user's trainer needs: its overrides, and what its group filter would keep."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from grpo_probe.notes import Note, warning
from grpo_probe.policies.trained import base_of
from grpo_probe.probe.analysis.advice.evidence import Evidence
from grpo_probe.probe.analysis.advice.sampled import (
    how_sampled,
    kind_of,
    policy_of,
)
from grpo_probe.probe.analysis.advice.tasks import JudgedTasks
from grpo_probe.probe.analysis.measure.goal import Measure
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.measure.kept_groups import BATCH_GROUPS, share_in_band
from grpo_probe.probe.analysis.results import Advice, HandOff, TrainerBatch
from grpo_probe.probe.table import CellInfo, Table
from grpo_probe.probe.trainers.config import TrainerConfig
from grpo_probe.probe.trainers.differences import differences_from
from grpo_probe.probe.trainers.env_setup import without_suite
from grpo_probe.probe.trainers.trainer import SUCCESS_BAND, Sampled, Trainer
from grpo_probe.sim.env_facts import env_facts


def refusals(table: Table, trainer: Trainer | None) -> dict[str, str]:
    """The cells whose sampler or weights a trainer is known not to run, with the reason."""
    if trainer is None:
        return {}
    sampled = [cell for cell in table.cells if cell.is_complete and cell.is_stochastic]
    known = [cell for cell in sampled if cell.family is not None or cell.decoder is not None]
    reasons = {
        cell.name: trainer.why_not(kind_of(cell), cell.checkpoint)
        or trainer.why_not_weights(cell.checkpoint)
        or _why_not_this_folder(cell, table, trainer)
        or trainer.why_not_as_sampled(
            how_sampled(Sampled(cell.decoder, None, None, False, ()), cell, table)
        )
        or (trainer.why_not_sampler(cell.decoder) if cell.decoder else None)
        for cell in known
    }
    return {name: reason for name, reason in reasons.items() if reason}


def _why_not_this_folder(cell: CellInfo, table: Table, trainer: Trainer) -> str | None:
    if cell.checkpoint and base_of(policy_of(cell, table)):
        return (
            f"{trainer.title} cannot load a training folder; probe the checkpoint that it exported"
        )
    config = _config_for(trainer, table)
    if cell.checkpoint and config and config.model_type != cell.checkpoint:
        theirs = config.model_type
        return f"the config is for a model of the type {theirs}, and this is {cell.checkpoint}"
    return None


def _config_for(trainer: Trainer, table: Table) -> TrainerConfig | None:
    config = table.trainer_config
    return config if config and config.trainer == trainer.name else None


def hand_off_to(
    evidence: Evidence, advice: Advice, tasks: JudgedTasks
) -> tuple[HandOff | None, dict[str, list[str]], list[Note]]:
    """The hand-off to the user's trainer if there is one, each cell's overrides, and warnings."""
    table, groups, trainer = evidence.table, evidence.option.measure.groups, evidence.trainer
    if trainer is None:
        return None, {}, []
    config, is_success = _config_for(trainer, table), _is_success(evidence.option.measure)
    is_filtered = trainer.is_filtered(is_success) and not (config and config.success_band is None)
    task_ids = _task_ids(tasks, table) if trainer.task_filter else []
    overrides, batches = {}, {}
    for cell in table.cells:
        own = groups.get(cell.name)
        if not own or cell.name in evidence.refused or advice.decision == "invalid":
            continue
        draws = None if table.are_files_draws else own.draws
        sampled = Sampled(cell.decoder, draws, None, is_filtered, task_ids, config=config)
        sampled = how_sampled(sampled, cell, table)
        overrides[cell.name] = trainer.overrides(sampled)
        if task_ids and tasks.reads:
            own = own.where(pl.col("task").is_in(tasks.in_the_mix)) or own
        batches[cell.name] = _batch(own, trainer, is_success, sampled, kind_of(cell))
    left_out = dict(evidence.refused)
    if table.frozen and table.frozen.plan.trainer == trainer.name:
        left_out = table.frozen.left_out | left_out
    hand_off = HandOff(
        trainer=trainer.name,
        cells=batches,
        left_out=left_out,
        reward_is_success=is_success,
        is_filtered=is_filtered,
        task_ids=task_ids,
        config=config.file if config else None,
        config_notes=config.notes if config else [],
    )
    return hand_off, overrides, list(_warnings(hand_off, table, evidence.reward))


def _is_success(reward: Measure) -> bool:
    """Whether the reward is one payment for a success, and nothing otherwise."""
    parts = [groups.every_row["reward"] for groups in reward.groups.values()]
    rewards = pl.concat([pl.Series("reward", [], pl.Float64), *parts])
    paid = rewards.filter(rewards.is_finite() & (rewards != 0)).unique()
    return len(paid) <= 1 and bool((paid > 0).all())


def _task_ids(tasks: JudgedTasks, table: Table) -> list[int]:
    """The tasks to train, if they have numbers such as a trainer's filter takes."""
    names, plan = tasks.in_the_mix, table.frozen.plan if table.frozen else None
    suites = {name.rpartition("/")[0] for name in tasks.reads}
    if plan and not plan.suite:
        names = list(map(str, env_facts(plan.env, plan.env_kwargs).task_ids))
    elif plan and "task_id" not in plan.suite:
        return []
    elif len(suites) == 1:
        names = [without_suite(name) for name in names]
    are_numbers = all(name.isascii() and name.isdigit() and len(name) < 10 for name in names)
    return sorted(set(map(int, names))) if are_numbers else []


def _batch(
    groups: Groups, trainer: Trainer, is_success: bool, sampled: Sampled, kind: str
) -> TrainerBatch:
    kept, band = None, (sampled.config and sampled.config.success_band) or SUCCESS_BAND
    if trainer.filters_on == "success" and groups.outcomes is not None:
        successes = groups.rows["success"].fill_null(False).cast(float).to_numpy()
        kept = share_in_band(groups, successes, band)
    elif is_success:  # a success pays 1 under the overrides
        kept = share_in_band(groups, (groups.rewards > 0).astype(float), band)
    elif trainer.filters_on == "return":
        kept = share_in_band(groups, groups.rewards, band)
    full, resamples = BATCH_GROUPS * groups.draws, trainer.resamples
    share = kept if sampled.is_filtered else 1.0
    return TrainerBatch(
        draws=groups.draws,
        ticks_per_replan=sampled.ticks,
        groups=len(groups),
        kept=kept,
        rollouts_per_batch=round(full / share) if share else None,
        rollouts_in_rounds=round(full * expected_rounds(share)) if share and resamples else None,
        differences=differences_from(trainer, sampled, kind),
    )


def expected_rounds(kept: float) -> float:
    """How many rounds of a batch's groups it takes until a batch of them has passed the filter."""
    from scipy.special import bdtr

    rounds = np.arange(1, math.ceil(3 / kept) + 1)  # more than that are all but never needed
    return float(1 + bdtr(BATCH_GROUPS - 1, BATCH_GROUPS * rounds, kept).sum())


def _warnings(hand_off: HandOff, table: Table, reward: str) -> Iterator[Note]:
    trainer, cells = hand_off.trainer, hand_off.cells
    without_ticks = [name for name, cell in cells.items() if not cell.ticks_per_replan]
    if cells and table.frozen is None:
        yield warning("sampler-unknown", trainer=trainer)
    elif without_ticks:
        yield warning("chunk-unknown", *without_ticks, trainer=trainer)
    if cells and table.are_files_draws:
        yield warning("draws-are-files")
    if not hand_off.config and (table.frozen is None or table.frozen.plan.trainer != trainer):
        for name, cell in cells.items():
            if cell.differences:
                yield warning("sampled-otherwise", name, trainer=trainer, by=cell.differences)
        if hand_off.left_out and not cells:
            yield warning("trainer-trains-none", *hand_off.left_out, trainer=trainer)
    if cells and not hand_off.reward_is_success:
        yield warning("trainer-pays-success", trainer=trainer, reward=reward)
