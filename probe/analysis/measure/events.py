"""Evaluate an env's declared conditions on rows."""

import polars as pl

from grpo_probe.sim.diagnostics import Condition, Diagnostics


def holds(condition: Condition) -> pl.Expr:
    """For each row, whether the condition holds. It is null where the row lacks the measure."""
    value = pl.col(condition.column).cast(pl.Float64)
    bounds = (
        (value.lt, condition.below),
        (value.le, condition.at_most),
        (value.gt, condition.above),
        (value.ge, condition.at_least),
    )
    return pl.all_horizontal(compare(bound) for compare, bound in bounds if bound is not None)


def event_rates(diagnostics: Diagnostics) -> dict[str, pl.Expr]:
    """Each event's condition, under the name of its rate."""
    return {event.rate or name: holds(event) for name, event in diagnostics.events.items()}
