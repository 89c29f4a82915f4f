"""What a user should know before acting on the verdict. None of it changes the verdict.

A caution is about a cell that might be trained. A warning is about how the rows were read.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from grpo_probe.arrays import Array
from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.advice.merged_cautions import Raised
from grpo_probe.probe.analysis.measure import statistics
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.measure.strata import Strata
from grpo_probe.probe.analysis.measure.variance import penalises_success
from grpo_probe.probe.analysis.registered import (
    CEILING_ABOVE,
    MIXED_BAR,
    Candidate,
    decide,
    qualifies,
)
from grpo_probe.probe.analysis.results import (
    CellReads,
    Cost,
    Reason,
    Stability,
    Thresholds,
    Verdict,
)
from grpo_probe.probe.table import Table
from grpo_probe.sim.diagnostics import Diagnostics
from grpo_probe.text import amount, percent, shorten

LARGEST_REWARD = 1e100  # its square must stay finite
IS_USABLE = pl.col("reward").is_between(-LARGEST_REWARD, LARGEST_REWARD)
_ASSUMED_DRAWS = 8
_SETTLED_AT = 0.8
_RESAMPLES, _FEWEST_RESAMPLES = 1_000, 50
_VALUES_IN_ALL = 5_000_000


class VerdictInputs(NamedTuple):
    """All that went into a decision."""

    candidates: Sequence[Candidate]
    groups: Mapping[str, Groups]
    thresholds: Thresholds
    is_partial: bool


def cautions(
    verdict: Verdict,
    cells: Mapping[str, CellReads],
    evidence: VerdictInputs,
    diagnostics: Diagnostics,
    unit: str,
    advised: Sequence[str] = (),
) -> list[Raised]:
    """The cautions for the `advised` cells, or else the verdict's, or else for all cells."""
    names = advised or verdict.order or [cell.name for cell in evidence.candidates]
    found: list[tuple[str, ...]] = []
    if verdict.stability is not None and verdict.stability.agreement < _SETTLED_AT:
        text = _fragile(verdict.stability)
        found += [("fragile", name, text) for name in verdict.order[:1] or names]
    if verdict.decision != "invalid":
        for name, cost in _turned_by_wider_cost(evidence, cells).items():
            text = (
                f"The registered rule finds {name} too costly by a percentile bootstrap, which is "
                f"too narrow on few seeds. The 95% interval reaches {amount(cost.ci95[1], unit)}, "
                "and would change the verdict; add seeds."
            )
            found.append(("wide-cost", name if name in names else names[0], text))
    for name in names:
        about = [
            *_declared_by_env(cells[name], diagnostics),
            *_about_cell(cells[name], evidence.groups[name], unit, evidence.thresholds.two_valued),
        ]
        found += [(code, name, *sentences) for code, *sentences in about]
    return [Raised(code, cell, sentences) for code, cell, *sentences in found]


def not_explained_by(clues: Sequence[Reason], raised: list[Raised]) -> list[Raised]:
    """A success that does not last, or that only noise brings about, does not solve a task."""
    codes = {each.code for each in clues}
    void = {"at-ceiling"} if "only-sampler-succeeds" in codes else set()
    void |= {"at-ceiling", "anchor-at-ceiling"} if "goal-lost" in codes else set()
    return [each for each in raised if each.code not in void]


def _declared_by_env(cell: CellReads, diagnostics: Diagnostics) -> Iterator[tuple[str, ...]]:
    shares, counts = dict(cell.variance or {}), dict(cell.guards)
    for name, event in diagnostics.events.items():
        if event.caution and (share := shares.get(name) or 0) > 0.5:
            text = (
                f"{percent(share)} of the variance within groups goes when the {counts[name]} "
                f"{name.replace('_', '-')} are left out."
            )
            yield event.caution.code, text, event.caution.text
    if diagnostics.unearned and (cell.unearned_share or 0) > 0.5:
        caution = diagnostics.unearned.caution
        unearned = percent(cell.unearned_share or 0)
        lead = f"{unearned} of the positive advantage goes to unearned reward."
        yield caution.code, lead, caution.text


