"""The result files of other tools."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from grpo_probe.arrays import Array
from grpo_probe.errors import InputError, describe, first_few
from grpo_probe.notes import Note, warning
from grpo_probe.probe.importers import totals
from grpo_probe.probe.importers.columns import DISTANCES, Episodes, is_known, read_episodes
from grpo_probe.probe.importers.settings import ColumnSettings
from grpo_probe.tabular import values
from grpo_probe.tabular.files import open_file, sheet_of_object, sheet_of_records
from grpo_probe.tabular.sheet import Sheet

EVALUATORS = ("lerobot-eval", "vla-eval")  # each of their files is one draw
_ROWS_TO_MATCH = 2_000
_MOST_REWARD_COLUMNS = 12


def read_file(path: Path, settings: ColumnSettings, warnings: list[Note]) -> Episodes:
    """The episodes of any one file."""
    opened = open_file(path, partial(is_known, settings), warnings)
    if isinstance(opened, Sheet):
        return _from_sheet(opened, settings, warnings)
    if "per_episode" in opened or "per_task" in opened:
        tool, episodes = "lerobot-eval", _lerobot_eval(opened)
    elif isinstance(opened.get("tasks"), list):
        tool, episodes = "vla-eval", _vla_eval(opened)
    else:
        return _from_sheet(sheet_of_object(path, opened), settings, warnings)
    try:
        records = list(episodes)
        params = dict((opened.get("config") or {}).get("params") or {})
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{path} is not laid out as {tool} writes it ({describe(error)}); write it again."
        ) from None
    sheet = sheet_of_records(path, records)
    has_seeds = all(record["seeded"] for record in records)
    found = read_episodes(sheet, settings, warnings, is_by_hand=False)
    rows = found.rows.with_columns(
        position=sheet.frame["position"], tool_task=sheet.frame["tool_task"]
    )
    return replace(found, rows=rows, tool=tool, start_settings=None if has_seeds else params)


def _lerobot_eval(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    tasks: list[tuple[str | None, Any]] = [(None, {"per_episode": document.get("per_episode")})]
    if "per_task" in document:
        tasks = [
            (f"{task['task_group']}/{task['task_id']}", task["metrics"])
            for task in document["per_task"]
        ]
    for task, metrics in tasks:
        lists = {
            "sum_reward": metrics.get("sum_rewards"),
            "max_reward": metrics.get("max_rewards"),
            "success": metrics.get("successes"),
            "seed": metrics.get("seeds"),
        }
        lists = {name: each for name, each in lists.items() if each}
        episodes = metrics.get("per_episode") or [
            dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)
        ]
        for index, episode in enumerate(episodes):
            position = f"#{episode.get('episode_ix', index)}"
            # LeRobot picks LIBERO's stored start by counting resets, whatever the seed.
            seed = position if str(task).startswith("libero") else episode.get("seed")
            yield episode | _start(task, position, seed)


def _vla_eval(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    seen = Counter[tuple[str, object]]()
    for task in document["tasks"]:
        for episode in task["episodes"]:
            # Tasks may share an instruction. Their ids tell them apart, or else their order.
            name = f"{document.get('benchmark')}/{task.get('task')}"
            task_id = episode.get("task_id", task.get("task_id"))
            if task_id is not None:
                name += f" (id {task_id})"
            key = name, episode["episode_id"]
            seen[key] += 1
            if seen[key] > 1:
                name += f" ({seen[key]})"
            # Older versions write `{task}_ep3` where newer ones write 3.
            start = _start(name, "#" + str(episode["episode_id"]).rpartition("_ep")[2], None)
            # The tool scores its own crashes as failures, which would pass for spread.
            failure = episode.get("failure_reason")
            scores = {"success": episode.get("success"), "steps": episode.get("steps")}
            scores |= episode.get("metrics") or {}
            yield (dict.fromkeys(scores) if failure else scores) | start | {"failure": failure}


def _start(task: str | None, position: str, seed: object) -> dict[str, object]:
    """An evaluator's episode is known by its seed, or else by its position within its task."""
    key = position if seed is None else seed
    return {"tool_task": task, "seed": key, "position": position, "seeded": seed is not None}


def _from_sheet(sheet: Sheet, settings: ColumnSettings, warnings: list[Note]) -> Episodes:
    ignored = [sheet.named(name, "--ignore-column") for name in settings.ignore_column]
    sheet = replace(sheet, frame=sheet.frame.drop(ignored))
    if (episodes := totals.as_episodes(sheet, settings, warnings)) is not None:
        by_success = settings.model_copy(update={"reward": None, "success_column": None})
        return read_episodes(episodes, by_success, warnings, is_by_hand=True)
    if sheet.has(*DISTANCES):
        sheet = _with_progress(sheet, settings)
    tool = None
    implied: dict[str, Any] = {}
    if not settings.seed_column and not sheet.has("seed"):
        if sheet.has("step", "input", "score"):
            tool = "verl"
            sheet, group = _with_verl_groups(sheet)
            implied = {"seed_column": ("step", group), "reward": settings.reward or "score"}
        elif sheet.has("step", "prompt", "advantage"):
            tool = "trl"
            implied = {"seed_column": ("step", "prompt")}
            if settings.reward is None:
                sheet, implied["reward"] = _with_trl_reward(sheet, settings, warnings)
    found = read_episodes(sheet, settings.model_copy(update=implied), warnings, tool is None)
    return replace(found, tool=tool)


