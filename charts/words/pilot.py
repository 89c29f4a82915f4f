"""What a pilot training says: its advice, its findings and its alarms."""

from typing import Any

from grpo_probe.charts.words.goal import score
from grpo_probe.charts.words.scale import Scale
from grpo_probe.charts.words.wording import templates, words
from grpo_probe.errors import first_few
from grpo_probe.text import amount, counted, percent, shorten

templates(
    {
        "pilot-gain-likely": "There is a signal, and the budget is likely to pay.",
        "pilot-gain-unlikely": "Stop: after this pilot, the budget is unlikely to pay.",
        "pilot-reward-turned": "Stop: {reward} turned against the goal, {goal}. Keep the best "
        "weights, or train on another reward.",
        "pilot-may-turn": "This reward is not the goal, and may turn against it later, so keep "
        "measuring {goal} as you train.",
        "pilot-budget-spent": "This training has spent the budget of {episodes:,} episodes.",
        "pilot-gain-uncertain": "The budget may or may not pay. More --steps would tell.",
        "pilot-no-signal": "No signal has shown yet. More --steps or --held-out-seeds may show "
        "one.",
        "pilot-not-measured": "No gain could be measured, so there is no forecast.",
        "pilot-only-a-control": "A control says nothing of what the real training would buy.",
        "pilot-stopped-by-alarm": "An alarm stopped the training, so there is no forecast.",
        "pilot-check-failed": "A check of the trainer failed, so there is no forecast.",
        "control-held-back": "The control therefore made fewer or smaller updates, and shows less.",
        "broken-seeds-left-out": "Seeds whose episode broke before or after are left out of its "
        "reward.",
        "best-is-untrained": "No weights did better on the curve than the untrained ones.",
        "head-scores-itself": "The head scores itself under this reward, so judge it by success "
        "and return.",
        "learning-rate-too-high": "The learning rate of {learning_rate:g} may be too high; lower "
        "--learning-rate, or leave it out.",
        "few-held-out-starts": "The gain rests on {starts} held-out starts: the env stores its "
        "starts, and a fifth of each task's were kept for that.",
        "tasks-not-reached": "Only the first {reached} of the {tasks} tasks were both trained on "
        "and evaluated; raise --steps, --groups or --held-out-seeds.",
    }
)


@words("curve-trend")
def _curve_trend(_: list[str], trend: str) -> str:
    return {
        "rising": "The curve is still rising.",
        "levelled": "The curve has levelled.",
        "fallen": "The curve has fallen from its best.",
        "unsure": "The curve is too short or too noisy to tell whether it is still rising.",
    }[trend]


@words("held-out-change")
def _held_out_change(cells: list[str], change: str, reward: dict[str, Any], unit: str) -> str:
    if change == "broke-episodes":
        return f"{cells[0]} breaks more episodes than before."
    if change == "not-measured":
        return f"{cells[0]} broke too many episodes to measure a gain."
    verb = "shows no clear change" if change == "no-clear-change" else change
    return f"{cells[0]} {verb}: {_with_interval(reward, unit)}."


@words("usual-evaluation-change")
def _usual_evaluation_change(cells: list[str], **figures: Any) -> str:
    return f"In its usual evaluation, {_held_out_change(cells, **figures)}"


@words("best-weights-change")
def _best_weights_change(
    _: list[str],
    step: int,
    change: str,
    reward: dict[str, Any],
    unit: str,
    goal: str,
    goal_unit: str,
    goal_gain: dict[str, Any] | None,
) -> str:
    best = f"The weights of step {step} did best on the curve"
    if change == "broke-episodes":
        return f"{best}, and break more episodes than before."
    text = f"{best}, and changed the sampler's reward by {_with_interval(reward, unit)}."
    if goal_gain is not None:
        text += f" Their usual {goal} went {_from_to(goal, goal_unit, goal_gain)}."
    return text


@words("training-broke-episodes")
def _training_broke_episodes(cells: list[str], before: float, after: float) -> str:
    return (
        f"Training made {cells[0]} break more episodes, so no gain can be claimed: "
        f"{percent(before)} of the held-out ones broke before, and {percent(after)} after. Find "
        "out why they break, or give them a reward."
    )


@words("not-above-control")
def _not_above_control(cells: list[str], reward: dict[str, Any], unit: str) -> str:
    return (
        f"{cells[0]} rose by {_with_interval(reward, unit)}, but not clearly more than its "
        "control, so that may come from any update at all."
    )


@words("gained-under-effect")
def _gained_under_effect(_: list[str], effect: float, unit: str) -> str:
    return f"That is less than the effect of {amount(effect, unit)} that counts."


@words("gain-over-control")
def _gain_over_control(
    _: list[str], reward: dict[str, Any], control: dict[str, Any] | None, unit: str
) -> str:
    text = f"Its gain over the control is {_with_interval(reward, unit)}"
    if control is not None:
        text += f"; the control changed by {_with_interval(control, unit)}"
    return f"{text}."


