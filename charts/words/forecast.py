"""A forecast and a recipe in words, for a probe and a pilot alike."""

import math

from grpo_probe.probe.analysis.forecast.results import Chance, Forecast, Recipe
from grpo_probe.probe.analysis.forecast.track_record import (
    Kind,
    record_of_cases_like,
    track_record,
)
from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.trainers import TRAINERS
from grpo_probe.text import amount, counted, percent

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


def forecast_in_words(
    forecast: Forecast, cell: str, method: str, reward: str, unit: str, effect: float | None
) -> list[str]:
    names_a_method = METHODS[method].takes_gradient and forecast.basis != "room"
    by = f" by {method.upper()}" if names_a_method else ""
    verb = "might" if forecast.basis == "room" else "should"
    said = [
        f"Training {cell}{by} for {forecast.episodes:,} episodes {_whose_pace(forecast)} {verb} "
        f"raise its {reward} by {_gain(forecast, unit)}, to about {forecast.end:z.3g}."
    ]
    if usual := forecast.usual:
        end = usual.start + usual.gain
        said.append(f"Under the usual evaluation, that is {_gain(usual, unit)}, to {end:z.3g}.")
    if forecast.basis == "room":
        said.append(
            "That goes only by how the draws differ, and assumes a usual signal. None was "
            "measured, and rewards of pure luck would look the same."
        )
    elif (p_gain := (forecast.usual or forecast).p_gain) is not None:
        least = amount(effect, unit) + (" there" if usual else "")
        said.append(f"The chance of gaining at least {least} is {as_percent(p_gain)}.")
    return said


def _gain(chance: Chance, unit: str) -> str:
    low, high = chance.ci80
    return f"{amount(chance.gain, unit, 'z')} (80% interval {low:z.3g} to {high:z.3g})"


def _whose_pace(forecast: Forecast) -> str:
    trainer = TRAINERS.get(forecast.trainer)
    if trainer is None:
        return "in grpo-probe train"
    if trainer.borrows_pace_of:
        return f"at {trainer.title}'s pace, which is taken to be {trainer.borrows_pace_of}'s,"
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
    if seconds < 120:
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
