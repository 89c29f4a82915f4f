"""The clues in words. Each ends by saying what its command is for."""

from typing import assert_never

from grpo_probe.probe.analysis.advice.evidence import Evidence
from grpo_probe.probe.analysis.results import Clue, ClueCode
from grpo_probe.text import percent, shorten

_TO_CARRY_OVER = {
    "train": "A pilot shows whether training carries over to it.",
    "run": "Less noise shows how much of it the success needs.",
    "verify": "Check that it is decoded as your own evaluation decodes it.",
}


def clue_in_words(code: ClueCode, cells: list[str], clue: Clue, evidence: Evidence) -> str:
    match code:
        case "same-weights":
            first, second = (name.rpartition("/")[0] for name in cells)
            return (
                f"{second} took identical actions to {first} in all {clue.of} pairs of episodes, "
                "so its weights were probably not loaded. Mend its loader, and probe it again."
            )
        case "actions-at-limits":
            return (
                f"{percent(clue.share or 0)} of the action values lie on a limit of the "
                "env's range or beyond it. Check the actions' normalisation and units, and then "
                "the set-up."
            )
        case "goal-lost":
            return (
                f"In {cells[0]}, {clue.of} episodes reach the goal, but {clue.count} end on "
                "it, and success counts any tick. If it must last, pay for success at the end."
            )
        case "only-sampler-succeeds":
            cell = evidence.cells[cells[0]]
            return (
                f"{cells[0]} succeeds in {percent(cell.success_rate or 0)} of its episodes, but "
                f"the usual evaluation, {cells[1]}, in {percent(cell.anchor_success_rate or 0)}: "
                f"it is the noise that succeeds. {_TO_CARRY_OVER[clue.follow_up.verb]}"
            )
        case "another-measure":
            signal = ", though it has shown no signal yet"
            if clue.z is not None:
                signal = ", and it can be learned"
            condition = "Read" if clue.measure == "return" else "If more of it is better, read"
            return (
                f"This reward hardly varies between draws, but the {shorten(clue.measure)} does in "
                f"{cells[0]}{signal}. {condition} the same episodes under it."
            )
    assert_never(code)