def _about_cell(
    cell: CellReads, groups: Groups, unit: str, two_valued: bool
) -> Iterator[tuple[str, ...]]:
    rate, mixed = cell.success_rate, cell.mixed_fraction
    if rate is not None and mixed is not None and mixed < MIXED_BAR and rate < 0.5:
        lead = f"{percent(rate)} of episodes succeed, and {percent(mixed)} of groups are mixed"
        is_shaped = not two_valued and bool(cell.max_std)
        meaning = "any spread is in the shaping" if is_shaped else "there is little to learn from"
        yield "no-success", f"{lead}, so {meaning}."
    if rate is not None and rate > CEILING_ABOVE and cell.solved_at_reset < cell.groups:
        yield (
            "at-ceiling",
            f"{percent(rate)} of episodes succeed, so there is little success to gain.",
        )
    if (anchor_rate := cell.anchor_success_rate or 0) > CEILING_ABOVE:
        lead = f"The anchor {cell.anchor} succeeds in {percent(anchor_rate)} of its episodes"
        yield (
            "anchor-at-ceiling",
            f"{lead}, so training can add little to the evaluation's success.",
        )
    if groups.draws < _ASSUMED_DRAWS:
        why = f"The thresholds assume {_ASSUMED_DRAWS}, and smaller groups show less spread."
        yield "few-draws", f"Groups have {groups.draws} draws.", why
    if cell.cost is None:
        yield (
            "no-anchor",
            "The cost of sampling is unknown: it needs an anchor at two seeds or more.",
        )
    if same := first_few(_starts_that_coincide(groups), most=3):
        yield "duplicate-starts", f"Some seeds gave one start, and count as one group: {same}."
    if cell.broken or cell.undecoded:
        yield "failures", _failures(cell, groups, unit)


def _starts_that_coincide(groups: Groups) -> list[str]:
    if (groups.rows["start"] == groups.rows["group"]).all():
        return []
    starts = groups.rows.group_by("group", maintain_order=True).agg(pl.col("start").unique().sort())
    return [f"({first_few(map(shorten, each))})" for each in starts["start"] if len(each) > 1]


def _failures(cell: CellReads, groups: Groups, unit: str) -> str:
    def spread(some: Groups) -> str:
        return amount(float(np.median(some.stds)), unit) if some else "unknown"

    without = groups.where(pl.col("decode_failures").fill_null(0) == 0)
    every_row = groups.every_row.with_columns(reward=pl.coalesce("reward", "last_reward"))
    has_scores = every_row.filter(pl.col("failure").is_not_null())["reward"].null_count() == 0
    counted = spread(Groups.of(every_row)) if has_scores else "unknown, as they have no reward,"
    how = " (scored where they broke)" if cell.broken and has_scores else ""
    return (
        f"{cell.broken} episodes broke, and {cell.undecoded} held token sequences that did not "
        f"decode. The spread is {counted} with them{how} and {spread(without)} without."
    )


def _fragile(stability: Stability) -> str:
    return (
        f"Only {int(100 * stability.agreement)}% of seed resamples give the same decision and "
        "first cell. More seeds may settle it, unless it is a tie."
    )


def stability(evidence: VerdictInputs) -> Stability:
    """Resample the seeds, the same way for every cell and task, and decide again each time."""
    groups = [evidence.groups[cell.name] for cell in evidence.candidates]
    is_a_suite = all(Strata.of(each.starts).is_a_suite for each in groups)
    units = [each.starts["seed"] if is_a_suite else each.keys for each in groups]
    outcomes = _resampled_outcomes(evidence, units)
    return Stability(agreement=outcomes[_outcome(evidence.candidates, evidence)] / outcomes.total())


def _turned_by_wider_cost(
    evidence: VerdictInputs, reads: Mapping[str, CellReads]
) -> dict[str, Cost]:
    """The cells whose full cost interval, in place of the registered one, changes the verdict."""
    cells, thresholds, turned = list(evidence.candidates), evidence.thresholds, {}
    for index, cell in enumerate(evidence.candidates):
        if cell.cost_high is not None and (cost := reads[cell.name].cost):
            cells[index] = cell._replace(cost_high=cost.ci95[1])
            if qualifies(cells[index], thresholds) != qualifies(cell, thresholds):
                turned[cell.name] = cost
    before = decide(evidence.candidates, thresholds, evidence.is_partial)
    return turned if decide(cells, thresholds, evidence.is_partial) != before else {}


def _outcome(cells: Sequence[Candidate], evidence: VerdictInputs) -> tuple[str, ...]:
    decision, order = decide(cells, evidence.thresholds, evidence.is_partial)
    return decision, *order[:1]