def _with_progress(sheet: Sheet, settings: ColumnSettings) -> Sheet:
    """Add the measures that the bundled task reports, from the object's distances."""
    number = partial(values.numbers, sheet, decimal=settings.decimal)
    final = number("initial_cm") - number("final_cm")
    if sheet.has("progress_final_cm"):
        final = number("progress_final_cm").fill_null(final)
    derived = {"progress_final_cm": final}
    if sheet.has("min_cm") and not sheet.has("progress_cm"):
        derived["progress_cm"] = number("initial_cm") - number("min_cm")
    if sheet.has("success_tick") and not sheet.has("success"):
        derived["success"] = (number("success_tick").fill_nan(None) >= 0).fill_null(False)
    return sheet.with_columns(**derived)


def _with_verl_groups(sheet: Sheet) -> tuple[Sheet, str]:
    """The sheet and its group column. `input` is text alone, and ignores a start's images."""
    if not sheet.has("uid") or sheet.frame["uid"].null_count():
        return sheet, "input"
    frame, uid = sheet.frame, pl.col("uid").cast(pl.String)
    # A uid is {sample}_{rollout}_{output}, and a rollout's last output holds its score.
    if frame.select(uid.str.contains(r"._\d+_\d+$").all()).item():
        output = uid.str.extract(r"(\d+)$").cast(pl.Float64)
        frame = frame.filter(output == output.max().over("step", uid.str.replace(r"_\d+$", "")))
        frame = frame.with_columns(uid.str.replace(r"_\d+_\d+$", ""))
    if frame.n_unique(["step", "uid"]) == frame.height:  # these uids name rows, not groups
        return sheet, "input"
    return replace(sheet, frame=frame, lines=None), "uid"


def _behind_the_advantages(sheet: Sheet, names: list[str], settings: ColumnSettings) -> list[str]:
    """The columns whose sum follows TRL's advantages within groups. The others are no rewards."""
    top = replace(sheet, frame=sheet.frame.head(_ROWS_TO_MATCH))
    group = top.frame.select(pl.struct("step", "prompt").rank("dense")).to_series().to_numpy() - 1

    def centred(column: pl.Series) -> Array:
        known = column.fill_nan(None).fill_null(0).to_numpy()
        deviations = known - (np.bincount(group, known) / np.bincount(group))[group]
        return np.where(np.abs(deviations) > 1e-9 * np.abs(known), deviations, 0)

    def direction(deviations: Array) -> Array:
        return np.asarray(deviations / (np.sqrt(np.bincount(group, deviations**2))[group] + 1e-30))

    target = direction(centred(values.numbers(top, "advantage", settings.decimal)))
    columns = {name: centred(top.frame[name].cast(pl.Float64, strict=False)) for name in names}
    varied = [name for name in names if columns[name].any()]
    if not target.any() or not 0 < len(varied) <= _MOST_REWARD_COLUMNS:
        return names
    sizes = range(len(varied), 0, -1)  # the largest set wins a tie
    subsets = [list(each) for size in sizes for each in itertools.combinations(varied, size)]
    errors = [
        np.square(direction(np.sum([columns[n] for n in each], axis=0)) - target).sum()
        for each in subsets
    ]
    for subset, error in zip(subsets, errors, strict=True):
        if error <= min(errors) + 1e-6 and error < 0.01 * np.square(target).sum():
            return subset
    raise InputError(
        f"{sheet.path}: no sum of {first_few(varied)} matches its advantages, as happens with "
        "reward_weights; name the column to read with --reward."
    )


def _with_trl_reward(
    sheet: Sheet, settings: ColumnSettings, warnings: list[Note]
) -> tuple[Sheet, str]:
    others = sheet.frame.drop("step", "prompt", "completion", "advantage", strict=False)
    # Where a file has types, TRL's rewards are floats, and the dataset's own columns need not be.
    names = [column.name for column in others if column.dtype.is_float() and column.count()]
    names = names or [c.name for c in others if c.cast(pl.Float64, strict=False).count()]
    if len(names) > 1:
        names = _behind_the_advantages(sheet, names, settings)
    if not names:
        raise InputError(f"{sheet.path} has no reward function's column; name one with --reward.")
    if len(names) == 1:
        return sheet, names[0]
    warnings.append(warning("rewards-summed", columns=names))
    # As in TRL, a function that gave no score adds nothing.
    parts = pl.DataFrame([values.numbers(sheet, n, settings.decimal).fill_nan(None) for n in names])
    total = pl.when(pl.any_horizontal(pl.all().is_not_null())).then(pl.sum_horizontal(pl.all()))
    return sheet.with_columns(summed_rewards=parts.select(total).to_series()), "summed_rewards"
