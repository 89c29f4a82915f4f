"""A training folder's report.html and curve.png."""

from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure

from grpo_probe.charts import figures, forecast_figure, learning, training_figures
from grpo_probe.charts.page import Chart, as_pairs, drawn, save_page
from grpo_probe.charts.words.pilot_screen import pilot_screen
from grpo_probe.probe.store.training import CURVE_FILE, REPORT_FILE
from grpo_probe.training.grpo.folder import FrozenTraining
from grpo_probe.training.grpo.results import TrainingResult

_WIDTH_INCHES = 4.3
_TITLES = {
    "gained": "The policy gained.",
    "gained-under-effect": "The policy gained, but by less than the effect that counts.",
    "not-above-control": "The policy did not clearly beat its control.",
    "no-clear-change": "The policy shows no clear change.",
    "goal-fell": "The policy got worse at its goal.",
    "lost": "The policy got worse.",
    "broke-episodes": "There is no gain to claim.",
    "not-measured": "Too many episodes broke to measure a gain.",
}
_BY_STEP = {
    "step_kl": ("KL of a step", "How far each update moved the policy, in nats a policy call."),
    "spread": (
        "spread",
        "The median std of a group's rewards. A group is several attempts at one start, and "
        "training learns only from their differences.",
    ),
    "flat_groups": ("flat groups", "The share of groups whose attempts all had the same reward."),
    "critic/score/mean": (
        "training reward",
        "The mean of each batch. Every batch has other starts, so it is noisier than the curve.",
    ),
    "broken": (
        "broken episodes",
        "The share that gave no reward, and were left out of the update.",
    ),
}


def save_training_report(result: TrainingResult, frozen: FrozenTraining) -> None:
    curves = list(_curves(result))
    outlook = learning.outlook(result)
    forecasts = [forecast_figure.chart(outlook, result.episode_seconds)] if outlook else []
    save_page(
        "training_report.html",
        result.folder / REPORT_FILE,
        result=result,
        screen=pilot_screen(result, frozen.plan),
        title=_title(result),
        learning=learning,
        forecasts=[(chart, drawn(chart)) for chart in forecasts],
        curves=[(chart, drawn(chart)) for chart in curves],
        by_step=[(chart, drawn(chart)) for chart in _by_step(result)],
        way_to_probe=learning.way_to_probe(result, frozen.plan),
        settings=as_pairs(frozen.settings.model_dump(mode="json", exclude_none=True)),
        plan=as_pairs(frozen.plan.model_dump(mode="json", exclude_none=True)),
    )
    with figures.figure_style():
        figure = Figure(figsize=(_WIDTH_INCHES * len(curves), 3.5), layout="constrained")
        parts = figure.subfigures(1, len(curves), squeeze=False)[0]
        for part, measure in zip(parts, training_figures.measures_of(result), strict=True):
            training_figures.gain_curve(part, result, measure)
        figure.suptitle(f"{figures.label(result.cell)} by {result.method}", fontweight="bold")
        figure.savefig(result.folder / CURVE_FILE, dpi=120)


def _title(result: TrainingResult) -> str:
    if result.has_gained and result.fallen_tasks:
        return "The policy gained on some tasks, and got worse on others."
    return _TITLES[str(result.outcome)]


def _curves(result: TrainingResult) -> Iterator[Chart]:
    for measure in training_figures.measures_of(result):
        draw = partial(training_figures.gain_curve, result=result, measure=measure)
        caption = f"The gain in {measure}."
        if measure == "goal":
            caption = f"The gain in the goal, {result.goal}, under the usual evaluation."
        if measure == "reward" and any(line["broken"] for line in result.curve):
            caption = "The gain in reward, over the episodes that did not break."
        yield Chart(f"gain-in-{measure}", caption, 3.2, draw, _WIDTH_INCHES)


def _by_step(result: TrainingResult) -> Iterator[Chart]:
    for key, (name, caption) in _BY_STEP.items():
        if key != "broken" or any(line[key] for line in result.curve):
            draw = partial(training_figures.by_step, result=result, key=key, name=name)
            yield Chart(name.lower().replace(" ", "-"), caption, 2.5, draw, _WIDTH_INCHES)
