"""The notes that set a reward against the goal."""

from typing import Any

from grpo_probe.charts.words.scale import Scale
from grpo_probe.charts.words.wording import templates, words
from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.measure.goal import RATES
from grpo_probe.text import amount, percent, shorten

templates(
    {
        "pulls-with-goal": "Training on {reward} begins by raising the goal, {goal}. It may turn "
        "against it later, so only a pilot can show it to be safe.",
        "reward-against-goal": "In {cells}, {reward} works against the goal, {goal}: the attempts "
        "that it favours do worse on that. Choose another --reward.",
        "goal-gain-uncertain": "{cells} has a signal in {reward}, but this budget may or may not "
        "buy a gain worth having in the goal, {goal}.",
        "better-reward": "The goal itself, {goal}, has a signal in {cells}, and is the safer "
        "reward. Read the same episodes under it.",
        "goal-against-success": "Episodes that succeed have less of the goal, {goal}, yet more of "
        "a goal counts as better. If less is better, name a function that returns its negative.",
        "train-outright": "A budget of {episodes:,} episodes is small enough to train outright.",
    }
)


def score(value: float, goal: str, unit: str) -> str:
    return Scale.of(goal, unit).score(value)


def _standing(value: float, goal: str, unit: str) -> str:
    if goal in RATES:
        return f"{percent(value)} {goal.replace('_', ' ')}"
    return f"a {goal} of {amount(value, unit)}"


@words("reward-chosen")
def _reward_chosen(
    cells: list[str], reward: str, goal: str, over: str, is_effect_unused: bool
) -> str:
    which = "the goal itself" if reward == goal else f"since the goal, {goal}, shows no signal"
    text = f"This advice is on the reward {shorten(reward)}, {which}, and not on {over}."
    if is_effect_unused:
        text += f" Your --effect counts for {over} alone; give --goal {goal} to have it count here."
    return text


@words("pull-unclear")
def _pull_unclear(cells: list[str], reward: str, goal: str, goal_varies: bool, **_: Any) -> str:
    lead = f"{cells[0]} has a signal in {reward}, but"
    if goal_varies:
        return f"{lead} it is not clear that training on it raises the goal, {goal}."
    return (
        f"{lead} the goal, {goal}, never differs between draws. Only a pilot can show that this "
        "reward leads to it."
    )


@words("only-noise-undone")
def _only_noise(
    cells: list[str], goal: str, unit: str, usual: float, sampled: float, **_: Any
) -> str:
    return (
        f"The gain in {cells[0]} may mostly undo its sampler's noise: it has "
        f"{_standing(sampled, goal, unit)}, and its usual evaluation already "
        f"{score(usual, goal, unit)}."
    )


@words("usually-solved")
def _usually_solved(cells: list[str], goal: str, unit: str, usual: float, **_: Any) -> str:
    return (
        f"The usual evaluation of {first_few(cells)} already has "
        f"{_standing(usual, goal, unit)}, so it has less than one effect to gain."
    )


@words("ends-below-another-policy")
def _ends_below(cells: list[str], goal: str, unit: str, best_of_others: float, **_: Any) -> str:
    return (
        f"Training {first_few(cells)} would end below another policy, which already has "
        f"{_standing(best_of_others, goal, unit)}."
    )


@words("best-policy")
def _best_policy(cells: list[str], goal: str, unit: str, usual: float, **_: Any) -> str:
    policy = cells[0].rpartition("/")[0]
    return f"{policy} ends best with no training, at {_standing(usual, goal, unit)}."
