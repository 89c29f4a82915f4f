"""The terms on which rows are judged, and where they depart from the frozen plan."""

from typing import NamedTuple

import polars as pl

from grpo_probe.probe.analysis.results import Thresholds
from grpo_probe.probe.analysis.verdict import unit_of
from grpo_probe.probe.table import Table
from grpo_probe.sim.config import PICK_PLACE_ID

_SHARES_OF_EFFECT = {"bar": 1 / 4, "live_threshold": 1 / 20, "cost_floor": -1}
KNOCKED_AWAY_CM = -1.0
TIPPED = pl.col("final_upright") < 0.9


class Terms(NamedTuple):
    thresholds: Thresholds
    knocked_away: pl.Expr
    departures: list[str]


def terms_of(
    table: Table, effect: float | None, knock_away: float | None, gap: float | None
) -> Terms:
    """`gap` is the distance between the values of a two-valued reward."""
    departures: list[str] = []
    chosen: dict[str, float | None] = {}
    if table.frozen is not None:
        plan = table.frozen.plan
        asked = {"reward": table.reward, "effect": effect, "knock_away": knock_away}
        departures = [
            f"{key.replace('_', '-')} is {value}, where the frozen plan has "
            + str("none" if getattr(plan, key) is None else getattr(plan, key))
            for key, value in asked.items()
            if value not in (None, getattr(plan, key))
        ]
        # The plan's thresholds are in the unit of the plan's reward.
        if table.reward == plan.reward or unit_of(table.reward) == unit_of(plan.reward) != "":
            if effect in (None, plan.effect):
                effect = plan.effect
                chosen = plan.model_dump(include=set(_SHARES_OF_EFFECT), exclude_none=True)
            knock_away = plan.knock_away if knock_away is None else knock_away
        elif effect is None and plan.env == PICK_PLACE_ID and unit_of(table.reward):
            effect = 1.0
    if effect is None and gap is not None:
        effect = gap / 10
    scaled = {name: effect and effect * share for name, share in _SHARES_OF_EFFECT.items()}
    thresholds = Thresholds(effect=effect, two_valued=gap is not None, **(scaled | chosen))
    if knock_away is None:
        return Terms(thresholds, pl.col("progress_final_cm") <= KNOCKED_AWAY_CM, departures)
    return Terms(thresholds, pl.col("reward") <= knock_away, departures)
