"""A training run's result, in the terminal and as a learning curve."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from grpo_probe.charts import figures
from grpo_probe.charts.summary import number
from grpo_probe.charts.terminal import new_console, print_table, say
from grpo_probe.training.grpo.results import Gain, TrainingResult

_AMOUNTS = ("reward", "return")


def print_training(result: TrainingResult) -> None:
    console = new_console()
    rows = [
        [cell, name.replace("_", " "), *_columns(gain, name in _AMOUNTS)]
        for cell, gains in result.held_out.items()
        for name, gain in gains.items()
        if name in (*_AMOUNTS, "success") or gain.before or gain.after
    ]
    caption = (
        f"Paired on held-out seeds, after {result.episodes} episodes. Reward: {result.reward}."
    )
    print_table(console, [["cell", "measure", "before", "after", "gain [95%]"], *rows], caption)
    passed = [check.name for check in result.checks if check.status == "passed"]
    say(console, ", ".join(passed), "Checks passed: ", "green")
    for check in (each for each in result.checks if each.status == "failed"):
        say(console, f"{check.name}: {check.detail}", "Check failed: ", "red")
    label = "Control, with shuffled advantages: " if result.is_control else "Result: "
    say(console, " ".join(result.findings), label, "bold")


def _columns(gain: Gain, is_amount: bool) -> list[str]:
    def show(value: float, sign: str = "") -> str:
        return number(value, sign) if is_amount else f"{value:{sign}.0%}"

    low, high = (show(end, "+") for end in gain.ci95)
    return [show(gain.before), show(gain.after), f"{show(gain.gain, '+')} [{low}, {high}]"]


def save_curve(result: TrainingResult, path: Path) -> None:
    logged = {"reward": "critic/score/mean", "success": "success"}
    gains, steps = result.held_out[result.cell], len(result.curve)
    names = [name for name in logged if name in gains] or ["reward"]
    with figures.figure_style():
        figure = Figure(figsize=(1 + 3.8 * len(names), 3.4), layout="constrained")
        for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
            values = np.array([line[logged[name]] for line in result.curve], dtype=float)
            axes.plot(range(steps), values, ".-", color=figures.BLUE, label="training batch")
            if gain := gains.get(name):
                ends = [gain.before, gain.after]
                axes.plot([0, steps], ends, "s", color=figures.VERMILION, label="held-out seeds")
            axes.set(
                xlabel="steps done",
                ylabel=figures.label(result.reward if name == "reward" else name),
            )
            axes.xaxis.get_major_locator().set_params(integer=True)
        title = figures.label(result.cell) + ", with shuffled advantages" * result.is_control
        figure.axes[0].set_title(title, loc="left", fontsize=9, fontweight="bold")
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=2
        )
        figure.savefig(path, dpi=120)
