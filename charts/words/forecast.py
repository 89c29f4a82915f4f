"""A forecast and a recipe in words, for a probe and a pilot alike."""

import math
from typing import NamedTuple, Self

from grpo_probe.charts.words.scale import Scale
from grpo_probe.charts.words.screen import URGENT, USEFUL, Line
from grpo_probe.probe.analysis.forecast.results import Forecast, Recipe, UsualForecast
from grpo_probe.probe.analysis.forecast.track_record import (
    Kind,
    record_of_cases_like,
    track_record,
)
from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.trainers import TRAINERS
from grpo_probe.text import counted, percent, shorten

_STILL_RISING = 0.8  # of the budget, if nine tenths of its gain takes longer
_CASES_OF: dict[Kind, str] = {
    "success": "small policies trained on success",
    "shaped": "small policies trained on a shaped reward",
    "suite": "small policies trained on a suite",
    "rlinf": "small policies trained as RLinf would",
}


def as_percent(p_gain: float) -> str:
    """No forecast is certain."""
    return "under 5%" if p_gain < 0.05 else "over 95%" if p_gain > 0.95 else percent(p_gain)


class Outlook(NamedTuple):
    """A forecast as a user meets it: under the usual evaluation, if the cell has one."""

    forecast: Forecast
    measure: str
    unit: str
    effect: float | None
    is_of_the_goal: bool
    is_usual: bool
    start: float  # the score from which the gain is counted

    @classmethod
    def of(
        cls, forecast: Forecast, measure: str, unit: str, effect: float | None, is_of_the_goal: bool
    ) -> Self:
        start = (forecast.usual or forecast).start
        return cls(forecast, measure, unit, effect, is_of_the_goal, bool(forecast.usual), start)

    @property
    def scale(self) -> Scale:
        return Scale.of(self.measure, self.unit)

    @property
    def chance(self) -> Forecast | UsualForecast:
        return self.forecast.usual if self.is_usual and self.forecast.usual else self.forecast

    @property
    def end(self) -> float:
        end = self.start + self.chance.gain
        return min(end, 1) if self.scale.is_rate else end


def goal_in_words(goal: str, is_usual: bool) -> str:
    evaluation = "the usual evaluation" if is_usual else "the sampler"
    return f"{shorten(goal)}, under {evaluation}"


def training_in_words(cell: str, method: str | None, reward: str) -> str:
    by = ""
    if method is not None:
        by = f" by {method.upper() if METHODS[method].takes_gradient else METHODS[method].title}"
    return f"{cell}{by}" if reward == "reward" else f"{cell}{by}, on the reward {reward}"


def after_the_budget(outlook: Outlook, reached: float | None = None) -> list[Line]:
    """The interval is the gain's, since the start has an error of its own.

    `reached` is a pilot's score. The best weights never fall below that.
    """
    scale, chance = outlook.scale, outlook.chance
    gain = scale.gain_with_interval(chance.gain, chance.ci80, 80)
    text = f"{scale.score(outlook.end)}, which is {gain}"
    if not outlook.is_of_the_goal:
        text = f"The reward goes from {scale.score(outlook.start)} to {text}"
    elif reached is not None and outlook.end <= reached:
        text = f"about as now, which is {gain}"
    budget = f"{outlook.forecast.episodes:,} episodes {_whose_pace(outlook.forecast)}"
    return [Line(text), Line(f"with a budget of {budget}")]


def chance_of_too_little(outlook: Outlook) -> list[Line]:
    if outlook.chance.p_gain is None or outlook.effect is None:
        return []
    least, chance = outlook.scale.gain(outlook.effect), as_percent(1 - outlook.chance.p_gain)
    return [Line(f"The chance of gaining less than {least} is {chance}.", URGENT)]


def episodes_in_words(episodes: int, episode_seconds: float | None) -> str:
    time = f" ({rough_time(episodes * episode_seconds)})" if episode_seconds else ""
    return f"{episodes:,} episodes{time}"


def cost_of_the_budget(forecast: Forecast, episode_seconds: float | None) -> Line:
    if not episode_seconds:
        return Line(f"{forecast.episodes:,} episodes, whose time was not measured")
    time = rough_time(forecast.episodes * episode_seconds)
    return Line(f"{time} of rollouts for the budget, at the pace measured here")


