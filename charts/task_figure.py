"""A suite's tasks against its cells, in one picture."""

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import FigureBase

from grpo_probe.charts.summary import number, share, task_gains, tasks_by_gain
from grpo_probe.charts.words.advice import TASK_DECISIONS
from grpo_probe.probe.analysis.registered import MIXED_BAR
from grpo_probe.probe.analysis.results import Reads, TaskCell
from grpo_probe.text import printable

MOST_TASKS = 130  # all of LIBERO
_ROW_INCHES, _FRAME_INCHES = 0.17, 1.9
_NAME_LETTERS = 44
_COLOURS = LinearSegmentedColormap.from_list("spread", ["#F7F7F7", "#0072B2"])


def height_inches(reads: Reads) -> float:
    return _FRAME_INCHES + _ROW_INCHES * max(4, min(len(reads.tasks), MOST_TASKS))


def caption(reads: Reads) -> str:
    figure = "success rate" if _knows_success(reads) else "mean reward"
    text = f"Each task's {figure} in each cell. The darker it is, the more the draws differ."
    text += " On the right are its expected gain and its decision." * bool(task_gains(reads))
    if reads.tasks_judged_in and len(reads.cells) > 1:
        text += f" The decisions are made in {reads.tasks_judged_in}."
    if len(reads.tasks) > MOST_TASKS:
        text += f" These are the first {MOST_TASKS} of {len(reads.tasks)}; reads.json has all."
    return text


def tasks_against_cells(figure: FigureBase, reads: Reads, cells: list[str]) -> None:
    """A row for each task, by expected gain. Colour is the signal that a trainer would get."""
    axes, tasks = figure.subplots(), tasks_by_gain(reads)[:MOST_TASKS]
    grid = [[reads.tasks[task].cells.get(name) for name in cells] for task in tasks]
    signal = np.array([[_signal(reads, each) for each in row] for row in grid])
    scale = Normalize(0, 1 if reads.thresholds.two_valued else np.nanmax(signal) or 1)
    mesh = axes.pcolormesh(signal, cmap=_COLOURS, norm=scale, edgecolors="white", linewidth=0.8)
    for (row, column), value in np.ndenumerate(signal):
        if (cell := grid[row][column]) is not None:
            text = share(cell.success_rate) if _knows_success(reads) else number(cell.mean_reward)
            colour = "white" if scale(value) > 0.6 else "black"
            axes.text(
                column + 0.5, row + 0.55, text, ha="center", va="center", color=colour, size=8
            )
    axes.set_yticks(np.arange(len(tasks)) + 0.5, list(map(_label, tasks)), size=8)
    is_crowded = len(cells) * max(map(len, cells)) > 50
    slant = {"rotation": 25, "ha": "left", "rotation_mode": "anchor"} if is_crowded else {}
    axes.set_xticks(np.arange(len(cells)) + 0.5, list(map(_label, cells)), **slant)  # type: ignore[arg-type]
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.set(ylim=(len(tasks), 0), ylabel="task")
    axes.spines[:].set_visible(False)
    gains = task_gains(reads)
    for row, task in enumerate(tasks):
        decision, place = reads.tasks[task].decision, (len(cells), row + 0.55)
        gain = f"{number(gains[task].gain, '+')}  " if task in gains else ""
        text, weight = gain + TASK_DECISIONS[decision], "bold" if decision == "train" else "normal"
        axes.annotate(
            text, place, (6, 0), textcoords="offset points", va="center", weight=weight, size=8
        )
    bar = MIXED_BAR if reads.thresholds.two_valued else reads.thresholds.bar
    name = "share of groups with mixed rewards" if reads.thresholds.two_valued else "spread"
    key = figure.colorbar(mesh, location="bottom", fraction=0.2 / height_inches(reads), pad=0.01)
    numbers = "success rate" if _knows_success(reads) else "mean reward"
    key.set_label(
        f"numbers: {numbers}; colour: {name}" + (f" (the bar is {bar:.3g})" if bar else "")
    )
    if bar:
        key.ax.axvline(bar, color="black", lw=1.5)


def _signal(reads: Reads, cell: TaskCell | None) -> float:
    if cell is None:
        return np.nan
    return (cell.mixed_fraction or 0) if reads.thresholds.two_valued else cell.median_std


def _knows_success(reads: Reads) -> bool:
    return any(cell.success_rate is not None for cell in reads.cells.values())


def _label(name: str) -> str:
    """A long name loses its middle, since the tasks of a suite often begin alike."""
    name, kept = printable(" ".join(name.split())), _NAME_LETTERS // 4
    return (
        name if len(name) <= _NAME_LETTERS else f"{name[:kept]}…{name[kept + 1 - _NAME_LETTERS :]}"
    )
