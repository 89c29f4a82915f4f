"""The reasons of the registered verdict."""

from typing import Any

from grpo_probe.charts.words.wording import templates, words
from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.registered import MIXED_BAR
from grpo_probe.settings import flag_spelling
from grpo_probe.text import amount, percent

_Miss = dict[str, Any] | None  # the widest cell and its bar; None under a reward of two values

templates(
    {
        "no-group": "No finished cell has a group to read.",
        "needs-effect": "The reads need a scale before they can be judged. Give `grpo-probe read` "
        "an --effect: the smallest gain worth training for, in the reward's unit. No episode has "
        "to run again.",
        "near-binary": "The spread of {cells} misses the bar, yet at least "
        f"{MIXED_BAR:.0%} of the groups mix success and failure. The reward is nearly two-valued, "
        "so read it again with --reward success.",
        "partial": "No finished cell qualifies, but one of the rest may.",
        "noise-floor": "The spread of {cells} does not stand clear of the noise floor: episodes "
        "with identical policy noise differ nearly as much.",
    }
)


@words("exploratory")
def _exploratory(cells: list[str], departures: dict[str, list[Any]]) -> str:
    changes = (
        f"{flag_spelling(key)} is {now}, where the frozen plan has {'none' if was is None else was}"
        for key, (now, was) in departures.items()
    )
    return f"This reading is exploratory: {'; '.join(changes)}."


@words("qualifies")
def _qualifies(cells: list[str], too_costly: list[str]) -> str:
    text = f"Train {cells[0]}"
    if len(cells) > 1:
        text += f" first, then {', then '.join(cells[1:])}"
    if too_costly:
        text += f"; sampling as in {first_few(too_costly)} costs too much reward"
    return f"{text}."


@words("clears")
def _clears(
    cells: list[str],
    unit: str,
    spread: float,
    bar: float | None,
    mixed_fraction: float | None,
    noise_floor: float | None,
    cost: float | None,
    passed_cost_floor: float | None,
    is_ode: bool,
) -> str:
    text = f"In {cells[0]}, "
    if bar is None:
        text += f"{percent(mixed_fraction or 0)} of groups hold both a high and a low reward"
        text += f" (the bar is {MIXED_BAR:.0%})"
    else:
        text += f"draws from one start spread by {amount(spread, unit)}"
        text += f" (the bar is {amount(bar, unit)})"
    if noise_floor is not None:
        text += f" over a noise floor of {amount(noise_floor, unit)}"
    if cost is not None:
        side = "below" if cost < 0 else "above"
        text += f", and rewards average {amount(abs(cost), unit)} {side} the anchor"
    if passed_cost_floor is not None:
        text += f", which is clearly more than {_allowed_loss(passed_cost_floor, unit)}"
        text += ", though a noisy flow sampler often ends higher after training"
    if is_ode:
        text += "; an ODE has no log-prob, so GRPO needs an SDE on that head"
    return f"{text}."


def _allowed_loss(cost_floor: float, unit: str) -> str:
    return f"the {amount(abs(cost_floor), unit)} that the cost floor allows"


@words("draws-alike")
def _draws_alike(
    cells: list[str],
    success_rate: float | None,
    identical_actions: bool,
    has_plain_policy: bool,
    has_gaussian_head: bool,
) -> str:
    said = []
    if success_rate == 0:
        said.append("No sampled episode succeeds.")
    elif success_rate == 1:
        said.append("Every episode succeeds, so the policy is at the ceiling.")
    lead = f"In {first_few(cells)}, all draws from a start earn the same"
    if identical_actions:
        lead = f"In {first_few(cells)}, the policy is deterministic: the draws from each start took"
        lead += " identical actions"
    said.append(f"{lead}, so every advantage would be 0.")
    if identical_actions and has_plain_policy:
        said.append(
            "If it is meant to sample, it must take its noise from the rngs that act is given."
        )
    elif identical_actions and has_gaussian_head:
        said.append(
            "Check that mean_and_std gives a std above 0, and that to_actions uses the sample."
        )
    return " ".join(said)


@words("broken-by-sampling")
def _broken_by_sampling(cells: list[str], anchor: str, anchor_rate: float, rate: float) -> str:
    return (
        f"The anchor {anchor} succeeds in {percent(anchor_rate)} of its episodes, but sampled ones "
        f"in {percent(rate)} at best: sampling breaks the policy. Try a gentler sampler."
    )


@words("too-costly")
def _too_costly(cells: list[str], unit: str, cost_floor: float, may_be_a_flow: bool) -> str:
    text = (
        f"There is spread only at too high a cost: sampling as in {first_few(cells)} clearly loses "
        f"more reward against the anchor than {_allowed_loss(cost_floor, unit)}."
    )
    if may_be_a_flow:
        text += " If that is a flow head, give --family flow: its cost alone would not rule it out."
    return text


def _missed(miss: _Miss) -> str:
    if miss is None:
        return f"no cell has both a high and a low reward in {MIXED_BAR:.0%} of its groups"
    spread, bar = (amount(miss[key], miss["unit"]) for key in ("spread", "bar"))
    return f"the widest spread, {spread} in {miss['cell']}, is under the bar of {bar}"


@words("rarely-succeeds")
def _rarely_succeeds(cells: list[str], rate: float, miss: _Miss) -> str:
    return f"The policy rarely succeeds ({percent(rate)} at best): {_missed(miss)}."


@words("nearly-always-succeeds")
def _nearly_always_succeeds(cells: list[str], rate: float, miss: _Miss) -> str:
    return f"The policy is at the ceiling ({percent(rate)} success in {cells[0]}): {_missed(miss)}."


@words("few-wide-groups")
def _few_wide_groups(cells: list[str], wide: int, groups: int, miss: _Miss) -> str:
    return (
        f"Most starts give little to learn from: {_missed(miss)}. But in {cells[0]}, {wide} of "
        f"{groups} groups spread widely."
    )


@words("narrow")
def _narrow(cells: list[str], miss: _Miss) -> str:
    return f"The policy is close to deterministic: {_missed(miss)}."
