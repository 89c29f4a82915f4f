"""The outcome of looking for one fault in a log."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

Status: TypeAlias = Literal["found", "clear", "cannot tell"]
Outcome: TypeAlias = tuple[Status, str, list[int]]  # with a sentence, and the first and last step
FEWEST_STEPS = 5


def log_these(*choices: Sequence[str]) -> Outcome:
    wanted = " and ".join(each[0] + f" (or {each[-1]})" * (len(each) > 1) for each in choices)
    return "cannot tell", f"Log {wanted}, over at least {FEWEST_STEPS} steps.", []
