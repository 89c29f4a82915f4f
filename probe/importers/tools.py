"""The result files of other tools."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from grpo_probe.errors import InputError, describe
from grpo_probe.probe.importers.columns import Episodes, Layout, read_episodes
from grpo_probe.tabular import values
from grpo_probe.tabular.files import open_file, sheet_of_object, sheet_of_records
from grpo_probe.tabular.sheet import Sheet

EVALUATORS = ("lerobot-eval", "vla-eval")  # each of their files is one draw


def read_file(path: Path, layout: Layout, warnings: list[str]) -> Episodes:
    """The episodes of any one file."""
    opened = open_file(path, layout.is_known, warnings)
    if isinstance(opened, Sheet):
        return _from_sheet(opened, layout, warnings)
    if "per_episode" in opened or "per_task" in opened:
        tool, episodes = "lerobot-eval", _lerobot_eval(opened)
    elif isinstance(opened.get("tasks"), list):
        tool, episodes = "vla-eval", _vla_eval(opened)
    else:
        return _from_sheet(sheet_of_object(path, opened), layout, warnings)
    try:
        records = list(episodes)
        settings = dict((opened.get("config") or {}).get("params") or {})
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{path} is not laid out as {tool} writes it ({describe(error)}); write it again."
        ) from None
    sheet = sheet_of_records(path, records)
    has_seeds = all(record["seeded"] for record in records)
    found = read_episodes(sheet, layout, warnings)
    rows = found.rows.with_columns(place=sheet.frame["place"])
    return replace(found, rows=rows, tool=tool, start_settings=None if has_seeds else settings)


def _lerobot_eval(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    tasks = [("", {"per_episode": document.get("per_episode")})]
    if "per_task" in document:
        tasks = [
            (f"{task['task_group']}/{task['task_id']}/", task["metrics"])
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
            place, seed = f"{task}#{episode.get('episode_ix', index)}", episode.get("seed")
            key = place if seed is None else f"{task}{seed}"
            yield episode | {"seed": key, "place": place, "seeded": seed is not None}


def _vla_eval(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for task in document["tasks"]:
        for episode in task["episodes"]:
            place = f"{document.get('benchmark')}/{task.get('task')}/#{episode['episode_id']}"
            # The tool scores its own crashes as failures, which would pass for spread.
            failure = episode.get("failure_reason")
            scores = {"success": episode.get("success"), "steps": episode.get("steps")}
            scores |= episode.get("metrics") or {}
            yield (dict.fromkeys(scores) if failure else scores) | {
                "seed": place,
                "place": place,
                "seeded": False,
                "failure": failure,
            }


def _from_sheet(sheet: Sheet, layout: Layout, warnings: list[str]) -> Episodes:
    tool = None
    if sheet.has("initial_cm", "final_cm"):
        sheet = _with_progress(sheet, layout)
    if not layout.seed_columns and not sheet.has("seed"):
        if sheet.has("step", "input", "score"):
            tool, layout = "verl", replace(layout, seed_columns=("step", "input"))
            layout = replace(layout, reward=layout.reward or "score")
        elif sheet.has("step", "prompt", "advantage"):
            tool, layout = "trl", replace(layout, seed_columns=("step", "prompt"))
            if layout.reward is None:
                sheet, reward = _with_trl_reward(sheet, layout, warnings)
                layout = replace(layout, reward=reward)
    return replace(read_episodes(sheet, layout, warnings), tool=tool)


def _with_progress(sheet: Sheet, layout: Layout) -> Sheet:
    """Other probes record distances, from which progress and success follow."""

    def number(name: str) -> pl.Series:
        return values.numbers(sheet, name, layout.decimal)

    derived = {"progress_final_cm": number("initial_cm") - number("final_cm")}
    if sheet.has("progress_final_cm"):
        stated = number("progress_final_cm")
        derived["progress_final_cm"] = stated.zip_with(stated.is_not_null(), derived[stated.name])
    if sheet.has("min_cm") and not sheet.has("progress_cm"):
        derived["progress_cm"] = number("initial_cm") - number("min_cm")
    if sheet.has("success_tick") and not sheet.has("success"):
        derived["success"] = (number("success_tick").fill_nan(None) >= 0).fill_null(False)
    return replace(sheet, frame=sheet.frame.with_columns(**derived))


def _with_trl_reward(sheet: Sheet, layout: Layout, warnings: list[str]) -> tuple[Sheet, str]:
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
    parts = pl.DataFrame([values.numbers(sheet, n, layout.decimal).fill_nan(None) for n in names])
    total = pl.when(pl.any_horizontal(pl.all().is_not_null())).then(pl.sum_horizontal(pl.all()))
    frame = sheet.frame.with_columns(summed_rewards=parts.select(total).to_series())
    return replace(sheet, frame=frame), "summed_rewards"
