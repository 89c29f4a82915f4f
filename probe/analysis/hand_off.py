"""What a trainer needs from the reads: its overrides, and what its group filter would keep."""

import math
import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from grpo_probe.errors import first_few
from grpo_probe.policies.protocols import Kind
from grpo_probe.probe.analysis.groups import Groups
from grpo_probe.probe.analysis.kept_groups import BATCH_GROUPS, share_in_band
from grpo_probe.probe.analysis.overrides import rlinf_overrides, simplevla_overrides
from grpo_probe.probe.analysis.results import Advice, HandOff, Reads, TrainerBatch
from grpo_probe.probe.implied import LIBERO_ENV
from grpo_probe.probe.table import CellInfo, Table
from grpo_probe.probe.trainers import TRAINERS, TrainerName

_KINDS: dict[str | None, Kind] = {"ar": "token", "flow": "flow", "gaussian": "gaussian"}
_PLAN_KEYS = {"steps": "flow_steps", "noise_level": "noise_levels", "temperature": "temperatures"}
_PAYS_SUCCESS = {
    "rlinf": "RLinf's LIBERO env rewards success alone unless you change it",
    "simplevla": "SimpleVLA-RL rewards success alone",
}
_SAMPLER_WORDS = {
    "solver": "the solver",
    "steps": "the number of flow steps",
    "noise_level": "the noise level",
    "temperature": "the temperature",
}


def why_not(cell: CellInfo, trainer: TrainerName) -> str | None:
    """The reason that a trainer cannot run this cell's sampler, if one is known."""
    title, decoder = TRAINERS[trainer].title, cell.decoder
    if cell.family is None and decoder is None:
        return None
    if reason := TRAINERS[trainer].why_not(_KINDS.get(cell.family, "plain"), cell.checkpoint):
        return reason
    if decoder and not decoder.has_log_prob:
        return f"its sampler is an ODE, with no log-prob for {title} to train through"
    if decoder and decoder.method == "gaussian" and decoder.noise_level != 1:
        return f"{title} has no key that scales a Gaussian head's std"
    return None


def with_hand_off(
    reads: Reads, table: Table, groups: Mapping[str, Groups], trainer: TrainerName
) -> Reads:
    assert reads.advice is not None
    cells = [cell for cell in table.cells if groups.get(cell.name)]
    refused = {cell.name: why for cell in cells if (why := why_not(cell, trainer))}
    cells = [c for c in cells if c.name not in refused and reads.advice.decision != "invalid"]
    is_success = _is_success(table.rows["reward"])
    is_filtered = is_success or trainer == "simplevla"
    task_ids = _task_ids(reads, table) if trainer == "rlinf" else []
    overrides, batches = {}, {}
    for cell in cells:
        own = groups[cell.name]
        ticks = _ticks(cell, table)
        draws = None if table.are_files_draws else own.draws
        if trainer == "rlinf":
            lines = rlinf_overrides(cell.decoder, draws, ticks, is_filtered, task_ids)
        else:
            lines = simplevla_overrides(cell.decoder, draws, ticks)
        overrides[cell.name] = lines
        differences = _differences(cell, draws, ticks, trainer)
        if task_ids and reads.tasks:
            own = own.where(pl.col("task").is_in(reads.tasks_to_train)) or own
        batches[cell.name] = _batch(own, trainer, is_success, ticks, differences)
    if table.frozen and table.frozen.plan.trainer == trainer:
        refused = table.frozen.left_out | refused
    hand_off = HandOff(
        trainer=trainer,
        cells=batches,
        left_out=refused,
        reward_is_success=is_success,
        is_filtered=is_filtered,
        task_ids=task_ids,
        is_sampler_known=table.frozen is not None,
    )
    return reads.model_copy(
        update={
            "advice": _with_caveats(reads.advice, hand_off),
            "trainer_overrides": overrides,
            "hand_off": hand_off,
            "warnings": [*reads.warnings, *_warnings(hand_off, table)],
        }
    )


