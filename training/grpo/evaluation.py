"""The paired gain on held-out seeds, and what it means."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from grpo_probe.probe.analysis.events import event_rates
from grpo_probe.probe.analysis.strata import Strata
from grpo_probe.probe.cells import Cell
from grpo_probe.probe.frozen_plan import FrozenPlan
from grpo_probe.probe.plan import RLPR_REWARD, Plan
from grpo_probe.probe.rollout.engine import Engine, finished
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.table import diagnostics_of, row_schema
from grpo_probe.sim.start import Start
from grpo_probe.text import amount
from grpo_probe.training.grpo.results import Gain


def evaluate(engine: Engine, cell: Cell, starts: Sequence[Start]) -> pl.DataFrame:
    """Draw 0 at each held-out start, so that before and after share their starts and noise."""
    jobs = [Job(cell, start, 0) for start in starts]
    rows = [result.row for result in finished(engine, jobs)]
    schema = row_schema(engine.frozen) | {"return": pl.Float64()}
    return pl.DataFrame(rows, schema=schema).sort("task", "seed")


def gains(before: pl.DataFrame, after: pl.DataFrame, frozen: FrozenPlan) -> dict[str, Gain]:
    plan, is_sound = frozen.plan, pl.col("failure").is_null()
    signals_success = before["success"].count() or after["success"].count()
    measures = {
        "reward": pl.col("reward"),
        "success": pl.col("success").fill_null(False) if signals_success else pl.col("success"),
        "return": pl.when(is_sound).then("return"),
        **event_rates(diagnostics_of(frozen).with_knock_away(plan.knock_away)),
        "broken": ~is_sound,
        "undecoded": pl.col("decode_failures") > 0,
    }
    both = pl.concat([before, after]).filter(is_sound)
    if np.allclose(both["return"].to_numpy(), both["reward"].to_numpy()):  # it would say it twice
        del measures["return"]
    found = {}
    for name, measure in measures.items():
        sides = [rows.select(measure.cast(pl.Float64)).to_series() for rows in (before, after)]
        known = before.select("task", "seed", before=sides[0], after=sides[1])
        known = known.drop_nulls(["before", "after"])
        pairs = known.select("before", "after").to_numpy()
        if len(pairs) >= 2:
            changes, (old, new) = pairs[:, 1] - pairs[:, 0], pairs.mean(axis=0)
            is_a_share = np.isin(pairs, (0, 1)).all()
            interval = Strata.of(known).mean_interval(changes, gap=1.0 if is_a_share else None)
            found[name] = Gain(before=old, after=new, gain=changes.mean(), ci95=interval)
    return found


def findings(cell: str, found: Mapping[str, Gain], plan: Plan, unit: str) -> list[str]:
    if (reward := found.get("reward")) is None:
        return [f"Too few episodes of {cell} ran without breaking to measure a gain."]
    low, high = reward.ci95
    change = "gained" if low > 0 else "lost" if high < 0 else "shows no clear change"
    said = [f"{cell} {change}: {amount(reward.gain, unit, '+')} [{low:+.3g}, {high:+.3g}]."]
    if plan.effect is not None and low > 0 and high < plan.effect:
        said.append(f"That is less than the effect of {amount(plan.effect, unit)} that counts.")
    if (success := found.get("success")) and reward.gain > 0 > success.gain:
        sure = "" if success.ci95[1] < 0 else ", though that may be chance"
        said.append(
            f"Its reward rose while success fell, from {success.before:.0%} to "
            f"{success.after:.0%}{sure}: the reward may be paying for something else."
        )
    if (broken := found["broken"]).before or broken.after:
        said.append("Seeds whose episode broke before or after are left out of its reward.")
    if plan.reward == RLPR_REWARD:
        said.append("The head scores itself under this reward, so judge it by success and return.")
    return said
