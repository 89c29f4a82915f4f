"""How often the intervals cover the truth and the verdict is right, by seeded simulation."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
import polars as pl

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.analyse import analyse
from grpo_probe.probe.table import CellInfo, Table, row_schema

PROBES, DRAWS = 200, 8
CELLS = [CellInfo("anchor", is_stochastic=False), CellInfo("cell", family="ar", anchor="anchor")]


class World(NamedTuple):
    """A policy's rewards, at an effect of 1."""

    std: float  # of its draws at a typical seed
    cost: float  # before knock-aways
    knock_away_rate: float = 0.0

    def sample(self, seeds: int, rng: np.random.Generator) -> Array:
        """(seeds, 1 + DRAWS): the anchor, then the group."""
        anchors = rng.normal(5, 2, (seeds, 1))
        stds = self.std * rng.lognormal(0, 0.5, (seeds, 1))
        draws = anchors + rng.normal(self.cost, 0.5, (seeds, 1))
        draws = draws + stds * rng.normal(size=(seeds, DRAWS))
        # A few seeds are far more prone to knock-aways than the rest.
        rates = self.knock_away_rate * rng.gamma(0.3, 1 / 0.3, (seeds, 1))
        knocks = (rng.random(draws.shape) < rates) * rng.exponential(6, draws.shape)
        return np.hstack([anchors, draws - knocks])


WORLDS = {
    "wide and cheap": World(1.0, -0.3),
    "a fifth above the bar": World(0.335, -0.3),
    "a fifth below the bar": World(0.223, -0.3),
    "cost 1.3 times the cost floor": World(1.0, -1.3),
    "knock-away tail": World(0.5, -0.1, knock_away_rate=0.08),
}


def probe(rewards: Array, spread: float, cost: float) -> tuple[bool, ...]:
    seed, draw = np.indices(rewards.shape).reshape(2, -1)
    cell = np.where(draw == 0, "anchor", "cell")
    rows = pl.DataFrame({"cell": cell, "seed": seed, "draw": draw, "reward": rewards.ravel()})
    rows = pl.concat([pl.DataFrame(schema=row_schema(None)), rows], how="diagonal")
    analysis = analyse(Table(rows, CELLS), effect=1.0)
    reads, verdict = analysis.reads.cells["cell"], analysis.reads.verdict
    intervals = [(reads.median_std_ci95, spread)]
    intervals += [(reads.cost.ci95, cost), (reads.cost.registered_ci95, cost)]
    is_right = verdict.decision == ("train" if spread >= 0.25 and cost >= -1 else "park")
    is_flagged = any(
        caution.code in ("fragile", "wide-cost") for caution in analysis.reads.advice.cautions
    )
    covered = [low <= truth <= high for (low, high), truth in intervals]
    return *covered, is_right, not is_right and not is_flagged


def table_row(name: str, seeds: int) -> str:
    world, rng = WORLDS[name], np.random.default_rng(seeds)
    everyone = world.sample(400_000, rng)
    spread = float(np.median(everyone[:, 1:].std(axis=1)))
    cost = float((everyone[:, 1:] - everyone[:, :1]).mean())
    shares = np.mean([probe(world.sample(seeds, rng), spread, cost) for _ in range(PROBES)], axis=0)
    label = f"{name} (spread {spread:.2f}, cost {cost:.2f})" if seeds == 15 else ""
    return f"| {label} | {seeds} | " + " | ".join(f"{share:.0%}" for share in shares) + " |"


def main() -> None:
    print("| Policy | Seeds | Spread covered | Cost covered | Registered | Right | Silent miss |")
    cases = [(name, seeds) for name in WORLDS for seeds in (15, 30, 60)]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        print(*pool.map(table_row, *zip(*cases, strict=True)), sep="\n")


if __name__ == "__main__":
    main()
