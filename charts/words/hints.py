"""What else the probe saw. Each hint ends by saying what its command is for."""

from typing import Any

from grpo_probe.charts.words.wording import templates, words
from grpo_probe.text import percent, shorten

_TO_CARRY_OVER = {
    "train": "A pilot shows whether training carries over to it.",
    "run": "Less noise shows how much of it the success needs.",
    "verify": "Check that it is decoded as your own evaluation decodes it.",
}

templates(
    {
        "actions-at-limits": "{share:.0%} of the action values lie on a limit of the env's range "
        "or beyond it. Check the actions' normalisation and units, and then the set-up.",
        "goal-lost": "In {cells}, {reached} episodes reach the goal, but {kept} end on it, and "
        "success counts any tick. If it must last, pay for success at the end.",
    }
)


@words("same-weights")
def _same_weights(cells: list[str], pairs: int, follow_up: dict[str, Any]) -> str:
    first, second = (name.rpartition("/")[0] for name in cells)
    return (
        f"{second} took identical actions to {first} in all {pairs} pairs of episodes, so its "
        "weights were probably not loaded. Mend its loader, and probe it again."
    )


@words("only-sampler-succeeds")
def _only_sampler_succeeds(
    cells: list[str], rate: float, anchor_rate: float, follow_up: dict[str, Any]
) -> str:
    return (
        f"{cells[0]} succeeds in {percent(rate)} of its episodes, but the usual evaluation, "
        f"{cells[1]}, in {percent(anchor_rate)}: it is the noise that succeeds. "
        f"{_TO_CARRY_OVER[follow_up['verb']]}"
    )


@words("another-measure")
def _another_measure(
    cells: list[str], measure: str, z: float | None, follow_up: dict[str, Any]
) -> str:
    signal = "though it has shown no signal yet" if z is None else "and it can be learned"
    read = "Read" if measure == "return" else "If more of it is better, read"
    return (
        f"This reward hardly varies between draws, but the {shorten(measure)} does in {cells[0]}, "
        f"{signal}. {read} the same episodes under it."
    )
