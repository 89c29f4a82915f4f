"""A forecast and a recipe in words, for a probe and a pilot alike."""

from grpo_probe.probe.analysis.forecast.figures import (
    FEWEST_STUDIED_PILOT_STEPS,
    STUDIED_EPISODES,
    STUDIED_TICKS,
)
from grpo_probe.probe.analysis.forecast.model import GROUPS_A_STEP
from grpo_probe.probe.analysis.forecast.results import Extrapolation, Forecast, Recipe
from grpo_probe.probe.analysis.forecast.track_record import Record
from grpo_probe.probe.methods import METHODS
from grpo_probe.text import amount, percent

_BEYOND: dict[Extrapolation, str] = {
    "budget": "a budget outside {:,} to {:,} episodes".format(*STUDIED_EPISODES),
    "large-policy": "a large policy, or one with cameras",
    "long-episodes": f"episodes of over {STUDIED_TICKS} ticks",
    "suite": "several tasks at once",
    "sampler": "a sampler with no log-prob or gradient",
    "pilot": (
        f"a pilot of under {FEWEST_STUDIED_PILOT_STEPS} steps, or not of {GROUPS_A_STEP} groups"
    ),
}


def as_percent(p_gain: float) -> str:
    """No forecast is certain."""
    return "under 5%" if p_gain < 0.05 else "over 95%" if p_gain > 0.95 else percent(p_gain)


def forecast_in_words(
    forecast: Forecast, cell: str, method: str, reward: str, unit: str, effect: float | None
) -> list[str]:
    names_a_method = METHODS[method].takes_gradient and forecast.basis != "room"
    by = f" by {method.upper()}" if names_a_method else ""
    low, high = forecast.ci80
    verb = "might" if forecast.basis == "room" else "should"
    said = [
        f"Training {cell}{by} for {forecast.episodes:,} episodes {verb} change its {reward} by "
        f"{amount(forecast.gain, unit, '+')} (80% interval {low:+z.3g} to {high:+z.3g}), to "
        f"about {forecast.end:z.3g}."
    ]
    if forecast.basis == "room":
        said.append(
            "That goes by the room left alone, and assumes a usual signal. None was measured, and "
            "rewards of pure luck would look the same."
        )
    elif forecast.p_gain is not None:
        chance = as_percent(forecast.p_gain)
        said.append(f"The chance of gaining at least {amount(effect, unit)} is {chance}.")
    if forecast.extrapolations:
        beyond = ", and to ".join(_BEYOND[code] for code in forecast.extrapolations)
        said.append(f"This is an extrapolation from our study to {beyond}.")
    return said


def enough_in_words(forecast: Forecast) -> list[str]:
    if forecast.enough_episodes is None:
        return []
    beyond = ", which is an extrapolation" if forecast.enough_episodes > STUDIED_EPISODES[1] else ""
    return [f"Little more is gained beyond about {forecast.enough_episodes:,} episodes{beyond}."]


def recipe_in_words(recipe: Recipe) -> list[str]:
    said = [f"Give each step {recipe.groups} groups of {recipe.draws} draws."]
    if recipe.noise_level is None:
        return said
    levels = recipe.noise_levels_probed
    why = f"of the {len(levels)} that were probed" if len(levels) > 1 else "that was probed"
    which = "best" if len(levels) > 1 else "only one"
    return [*said, f"Sample at a noise level of {recipe.noise_level:g}, the {which} {why}."]


def how_often_it_came_true(record: Record, decision: str) -> str:
    test, others, same = record.test, record.others, record.by_decision.get(decision)
    said = (
        f"In our study, such intervals held in {test.held} of {test.cases} cases on small heads, "
        f"and in {others.held} of {others.cases} on published agents and a small VLA, where "
        f"{others.too_low} gained more."
    )
    if same:
        said += f" Of the {same.cases} with the advice {decision}, {same.gained} gained an effect."
    return said
