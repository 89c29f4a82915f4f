"""The films of `replay`: a run's group, or a training's policy before and after."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from grpo_probe.charts.words.scale import Scale
from grpo_probe.errors import InputError
from grpo_probe.probe.analysis.measure.goal import RATES
from grpo_probe.probe.table import diagnostics_of
from grpo_probe.sim.start import Start

if TYPE_CHECKING:
    from grpo_probe.probe.plan.frozen import FrozenPlan
    from grpo_probe.probe.rollout.episode import Episode


def film_group(
    folder: Path, cell: str, start: Start, out: Path | None, log: Callable[[str], None]
) -> Path:
    path = _film_file(out, folder, f"replay-{cell}{_task_part(start.task)}-seed{start.seed}")
    from grpo_probe.charts.video import Tile, save_video
    from grpo_probe.oracles.replay import replay_group

    frozen, episodes, finding = replay_group(folder, cell, start)
    log(finding)
    tiles = []
    for episode in episodes:
        job = episode.job
        is_anchor = job.cell.anchor == job.cell.name and job.draw == 0
        name = "anchor" if is_anchor else f"draw {job.draw}"
        tiles.append(Tile(episode, f"{name}: {_outcome(episode, frozen)}"))
    columns = len(tiles) if len(tiles) <= 3 else 3 if len(tiles) == 9 else 4
    save_video(frozen, tiles, columns, path)
    return path


def film_training(
    folder: Path, task: str | None, is_trusted: bool, out: Path | None, log: Callable[[str], None]
) -> Path:
    """The untrained policy is above, and the trained one below, from the same starts."""
    path = _film_file(out, folder, f"before-and-after{_task_part(task)}")
    from grpo_probe.charts.video import Tile, save_video
    from grpo_probe.training.grpo.replay import replay_held_out

    frozen, before, after, finding = replay_held_out(folder, task, is_trusted)
    log(finding)
    tiles = [Tile(each, f"before: {_outcome(each, frozen)}") for each in before]
    tiles += [Tile(each, f"after: {_outcome(each, frozen)}") for each in after]
    save_video(frozen, tiles, len(before), path)
    return path


def _film_file(out: Path | None, folder: Path, usual_name: str) -> Path:
    path = out or folder / re.sub(r"[^\w.+-]", "_", f"{usual_name}.mp4")
    if path.suffix not in (".mp4", ".gif") or not path.parent.is_dir():
        raise InputError(f"out: {path} must be an .mp4 or .gif file in a folder that exists.")
    return path


def _task_part(task: str | None) -> str:
    return "" if task is None else f"-task{task}"


def _outcome(episode: "Episode", frozen: "FrozenPlan") -> str:
    row, reward = episode.row(), frozen.plan.reward
    if row["failure"]:
        return str(row["failure"])
    if reward in RATES:
        return "success" if row["reward"] else "no success"
    amount = Scale(False, diagnostics_of(frozen).unit_of(reward)).gain(row["reward"], "+")
    return f"reward {amount}, success" if row["success"] else f"reward {amount}"