def cost_of_enough(forecast: Forecast, episode_seconds: float | None) -> list[Line]:
    if forecast.enough_episodes is None:
        return []
    if forecast.enough_episodes > _STILL_RISING * forecast.episodes:
        return [Line("The gain should still be rising when the budget ends.", USEFUL)]
    episodes = episodes_in_words(forecast.enough_episodes, episode_seconds)
    return [Line(f"Nine tenths of the gain should take {episodes}.", USEFUL)]


def under_the_sampler(forecast: Forecast, cell: str, reward: str, unit: str) -> str:
    """The forecast of what the trainer's own log will show."""
    scale = Scale.of(reward, unit)
    gain = scale.gain_with_interval(forecast.gain, forecast.ci80, 80)
    between = f"from {scale.score(forecast.start)} to {scale.score(forecast.end)}"
    text = f"As {cell} samples it in training, {shorten(reward)} should go {between}: {gain}."
    if forecast.basis == "room":
        text += (
            " That goes only by how the draws differ, and rewards of pure luck would look the same."
        )
    return text


def _whose_pace(forecast: Forecast) -> str:
    trainer = TRAINERS.get(forecast.trainer)
    if trainer is None:
        return "in grpo-probe train"
    if trainer.borrows_pace_of:
        return f"at {trainer.title}'s pace, taken to be {trainer.borrows_pace_of}'s"
    return f"at {trainer.title}'s pace"


def enough_in_words(forecast: Forecast, episode_seconds: float | None) -> list[str]:
    """The hours are those of the rollouts alone."""
    if forecast.enough_episodes is None or forecast.enough_ci80 is None or not forecast.batch:
        return []
    if forecast.enough_episodes > _STILL_RISING * forecast.episodes:
        iterations = counted(math.ceil(forecast.episodes / forecast.batch), "iteration")
        return [
            f"The gain should still be rising when the budget ends, after {iterations} of "
            f"{forecast.batch:,}."
        ]
    counts = forecast.enough_episodes, *forecast.enough_ci80
    episodes = "{:,} episodes ({:,} to {:,})".format(*counts)
    middle, fewest, most = (math.ceil(count / forecast.batch) for count in counts)
    iterations = f"{counted(middle, 'iteration')} of {forecast.batch:,} ({fewest} to {most})"
    text = f"Nine tenths of the gain should come within {episodes}, which is {iterations}"
    if episode_seconds:
        times = (rough_time(count * episode_seconds) for count in counts)
        text += ", and {} of rollouts ({} to {})".format(*times)
    return [f"{text}."]


def rough_time(seconds: float) -> str:
    if seconds < 90:
        return counted(max(round(seconds), 1), "second")
    return f"{seconds / 3600:,.1f} hours" if seconds > 5400 else f"{seconds / 60:.0f} minutes"


def recipe_in_words(recipe: Recipe) -> list[str]:
    said = [f"A step needs {recipe.groups} groups of {recipe.draws} draws, which a pilot takes."]
    if recipe.noise_level is None:
        return said
    levels = recipe.noise_levels_probed
    why = f"of the {len(levels)} that were probed" if len(levels) > 1 else "that was probed"
    which = "best" if len(levels) > 1 else "only one"
    return [*said, f"Sample at a noise level of {recipe.noise_level:g}, the {which} {why}."]


def how_often_it_came_true(forecast: Forecast, decision: str | None) -> str:
    said = []
    if forecast.trainer in TRAINERS:
        published = track_record().published
        said.append(
            f"Along {published.curves} published trainings of VLAs on success, such a forecast was "
            f"off by {100 * published.mean_error:.0f} points on average, and its interval held "
            f"{percent(published.held_share)} of the time. None of those was probed."
        )
    if forecast.is_large_policy:
        said.append("No policy of this size has been probed and then trained in our study.")
    if like := record_of_cases_like(forecast):
        kind, record = like
        said.append(
            f"In our study of {_CASES_OF[kind]}, such intervals held in {record.held} of "
            f"{record.cases} cases."
        )
        if same := record.by_decision.get(decision or ""):
            said.append(f"Of the {same.cases} with the advice {decision}, {same.gained} gained.")
    return " ".join(said)