def _is_success(rewards: pl.Series) -> bool:
    """Whether the reward is one payment for a success, and nothing otherwise."""
    paid = rewards.filter(rewards.is_finite() & (rewards != 0)).unique()
    return len(paid) <= 1 and bool((paid > 0).all())


def _ticks(cell: CellInfo, table: Table) -> int | None:
    seen = table.frozen.ticks_per_replan.get(cell.name) if table.frozen else None
    return seen or (cell.decoder.ticks if cell.decoder else None)


def _task_ids(reads: Reads, table: Table) -> list[int]:
    """The tasks to train, if they have numbers such as RLinf's filter takes."""
    names, plan = reads.tasks_to_train, table.frozen.plan if table.frozen else None
    if plan and not plan.suite and plan.env == LIBERO_ENV:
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


def _differences(
    cell: CellInfo, draws: int | None, ticks: int | None, name: TrainerName
) -> list[str]:
    """Where the cell's rows depart from what the trainer usually runs."""
    trainer = TRAINERS[name]
    pairs: dict[str, tuple[object, object]] = {"K": (draws, trainer.plan["draws"])} if draws else {}
    for key, value in (cell.decoder.settings() if cell.decoder else {}).items():
        if key in _SAMPLER_WORDS:
            usual = trainer.plan[_PLAN_KEYS.get(key, key)]
            pairs[_SAMPLER_WORDS[key]] = value, usual[0] if isinstance(usual, tuple) else usual
    if ticks and (usual := trainer.ticks[_KINDS[cell.family]]):
        pairs["the number of ticks a replan"] = ticks, usual
    return [
        f"{what} is {ours}, not {theirs}"
        for what, (ours, theirs) in pairs.items()
        if ours != theirs
    ]


def _batch(
    groups: Groups,
    trainer: TrainerName,
    is_success: bool,
    ticks: int | None,
    differences: list[str],
) -> TrainerBatch:
    kept = None
    if trainer == "simplevla" and groups.outcomes is not None:
        kept = share_in_band(groups, groups.rows["success"].fill_null(False).cast(float).to_numpy())
    elif is_success:  # a success pays 1 under the overrides
        kept = share_in_band(groups, (groups.rewards > 0).astype(float))
    elif trainer == "rlinf":
        kept = share_in_band(groups, groups.rewards)
    full, resamples = BATCH_GROUPS * groups.draws, trainer == "simplevla"
    share = kept if is_success or resamples else 1.0
    return TrainerBatch(
        draws=groups.draws,
        ticks_per_replan=ticks,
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


def _with_caveats(advice: Advice, hand_off: HandOff) -> Advice:
    """Say what the trainer cannot run, if the advice puts it first."""
    title, said = TRAINERS[hand_off.trainer].title, []
    for first in advice.order[:1]:
        if why := hand_off.left_out.get(first.cell):
            said.append(f"{title} cannot train {first.cell}: {why}.")
            if others := [each.cell for each in advice.order if each.cell in hand_off.cells]:
                said.append(f"The first advised cell that it can train is {others[0]}.")
        elif first.method in ("fpo", "actions"):
            said.append(
                f"The overrides for {title} train by GRPO, but the evidence for {first.cell} comes "
                f"from the {first.method} read, and does not show that GRPO will gain."
            )
    lead = next((n for n, each in enumerate(advice.reasons) if each.startswith("Train ")), 0) + 1
    reasons = [*advice.reasons[:lead], *said, *advice.reasons[lead:]]
    return advice.model_copy(update={"reasons": reasons})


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
    if table.frozen is None or table.frozen.plan.trainer != hand_off.trainer:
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
            f"{_PAYS_SUCCESS[hand_off.trainer]}, and this advice is for the reward {table.reward}; "
            "give --reward success to see what it would learn from."
        )
    return said