def _from_to(goal: str, unit: str, gain: dict[str, Any]) -> str:
    return f"from {score(gain['before'], goal, unit)} to {score(gain['after'], goal, unit)}"


def _went(goal: str, unit: str, gain: dict[str, Any], is_usual: bool) -> str:
    evaluation = "the usual evaluation" if is_usual else "the sampler"
    return f"{goal} went {_from_to(goal, unit, gain)} under {evaluation}"


@words("pilot-goal-fell")
def _stop_for_the_goal(_: list[str], **figures: Any) -> str:
    return f"Stop: the goal fell, as {_went(**figures)}."


@words("goal-fell")
def _goal_fell(_: list[str], goal: str, unit: str, gain: dict[str, Any]) -> str:
    return f"The last weights are worse on the goal: {goal} went {_from_to(goal, unit, gain)}."


@words("pilot-solved")
def _solved(_: list[str], **figures: Any) -> str:
    return f"The task is solved: {_went(**figures)}, so the rest of the budget is not needed."


@words("pilot-goal-unmoved")
def _goal_unmoved(_: list[str], **figures: Any) -> str:
    return (
        f"The reward is likely to rise, but the goal has not clearly done so: {_went(**figures)}. "
        "More --steps would tell."
    )


@words("pilot-only-noise")
def _only_noise(_: list[str], **figures: Any) -> str:
    return f"The gain may only undo the sampler's noise: {_went(**figures)}."


@words("pilot-fails-sooner")
def _fails_sooner(_: list[str], terminated: dict[str, Any]) -> str:
    return (
        f"Stop: the env now ends {percent(terminated['after'])} of the episodes without success, "
        f"where it ended {percent(terminated['before'])}. The reward may pay for failing early."
    )


@words("pilot-ends-sooner")
def _ends_sooner(_: list[str], ticks: dict[str, Any], terminated: dict[str, Any]) -> str:
    return (
        f"Episodes now last {ticks['after']:.3g} ticks where they took {ticks['before']:.3g}, and "
        f"the env ends {percent(terminated['after'])} of them. If ending early is the task, say so "
        "with --success or --goal. If not, the reward pays for failing."
    )


@words("pilot-tasks-fell")
def _tasks_fell(
    _: list[str], falls: dict[str, dict[str, Any]], goal: str, unit: str, untrained: list[str]
) -> str:
    worst_first = sorted(falls, key=lambda task: falls[task]["gain"])
    named = (f"{shorten(task)} ({_from_to(goal, unit, falls[task])})" for task in worst_first)
    text = f"The training lowered {goal} in {first_few(named, most=3)}."
    if len(untrained) == len(falls):
        text += " Add what must be kept to --suite."
    return text


@words("alarm-goal-fell")
def _alarm_goal_fell(
    _: list[str], step: int, before: float, after: float, best_step: int, **response: Any
) -> str:
    what = f"The goal fell from {before:.3g} at step {best_step} to {after:.3g} at step {step}"
    return _alarm(what, **response)


@words("alarm-reward-turned")
def _alarm_reward_turned(
    _: list[str], step: int, before: float, after: float, best_step: int, **response: Any
) -> str:
    what = f"The goal fell from {before:.3g} at step {best_step} to {after:.3g} at step {step}"
    return _alarm(f"{what}, and the reward did not", **response)


@words("training-out-of-time")
def _training_out_of_time(_: list[str], steps: int) -> str:
    return f"The budget ended it after {counted(steps, 'step')}; the same command goes on."


@words("steps-without-update")
def _steps_without_update(_: list[str], steps: int, has_filter: bool) -> str:
    cause = "had equal rewards or was filtered out" if has_filter else "had equal rewards"
    return f"{counted(steps, 'step')} made no update: every group {cause}."


@words("alarm-collapse")
def _collapse(_: list[str], step: int, before: float, after: float, **response: Any) -> str:
    what = f"The spread collapsed at step {step}, from {before:.3g} to {after:.3g}"
    return _alarm(what, **response)


@words("alarm-broken-episodes")
def _broken_episodes(_: list[str], step: int, before: float, after: float, **response: Any) -> str:
    what = f"Broken episodes rose from {percent(before)} to {percent(after)} by step {step}"
    return _alarm(what, **response)


def _alarm(what: str, response: str, back_to: int | None, in_control: bool = False) -> str:
    text = f"{what}, so the training stopped."
    if response == "stepped-back":
        text = (
            f"{what}, so the training went back to the weights of step {back_to}, and halved the "
            "size of its steps."
        )
    return f"In the control: {text}" if in_control else text


def _with_interval(gain: dict[str, Any], unit: str) -> str:
    scale = Scale(gain.get("is_a_share", False), unit)
    return scale.gain_with_interval(gain["gain"], gain["ci95"], 95)
