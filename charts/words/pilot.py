"""What a pilot training says: its advice, its findings and its alarms."""

from typing import Any

from grpo_probe.charts.words.wording import templates, words
from grpo_probe.text import amount, counted, percent

templates(
    {
        "pilot-gain-likely": "Go on: there is a signal, and the budget is likely to pay.",
        "pilot-gain-unlikely": "Stop: after this pilot, the budget is unlikely to pay.",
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
    _: list[str], step: int, change: str, reward: dict[str, Any], unit: str
) -> str:
    best = f"The weights of step {step} did best on the curve"
    if change == "broke-episodes":
        return f"{best}, and break more episodes than before."
    return f"{best}, and changed the reward by {_with_interval(reward, unit)}."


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


@words("training-lowered-success")
def _training_lowered_success(_: list[str], before: float, after: float) -> str:
    return (
        f"Its reward rose while success fell, from {percent(before)} to {percent(after)}: the "
        "reward may be paying for something else."
    )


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
    low, high = gain["ci95"]
    return f"{amount(gain['gain'], unit, '+')} [{low:+.3g}, {high:+.3g}]"
