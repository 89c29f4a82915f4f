"""Notice updates that leave a policy's draws all alike, after which it can learn nothing more."""

from collections.abc import Sequence

_TIMES_SMALLER = 10
_WITHIN_UPDATES = 3
_SOLVED_ABOVE = 0.9


def collapse_warning(
    spreads: Sequence[float | None], last_success: float | None, learning_rate: float | None
) -> str | None:
    """`spreads[n]` is the spread after n updates, or None if it was not recorded.

    A collapse is a tenfold fall within a few updates that lasts to the end. Draws also become alike
    when they all succeed, and that is no fault.
    """
    if (last_success or 0) > _SOLVED_ABOVE:
        return None
    for updates in range(1, len(spreads)):
        before = max(each or 0 for each in spreads[max(0, updates - _WITHIN_UPDATES) : updates])
        after = spreads[updates:]
        if None not in after and _TIMES_SMALLER * max(each or 0 for each in after) < before:
            return (
                f"The spread collapsed at step {updates}, from {before:.3g} to {after[0]:.3g}, so "
                f"later steps had little to learn from. The learning rate of {learning_rate:g} is "
                "probably too high; lower --learning-rate."
            )
    return None
