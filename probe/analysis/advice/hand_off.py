"""What a trainer needs from the reads: its overrides, and what its group filter would keep."""

import math
import re
from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from grpo_probe.errors import first_few
from grpo_probe.policies.trained import base_of
from grpo_probe.probe.analysis.advice.sampled import (
    differences_from,
    how_sampled,
    kind_of,
    policy_of,
)
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.measure.kept_groups import BATCH_GROUPS, share_in_band
from grpo_probe.probe.analysis.results import HandOff, Reads, TrainerBatch
from grpo_probe.probe.table import CellInfo, Table
from grpo_probe.probe.trainers import TRAINERS
from grpo_probe.probe.trainers.trainer import SUCCESS_BAND, Sampled, Trainer
from grpo_probe.sim.libero import is_libero


def refusals(cells: Iterable[CellInfo], table: Table, trainer: Trainer) -> dict[str, str]:
    """The cells whose sampler or weights a trainer is known not to run, with the reason."""
    known = [cell for cell in cells if cell.family is not None or cell.decoder is not None]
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
    config = table.trainer_config
    theirs = config.model_type if config and config.trainer == trainer.name else None
    if cell.checkpoint and theirs not in (None, cell.checkpoint):
        return f"the config is for a model of the type {theirs}, and this is {cell.checkpoint}"
    return None


def with_hand_off(
    reads: Reads, table: Table, groups: Mapping[str, Groups], trainer: Trainer
) -> Reads:
    assert reads.advice is not None
    cells = [cell for cell in table.cells if groups.get(cell.name)]
    refused = refusals(cells, table, trainer)
    cells = [c for c in cells if c.name not in refused and reads.advice.decision != "invalid"]
    is_success, config = _is_success(table.rows["reward"]), table.trainer_config
    config = config if config and config.trainer == trainer.name else None
    is_filtered = trainer.is_filtered(is_success) and not (config and config.success_band is None)
    task_ids = _task_ids(reads, table) if trainer.task_filter else []
    overrides, batches = {}, {}
    for cell in cells:
        own = groups[cell.name]
        draws = None if table.are_files_draws else own.draws
        sampled = Sampled(cell.decoder, draws, None, is_filtered, task_ids, config=config)
        sampled = how_sampled(sampled, cell, table)
        overrides[cell.name] = trainer.overrides(sampled)
        if task_ids and reads.tasks:
            own = own.where(pl.col("task").is_in(reads.tasks_to_train)) or own
        differences = differences_from(trainer, sampled, kind_of(cell))
        batches[cell.name] = _batch(own, trainer, is_success, sampled, differences)
    if table.frozen and table.frozen.plan.trainer == trainer.name:
        refused = table.frozen.left_out | refused
    hand_off = HandOff(
        trainer=trainer.name,
        cells=batches,
        left_out=refused,
        reward_is_success=is_success,
        is_filtered=is_filtered,
        task_ids=task_ids,
        is_sampler_known=table.frozen is not None,
        config=config and config.file,
        config_notes=config.notes if config else [],
    )
    warnings = [
        *reads.warnings,
        *(each.text for each in hand_off.config_notes),
        *_warnings(hand_off, table),
    ]
    return reads.model_copy(
        update={"trainer_overrides": overrides, "hand_off": hand_off, "warnings": warnings}
    )


def _is_success(rewards: pl.Series) -> bool:
    """Whether the reward is one payment for a success, and nothing otherwise."""
    paid = rewards.filter(rewards.is_finite() & (rewards != 0)).unique()
    return len(paid) <= 1 and bool((paid > 0).all())


def _task_ids(reads: Reads, table: Table) -> list[int]:
    """The tasks to train, if they have numbers such as a trainer's filter takes."""
    names, plan = reads.tasks_to_train, table.frozen.plan if table.frozen else None
    if plan and not plan.suite and is_libero(plan.env):
        one = plan.env_kwargs.get("task_id", plan.env_kwargs.get("task_ids"))
        names = list(map(str, one if isinstance(one, list) else [one]))
    elif plan and "task_id" not in plan.suite:
        return []
    elif len(suites := {name.rpartition("/")[0] for name in reads.tasks}) == 1:
        # lerobot-eval's files name a task by its suite and its id.
        suite = suites.pop()
        if re.fullmatch(r"libero_\w+", suite):
            names = [name.removeprefix(f"{suite}/") for name in names]
    are_numbers = all(name.isascii() and name.isdigit() and len(name) < 10 for name in names)
    return sorted(set(map(int, names))) if are_numbers else []


def _batch(
    groups: Groups,
    trainer: Trainer,
    is_success: bool,
    sampled: Sampled,
    differences: list[str],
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
        differences=differences,
    )


def expected_rounds(kept: float) -> float:
    """How many rounds of a batch's groups it takes until a batch of them has passed the filter."""
    from scipy.special import bdtr

    rounds = np.arange(1, math.ceil(3 / kept) + 1)  # more than that are all but never needed
    return float(1 + bdtr(BATCH_GROUPS - 1, BATCH_GROUPS * rounds, kept).sum())


def _warnings(hand_off: HandOff, table: Table) -> list[str]:
    title, said = TRAINERS[hand_off.trainer].title, []
    if hand_off.cells and not hand_off.is_sampler_known:
        said.append(
            f"A table does not say how its rows were sampled, so it may not be as {title} samples, "
            "and the overrides leave its sampler and its chunk as they are."
        )
    elif unknown := [name for name, cell in hand_off.cells.items() if not cell.ticks_per_replan]:
        said.append(
            f"This run does not record how many ticks {first_few(unknown)} ran at each replan, so "
            f"that may not be as in {title}, and the overrides leave its chunk as it is."
        )
    if hand_off.cells and table.are_files_draws:
        said.append(
            "Here K is only the number of files, so the overrides leave the group size as it is. "
            "The filter's figures hold for that K, and it keeps more of larger groups."
        )
    if not hand_off.config and (not table.frozen or table.frozen.plan.trainer != hand_off.trainer):
        said += [
            f"{name} was not sampled as {title} usually samples: {'; '.join(cell.differences)}. "
            f"A run with --trainer {hand_off.trainer} takes its settings, as far as the length of "
            "the head's chunks allows."
            for name, cell in hand_off.cells.items()
            if cell.differences
        ]
        if hand_off.left_out and not hand_off.cells:
            said.append(f"{title} can train none of {first_few(list(hand_off.left_out), 12)}.")
    if hand_off.cells and not hand_off.reward_is_success:
        said.append(
            f"{TRAINERS[hand_off.trainer].own_reward}, and this advice is for the reward "
            f"{table.reward}; give --reward success to see what it would learn from."
        )
    return said
