"""A pilot's answer, in rows."""

from grpo_probe.charts import learning
from grpo_probe.charts.words import forecast as in_words
from grpo_probe.charts.words.scale import Scale
from grpo_probe.charts.words.screen import (
    ALWAYS,
    DETAIL,
    URGENT,
    USEFUL,
    Grid,
    Label,
    Line,
    Screen,
    ranked,
)
from grpo_probe.errors import first_few
from grpo_probe.probe.plan.commands import command_for
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.trainers import TRAINERS
from grpo_probe.text import shorten
from grpo_probe.training.grpo.results import Gain, TrainingResult, holds_most_of_the_gain

# The rows say these in fewer words. The report has their sentences.
_SAID_BY_THE_ROWS = ("held-out-change", "usual-evaluation-change", "curve-trend", "goal-fell")
_MOST_CHANGES = 4
_ANOTHER_REWARD = "Choose another --reward, and train again in a new folder."
_STEPS_AFTER_A_FAULT = {
    "pilot-check-failed": "Mend the fault that is named above, and train again in a new folder.",
    "pilot-goal-fell": "Choose another --reward or a lower --target-kl, and train in a new folder.",
    "pilot-reward-turned": _ANOTHER_REWARD,
    "pilot-fails-sooner": _ANOTHER_REWARD,
    "pilot-tasks-fell": "Train again in a new folder, with every task to keep in --suite.",
}


def pilot_screen(result: TrainingResult, plan: Plan) -> Screen:
    assert result.advice is not None
    first, *others = result.advice.coded_reasons
    notes = [note for note in (*others, *result.findings) if note.code not in _SAID_BY_THE_ROWS]
    risks = [n for n in notes if n.level in ("warning", "caution") or n.code == "pilot-may-turn"]
    training = in_words.training_in_words(result.cell, result.method, shorten(result.reward))
    rows: dict[Label, list[Line]] = {
        "Goal": [Line(in_words.goal_in_words(str(result.goal), bool(result.usual_evaluation)))],
        "Now": _measured(result),
        "After": _after_the_budget(result),
        "Train": [Line(f"{training}, with shuffled advantages" if result.is_control else training)],
        "Why": ranked([note for note in notes if note not in risks], URGENT, USEFUL),
        "Risk": [*_failed_checks(result), *ranked(risks, URGENT, URGENT), *_side_effects(result)],
        "Cost": _cost(result),
        "Load": _weights(result),
    }
    caption = f"Of {len(result.tasks)} tasks, these clearly changed in {result.goal}."
    tasks = Grid(learning.task_table(result, in_full=False), caption)
    return Screen(result.advice.decision, first.text, rows, _next_step(result, plan), [tasks])


def _measured(result: TrainingResult) -> list[Line]:
    """The gain in the goal, and in the reward if that is another, beside the probe's forecast."""
    goal, scale = result.goal_gain, Scale.of(str(result.goal), result.goal_unit)
    if goal is None or result.outcome in ("broke-episodes", "not-measured"):
        return [Line(f"No gain can be claimed after {result.episodes:,} episodes.")]
    before, after = scale.score(goal.before), scale.score(goal.after)
    lines = [
        Line(f"{after} after {result.episodes:,} episodes, and {before} before"),
        Line(f"Measured: {scale.gain_with_interval(goal.gain, goal.ci95, 95)}"),
    ]
    scale, reward = Scale.of(result.reward, result.unit), result.reward_gain
    lead, rank = "Forecast", ALWAYS
    if reward and not result.is_on_the_goal:
        gain = scale.gain_with_interval(reward.gain, reward.ci95, 95)
        lines.append(Line(f"The reward: {gain}"))
        lead, rank = "Its forecast", DETAIL
    if result.expected:
        chance = result.expected.usual if result.usual_evaluation else result.expected
        if chance:
            gain = scale.gain_with_interval(chance.gain, chance.ci80, 80)
            lines.append(Line(f"{lead}: {gain}, by the probe", rank))
    return lines


def _after_the_budget(result: TrainingResult) -> list[Line]:
    outlook, goal = learning.outlook(result), result.goal_gain
    if outlook is None or _first_code(result) in ("pilot-solved", "pilot-budget-spent"):
        return []
    return in_words.after_the_budget(outlook, goal.after if goal else None)


def _first_code(result: TrainingResult) -> str:
    assert result.advice is not None
    return result.advice.coded_reasons[0].code


def _failed_checks(result: TrainingResult) -> list[Line]:
    failed = [check for check in result.checks if check.status == "failed"]
    return [Line(f"The check {check.name} failed. {check.detail}") for check in failed]


def _side_effects(result: TrainingResult) -> list[Line]:
    lines = []
    if result.tasks and not result.fallen_tasks:
        lines.append(Line(f"None of the {len(result.tasks)} tasks clearly fell.", URGENT))
    changes = [_change(name, gain) for name, gain in learning.other_changes(result).items()]
    if not changes:
        return [*lines, Line("No other measure clearly changed.", URGENT)]
    instead = f"Other measures clearly changed too; the report has all {len(changes)}."
    text = f"These changed too: {first_few(changes, _MOST_CHANGES)}."
    return [*lines, Line(text, USEFUL, instead=instead)]


def _change(name: str, gain: Gain) -> str:
    between = Scale(gain.is_a_share).scores((gain.before, gain.after))
    return f"{shorten(name, 30).replace('_', ' ')} ({between})"


def _cost(result: TrainingResult) -> list[Line]:
    forecast = result.forecast.get(result.cell, {}).get(result.method)
    if forecast is None or result.advice is None or result.advice.decision == "park":
        return []
    lines = [in_words.cost_of_the_budget(forecast, result.episode_seconds)]
    if result.advice.decision == "train" and holds_most_of_the_gain(result, forecast):
        lines.append(Line("These weights should already hold nine tenths of its gain."))
    elif result.advice.decision == "train" and (forecast.enough_episodes or 0) > result.episodes:
        lines += in_words.cost_of_enough(forecast, result.episode_seconds)
    return lines


def _weights(result: TrainingResult) -> list[Line]:
    if result.has_goal_fallen and "best" not in result.exports:
        return [Line("The last weights are worse on the goal, so keep those that you began with.")]
    ways = learning.ways_to_load(result)
    return [
        Line(heading, DETAIL if number else ALWAYS, code=lines)
        for number, (heading, lines) in enumerate(ways)
    ]


def _next_step(result: TrainingResult, plan: Plan) -> Line:
    assert result.advice is not None
    step = result.advice.next_step
    if step is not None:
        settings = step.settings | result.machine_settings
        return Line(command=command_for(plan, step.verb, str(result.folder), settings))
    outlook = learning.outlook(result)
    if result.advice.decision == "train" and outlook and outlook.forecast.trainer in TRAINERS:
        return Line("Start the training in your own trainer, and give its log to grpo-probe audit.")
    if _first_code(result) in _STEPS_AFTER_A_FAULT:
        return Line(_STEPS_AFTER_A_FAULT[_first_code(result)])
    command, lead = learning.way_to_probe(result, plan)
    return Line(lead if "policy" in plan.live_settings else "", command=command)
