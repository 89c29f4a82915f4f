"""What a training came to: one coded outcome, and the sentences that say it."""

from collections.abc import Mapping, Sequence

from grpo_probe.probe.plan.settings import RLPR_REWARD
from grpo_probe.text import amount, counted, percent
from grpo_probe.training.grpo.results import Alarm, Control, Gain, Outcome, TrainingResult

_TRENDS = {
    "rising": "The curve is still rising.",
    "levelled": "The curve has levelled.",
    "fallen": "The curve has fallen from its best.",
    "unsure": "The curve is too short or too noisy to tell whether it is still rising.",
}


def outcome_of(
    gains: Mapping[str, Gain],
    alarms: Sequence[Alarm],
    control: Control | None,
    effect: float | None,
) -> Outcome:
    is_unmended = any(
        each.code == "broken-episodes" and each.response != "stepped-back" for each in alarms
    )
    if is_unmended or _breaks_more(gains):
        return "broke-episodes"
    if (reward := gains.get("reward")) is None:
        return "not-measured"
    low, high = reward.ci95
    if low <= 0:
        return "lost" if high < 0 else "no-clear-change"
    if control is not None:
        over_it = control.gain_over_it.get("reward")
        if over_it is None or over_it.ci95[0] <= 0:
            return "not-above-control"
    return "gained-under-effect" if effect is not None and high < effect else "gained"


def _breaks_more(gains: Mapping[str, Gain]) -> bool:
    return "broken" in gains and gains["broken"].ci95[0] > 0


def findings(result: TrainingResult, learning_rate: float | None) -> list[str]:
    """The first sentence is the conclusion."""
    gains, steps = result.held_out[result.cell], len(result.curve)
    said, alarms = [_conclusion(result)], [str(alarm) for alarm in result.alarms]
    if result.alarms and learning_rate is not None:
        alarms.append(
            f"The learning rate of {learning_rate:g} may be too high; lower --learning-rate, or "
            "leave it out."
        )
    if result.outcome in ("broke-episodes", "not-measured"):
        return said + alarms
    if result.outcome == "gained-under-effect":
        said.append(
            f"That is less than the effect of {amount(result.effect, result.unit)} that counts."
        )
    if result.control and (over_it := result.control.gain_over_it.get("reward")):
        own = result.control.held_out.get("reward")
        changed = f"; the control changed by {_with_interval(own, result.unit)}" if own else ""
        over = _with_interval(over_it, result.unit)
        said.append(f"Its gain over the control is {over}{changed}.")
    if result.control and result.control.alarms:
        said += [f"In the control: {alarm}" for alarm in result.control.alarms]
        said.append("The control therefore made fewer or smaller updates, and shows less.")
    said += _cautions(gains)
    if (name := result.usual_evaluation) not in (None, result.cell):
        said.append(f"In its usual evaluation, {_change(str(name), result)}")
    if result.evaluations:
        said.append(_TRENDS[result.trend])
    if (best := result.best) and 0 < best.step < steps and "reward" in best.held_out:
        change = f"changed the reward by {_with_interval(best.held_out['reward'], result.unit)}"
        change = "break more episodes than before" if _breaks_more(best.held_out) else change
        said.append(f"The weights of step {best.step} did best on the curve, and {change}.")
    elif best and best.step == 0:
        said.append("No weights did better on the curve than the untrained ones.")
    if result.reward == RLPR_REWARD:
        said.append("The head scores itself under this reward, so judge it by success and return.")
    if result.stopped_by == "budget":
        said.append(
            f"The budget ended it after {counted(steps, 'step')}; the same command goes on."
        )
    return said + alarms


def _conclusion(result: TrainingResult) -> str:
    gains = result.held_out[result.cell]
    if result.outcome == "broke-episodes":
        return (
            f"Training made {result.cell} break more episodes, so no gain can be claimed: "
            f"{percent(gains['broken'].before)} of the held-out ones broke before, and "
            f"{percent(gains['broken'].after)} after. Find out why they break, or give them "
            "a reward."
        )
    if result.outcome == "not-above-control":
        return (
            f"{result.cell} rose by {_with_interval(gains['reward'], result.unit)}, but not "
            "clearly more than its control, so that may come from any update at all."
        )
    return _change(result.cell, result)


def _change(cell: str, result: TrainingResult) -> str:
    gains = result.held_out[cell]
    if _breaks_more(gains):
        return f"{cell} breaks more episodes than before."
    if (reward := gains.get("reward")) is None:
        return f"{cell} broke too many episodes to measure a gain."
    low, high = reward.ci95
    change = "gained" if low > 0 else "lost" if high < 0 else "shows no clear change"
    return f"{cell} {change}: {_with_interval(reward, result.unit)}."


def _cautions(gains: Mapping[str, Gain]) -> list[str]:
    said = []
    if (success := gains.get("success")) and gains["reward"].ci95[0] > 0 > success.ci95[1]:
        said.append(
            f"Its reward rose while success fell, from {percent(success.before)} to "
            f"{percent(success.after)}: the reward may be paying for something else."
        )
    if (broken := gains["broken"]).before or broken.after:
        said.append("Seeds whose episode broke before or after are left out of its reward.")
    return said


def _with_interval(gain: Gain, unit: str) -> str:
    return f"{amount(gain.gain, unit, '+')} [{gain.ci95[0]:+.3g}, {gain.ci95[1]:+.3g}]"
