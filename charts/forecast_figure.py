"""The goal's forecast, with its interval, against the budget's episodes and hours."""

from functools import partial

import numpy as np
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from grpo_probe.charts.figures import BLUE, GREY, label
from grpo_probe.charts.page import Chart
from grpo_probe.charts.words.forecast import Outlook


def chart(outlook: Outlook, episode_seconds: float | None) -> Chart:
    what = "goal" if outlook.is_of_the_goal else "reward"
    evaluation = "the usual evaluation" if outlook.is_usual else "the sampler"
    caption = f"Where the budget should take the {what}, under {evaluation}."
    if episode_seconds:
        caption += " The hours are those of its rollouts here, without updates."
    draw = partial(_curve, outlook=outlook, episode_seconds=episode_seconds)
    return Chart("forecast", caption, 3.3, draw, 4.3)


def _curve(figure: FigureBase, outlook: Outlook, episode_seconds: float | None) -> None:
    axes = figure.add_subplot(xlabel="training episodes", ylabel=label(outlook.measure))
    start, curve = outlook.start, outlook.chance.curve
    episodes = [each.episodes for each in curve]
    scores, lows, highs = start + np.array([(each.gain, *each.ci80) for each in curve]).T
    axes.plot(episodes, scores, color=BLUE, label="forecast")
    axes.fill_between(episodes, lows, highs, color=BLUE, alpha=0.18, lw=0, label="80% of gains")
    axes.axhline(start, color=GREY, linewidth=0.6)
    if outlook.effect is not None:
        axes.axhline(start + outlook.effect, color=GREY, linestyle=":", label="worth having")
    if outlook.scale.is_rate:
        axes.set_ylim(0, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    if episode_seconds:
        hours = episode_seconds / 3600
        to_and_from = partial(np.multiply, hours), partial(np.multiply, 1 / hours)
        top = axes.secondary_xaxis("top", functions=to_and_from, xlabel="hours")
        top.xaxis.set_major_locator(MaxNLocator(5))
    figure.legend(loc="outside lower center", ncols=3, columnspacing=1, handlelength=1.5)