def _resampled_outcomes(
    evidence: VerdictInputs, units: list[pl.Series]
) -> Counter[tuple[str, ...]]:
    """Count the outcomes of probes drawn anew. A cell's `units` name what each group goes with."""
    keys = pl.concat(units).unique().sort()
    groups = [evidence.groups[cell.name] for cell in evidence.candidates]
    work_per_resample = sum(len(each) + 200 for each in groups)
    count = int(np.clip(_VALUES_IN_ALL // work_per_resample, _FEWEST_RESAMPLES, _RESAMPLES))
    columns = [keys.search_sorted(each).to_numpy() for each in units]
    rng, block = np.random.default_rng(0), max(1, 1_000_000 // max(len(keys), *map(len, units)))
    outcomes: Counter[tuple[str, ...]] = Counter()
    for done in range(0, count, block):
        shares = np.full(len(keys), 1 / len(keys))
        weights = rng.multinomial(len(keys), shares, size=min(block, count - done))
        by_cell = map(_resampled, evidence.candidates, groups, (weights[:, c] for c in columns))
        for cells in zip(*by_cell, strict=True):
            outcomes[_outcome([cell for cell in cells if cell], evidence)] += 1
    return outcomes


def _resampled(cell: Candidate, groups: Groups, weights: Array) -> list[Candidate | None]:
    """The cell in each resample. `weights`, (resamples, groups), counts each group's copies."""
    sizes = weights.sum(axis=1)
    shares = weights / np.maximum(sizes, 1)[:, None]
    spreads = statistics.weighted_medians(groups.stds, weights)
    mixed = [None] * len(sizes) if groups.mixed is None else weights @ groups.mixed / sizes.clip(1)
    highs: list[float | None] | Array = [None] * len(sizes)
    if cell.cost_high is not None:
        highs = statistics.normal_upper_ends(
            groups.costs, weights[:, ~np.isnan(groups.anchor_rewards)]
        )
    columns = zip(
        sizes, spreads, shares @ groups.stds, mixed, shares @ groups.means, highs, strict=True
    )
    return [
        cell._replace(
            spread=spread, varies=std > 0, mixed_fraction=mix, mean_reward=mean, cost_high=high
        )
        if size
        else None
        for size, spread, std, mix, mean, high in columns
    ]


def warnings_about_groups(groups: Groups) -> Iterator[str]:
    if groups.left_out:
        yield (
            f"{groups.left_out} of {len(groups) + groups.left_out} groups had under two finite "
            "rewards, and were left out."
        )
    if 2 * groups.rows["saturated"].sum() > groups.rows.height:
        yield (
            "in most episodes every action lay on a limit of the env's range, which hides the "
            "noise. Check the actions' scale, and that to_actions uses the sample."
        )
    if groups.anchors is not None and len(groups.costs) < len(groups):
        yield (
            f"only {len(groups.costs)} of {len(groups)} groups have an anchor, and the cost rests "
            "on those."
        )
    if penalises_success(groups):
        yield (
            "successes earn less than failures from the same start, so training would teach "
            "failure. That happens when success ends an episode that was still earning; "
            "choose another --reward."
        )


def warning_about_solved_starts(rows: pl.DataFrame) -> str | None:
    solved = rows.filter("solved_at_reset")["start"].unique().sort()
    if solved.is_empty():
        return None
    return (
        f"{len(solved)} of {rows['start'].n_unique()} starts were solved at reset (seed "
        f"{first_few(solved)}), and count as successes that the policy did not earn; check the "
        "env's reset and its success signal."
    )


def warnings_about_rewards(rows: pl.DataFrame) -> list[str]:
    missing = rows.filter(~IS_USABLE.fill_null(False))
    if missing.is_empty():
        return []
    named = [
        f"{cell} seed {shorten(start)}{'' if draw is None else f' draw {draw}'} "
        f"({failure or ('missing' if reward is None else reward)})"
        for cell, start, draw, reward, failure in missing.head(5)
        .select("cell", "start", "draw", "reward", "failure")
        .iter_rows()
    ]
    more = f" and {missing.height - len(named)} more" if missing.height > len(named) else ""
    return [f"{missing.height} non-finite or vast rewards were left out: {first_few(named)}{more}."]


def warnings_about_own_noise(table: Table) -> list[str]:
    cells = table.frozen.cells if table.frozen else []
    if not (unkeyed := [cell.name for cell in cells if cell.owns_noise]):
        return []
    env = "The env is not bit-exact either, and its noise counts as spread too. "
    return [
        f"In {first_few(unkeyed)}, the policy draws its own noise, and all of its spread is taken "
        f"for signal. {env * table.is_paired_only}These guarantees do not hold: that a row can be "
        "recomputed or is the same at another worker count; that the policy keeps no state between "
        "calls; and that a resumed run has the same weights."
    ]


def warnings_about_diagnostics(table: Table) -> list[str]:
    """A misspelt column would otherwise turn its event or guard off in silence."""
    if table.frozen is None or table.frozen.diagnostics is None or table.rows.is_empty():
        return []
    absent = first_few(name for name in table.diagnostics.columns if not table.rows[name].count())
    return [f"The env's diagnostics use {absent}, which no episode's info held."] if absent else []
