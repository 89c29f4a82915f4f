"""The result files of other tools."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from grpo_probe.errors import InputError, describe
from grpo_probe.probe.importers.columns import Episodes, is_known, read_episodes
from grpo_probe.probe.importers.pick_place import with_progress
from grpo_probe.probe.importers.settings import ColumnSettings
from grpo_probe.tabular import values
from grpo_probe.tabular.files import open_file, sheet_of_object, sheet_of_records
from grpo_probe.tabular.sheet import Sheet

EVALUATORS = ("lerobot-eval", "vla-eval")  # each of their files is one draw


def read_file(path: Path, settings: ColumnSettings, warnings: list[str]) -> Episodes:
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
    found = read_episodes(sheet, settings, warnings)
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
            yield episode | _start(task, position, episode.get("seed"))


def _vla_eval(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for task in document["tasks"]:
        for episode in task["episodes"]:
            name = f"{document.get('benchmark')}/{task.get('task')}"
            start = _start(name, f"#{episode['episode_id']}", None)
            # The tool scores its own crashes as failures, which would pass for spread.
            failure = episode.get("failure_reason")
            scores = {"success": episode.get("success"), "steps": episode.get("steps")}
            scores |= episode.get("metrics") or {}
            yield (dict.fromkeys(scores) if failure else scores) | start | {"failure": failure}


def _start(task: str | None, position: str, seed: object) -> dict[str, object]:
    """An evaluator's episode is known by its seed, or else by its position within its task."""
    key = position if seed is None else seed
    return {"tool_task": task, "seed": key, "position": position, "seeded": seed is not None}


def _from_sheet(sheet: Sheet, settings: ColumnSettings, warnings: list[str]) -> Episodes:
    sheet, tool, implied = with_progress(sheet, settings.decimal), None, dict[str, Any]()
    if not settings.seed_column and not sheet.has("seed"):
        if sheet.has("step", "input", "score"):
            tool = "verl"
            implied = {"seed_column": ("step", "input"), "reward": settings.reward or "score"}
        elif sheet.has("step", "prompt", "advantage"):
            tool, implied = "trl", {"seed_column": ("step", "prompt")}
            if settings.reward is None:
                sheet, implied["reward"] = _with_trl_reward(sheet, settings, warnings)
    return replace(read_episodes(sheet, settings.model_copy(update=implied), warnings), tool=tool)


def _with_trl_reward(
    sheet: Sheet, settings: ColumnSettings, warnings: list[str]
) -> tuple[Sheet, str]:
    others = sheet.frame.drop("step", "prompt", "completion", "advantage", strict=False)
    names = [
        column.name
        for column in others
        if column.dtype.is_float() or column.cast(pl.Float64, strict=False).count()
    ]
    if not names:
        raise InputError(f"{sheet.path} has no reward function's column; name one with --reward.")
    if len(names) == 1:
        return sheet, names[0]
    warnings.append(
        f"The reward is the sum of {', '.join(names)}, as in TRL without reward_weights; "
        "--reward picks one of them."
    )
    # As in TRL, a function that gave no score adds nothing.
    parts = pl.DataFrame([values.numbers(sheet, n, settings.decimal).fill_nan(None) for n in names])
    total = pl.when(pl.any_horizontal(pl.all().is_not_null())).then(pl.sum_horizontal(pl.all()))
    frame = sheet.frame.with_columns(summed_rewards=parts.select(total).to_series())
    return replace(sheet, frame=frame), "summed_rewards"
