"""The forecast of a running training in words, for the terminal and the report alike."""

from __future__ import annotations

from typing import TYPE_CHECKING

from grpo_probe.charts.words.forecast import as_percent, rough_time
from grpo_probe.charts.words.wording import templates

if TYPE_CHECKING:
    from grpo_probe.training.audit.checks import Audit
    from grpo_probe.training.audit.forecast import LogForecast, Point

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


def _score(value: float, is_rate: bool) -> str:
    if is_rate:
        return f"{value:z.0%}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:z.4g}"


def _gain(value: float, is_rate: bool) -> str:
    if not is_rate:
        return f"{value:z.3g}"
    points = round(100 * value, 1)
    return f"{points:z.3g} {'point' if points == 1 else 'points'}"


def _interval(point: Point, is_rate: bool) -> str:
    return " to ".join(_score(end, is_rate) for end in point.ci80)


def title(audit: Audit, run: str) -> str:
    decision = audit.forecast[run].decision
    has_a_fault = any(check.status == "found" and run in check.arms for check in audit.checks)
    if has_a_fault and decision == "go-on":
        return "Mend the fault that was found, and go on."
    return {"go-on": "Go on.", "stop": "Stop.", "unsure": "Unsure."}[decision]


def advice(forecast: LogForecast) -> str:
    if forecast.decision == "unsure":
        return (
            f"At its pace so far it would not gain {forecast.effect:.3g} more. But it has no known "
            "ceiling, and has gained so little that it may yet begin to learn."
        )
    return (
        f"The chance of gaining {_gain(forecast.effect, forecast.is_rate)} more by step "
        f"{forecast.horizon:,} is {as_percent(forecast.p_gain)}."
    )


def rows(forecast: LogForecast) -> list[tuple[str, str]]:
    """Pairs of a label and its sentences, to follow the advice."""
    is_rate, now = forecast.is_rate, forecast.now
    text = (
        f"{forecast.metric} is about {_score(now.score, is_rate)} at step {now.step:,}, and should "
        f"be {_score(forecast.score, is_rate)} at step {forecast.step:,} (80% interval "
        f"{_interval(forecast, is_rate)}). That rests on this log and {_PRIORS[forecast.prior]}."
    )
    found = [("Forecast", text)]
    if forecast.decision == "go-on":
        found.append(("Enough", _enough(forecast)))
    if like := forecast.published:
        least, median, most = (f"{100 * each:z.0f}" for each in like.gains)
        text = (
            f"It has gained {_gain(round(like.gain, 2), True)}. After as many iterations, "
            f"{like.runs} published trainings that began as low had gained {least} to {most}, with "
            f"a median of {median}; {like.behind} had gained more."
        )
        found.append(("Others", text))
    if probe := forecast.probe:
        text = (
            f"The run is {probe.run_is} the forecast of {probe.folder} for {probe.cell}, which "
            f"gave {_interval(probe.now, is_rate)} at this step."
        )
        found.append(("The probe", text))
    return found


def _enough(forecast: LogForecast) -> str:
    soonest, latest = forecast.enough_ci80
    text = (
        f"Of what is to be gained by step {forecast.horizon:,}, nine tenths should come by step "
        f"{forecast.enough_step:,} ({soonest:,} to {latest:,})"
    )
    if forecast.enough_hours is not None:
        text += f", which is {rough_time(3600 * forecast.enough_hours)} from now"
    return f"{text}."
