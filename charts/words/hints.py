"""What else the probe saw. Each hint ends by saying what its command is for."""

from typing import Any

from grpo_probe.charts.words.wording import templates, words
from grpo_probe.errors import first_few
from grpo_probe.text import counted, percent, shorten

_TO_CARRY_OVER = {
    "train": "A pilot shows whether training carries over to it.",
    "run": "Less noise shows how much of it the success needs.",
    "verify": "Check that it is decoded as your own evaluation decodes it.",
}

templates(
    {
        "actions-at-limits": "{share:.0%} of the action values lie on a limit of the env's range "
        "or beyond it. Check the actions' normalisation and units, and then the set-up.",
        "same-actions": "The usual evaluation, {cells}, took the same actions from {starts} "
        "different starts, so the policy ignores what it sees. Check what reaches its inputs.",
        "goal-lost": "In {cells}, {reached} episodes reach the goal, but {kept} end on it, and "
        "only those count as solved. Read the same episodes with success at the end as the reward.",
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


@words("terminated-early")
def _terminated_early(
    cells: list[str], count: int, episodes: int, ticks: list[int], **_: Any
) -> str:
    which = f"all {episodes}" if count == episodes else f"{count} of {episodes}"
    when = f"tick {ticks[0]}" if ticks[0] == ticks[1] else f"ticks {ticks[0]} to {ticks[1]}"
    return (
        f"The env terminated {which} episodes at {when}, without success. Watch a group of "
        f"{cells[0]} to see what ends them."
    )


@words("time-limit")
def _time_limit(
    cells: list[str],
    timed_out: int,
    failures: int,
    limit: int,
    late: int,
    successes: int,
    last_ticks: int,
    **_: Any,
) -> str:
    which = "Every failure" if timed_out == failures else f"{timed_out} of {failures} failures"
    return (
        f"{which} ran into the limit of {counted(limit, 'tick')}, and {late} of "
        f"{successes} successes came in the last {last_ticks}. Longer episodes may succeed more."
    )


@words("narrow-actions")
def _narrow_actions(cells: list[str], values: list[dict[str, Any]], **_: Any) -> str:
    named = (
        "action value {} (index {}) stays in [{:z.3g}, {:z.3g}], of a range of [{:g}, {:g}]".format(
            each["index"] + 1, each["index"], *each["used"], *each["allowed"]
        )
        for each in values
    )
    return f"In {cells[0]}, {first_few(named, most=2)}. Check the units and signs of the actions."
