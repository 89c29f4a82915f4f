"""The forecast of a running training in words, for the terminal and the report alike."""

from __future__ import annotations

from typing import TYPE_CHECKING

from grpo_probe.charts.words.forecast import as_percent, rough_time
from grpo_probe.charts.words.scale import Scale
from grpo_probe.charts.words.screen import DETAIL, Label, Line
from grpo_probe.charts.words.wording import templates
from grpo_probe.text import shorten

if TYPE_CHECKING:
    from grpo_probe.training.audit.forecast import LogForecast

_PRIORS = {
    "probe": "the probe's forecast",
    "published": "published trainings of VLAs",
    "own": "the pace of grpo-probe train",
    "wide": "a wide range of curves",
}

templates(
    {
        "no-forecast-without-a-score": "The log holds no score to forecast.",
        "no-forecast-yet": "{metric} has too few steps so far. Try again after a few more.",
        "no-forecast-after-a-fault": "The forecast is of a healthy run, and this one has the "
        "remark {remark}. Mend that first.",
        "no-forecast-without-a-rise": "{metric} has not clearly risen, so nothing shows how much "
        "it could gain.",
        "no-forecast-of-the-past": "The log has reached step {last:,}, so give a --forecast-step "
        "beyond that, and not {step:,}.",
    }
)


def advice(forecast: LogForecast) -> str:
    effect = Scale(forecast.is_rate).gain(forecast.effect)
    if forecast.decision == "unsure":
        return (
            f"At its pace so far it would not gain {effect} more. But it has no known ceiling, and "
            "has gained so little that it may yet begin to learn."
        )
    chance = as_percent(forecast.p_gain)
    return f"The chance of gaining {effect} more by step {forecast.horizon:,} is {chance}."


def rows(forecast: LogForecast) -> dict[Label, list[Line]]:
    scale, now = Scale(forecast.is_rate), forecast.now
    after = f"{scale.score(forecast.score)} (80% interval {scale.scores(forecast.ci80)})"
    lines = [Line(f"{scale.score(now.score)} at step {now.step:,}")]
    if probe := forecast.probe:
        text = f"That is {probe.run_is} the probe's forecast of {scale.scores(probe.now.ci80)}."
        lines.append(Line(text))
    if like := forecast.published:
        text = (
            f"Of {like.runs} published trainings that began as low, {like.behind} had gained more."
        )
        lines.append(Line(text, DETAIL))
    return {
        "Goal": [Line(f"{shorten(forecast.metric, 100)}, as the trainer logs it")],
        "Now": lines,
        "After": [Line(f"{after} at step {forecast.step:,}")],
    }


def basis(forecast: LogForecast) -> str:
    """What the forecast rests on, and what the run was set beside."""
    said = [f"The forecast rests on this log and {_PRIORS[forecast.prior]}."]
    if probe := forecast.probe:
        said.append(f"The probe is {probe.folder}, and its cell {probe.cell}.")
    if like := forecast.published:
        least, median, most = map(Scale(is_rate=True).gain, like.gains)
        said.append(
            f"The run has gained {Scale(is_rate=True).gain(like.gain)}. After as many iterations, "
            f"the published trainings had gained {least} to {most}, with a median of {median}."
        )
    return " ".join(said)


def enough(forecast: LogForecast) -> str:
    soonest, latest = forecast.enough_ci80
    text = (
        f"Nine tenths of the gain by step {forecast.horizon:,} should come by step "
        f"{forecast.enough_step:,} ({soonest:,} to {latest:,})"
    )
    if forecast.enough_hours is not None:
        text += f", which is {rough_time(3600 * forecast.enough_hours)} from now"
    return f"{text}."
