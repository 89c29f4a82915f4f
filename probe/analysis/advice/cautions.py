"""What a user should know about the cells that might be trained. None of it decides anything."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from grpo_probe.notes import Note, caution, merged
from grpo_probe.probe.analysis.advice.why_low import ending_early_pays
from grpo_probe.probe.analysis.measure.goal import SUCCESS_AT_END
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.measure.measurements import Measurements
from grpo_probe.probe.analysis.registered import CEILING_ABOVE, MIXED_BAR
from grpo_probe.probe.analysis.results import Verdict
from grpo_probe.probe.analysis.stability import turned_by_wider_cost

ASSUMED_DRAWS = 8
_SETTLED_AT = 0.8
_MOSTLY = 0.5


def find_cautions(
    measured: Measurements,
    verdict: Verdict,
    advised: Sequence[str],
    hints: Sequence[Note],
    is_plans_reward: bool,
) -> list[Note]:
    """The cautions on the `advised` cells, or else on the verdict's, or else on all.

    Those that may make a figure wrong go first, then those that may make a training useless.
    """
    names = advised or verdict.order or [n for n, cell in measured.cells.items() if cell.groups]
    found: list[Note] = []
    about_the_reward = [ending_early_pays, _declared_by_env] if is_plans_reward else []
    for check in _broken_episodes, _shared_starts, *about_the_reward, _success, _sampling:
        for name in names:
            found += check(name, measured)
    found += _about_the_verdict(measured, verdict, names)
    # A success that does not last, or that only noise brings about, does not solve a task.
    seen, void = {hint.code for hint in hints}, set()
    if "only-sampler-succeeds" in seen:
        void = {"at-ceiling"}
    if seen & {"goal-lost", "same-actions"} or measured.goal.name == SUCCESS_AT_END:
        void = {"at-ceiling", "anchor-at-ceiling"}
    return merged(each for each in found if each.code not in void)


def _broken_episodes(name: str, measured: Measurements) -> Iterator[Note]:
    cell, groups = measured.cells[name], measured.groups[name]
    if not (cell.broken or cell.undecoded):
        return
    # A broken episode is scored where it broke.
    every_row = groups.every_row.with_columns(reward=pl.coalesce("reward", "last_reward"))
    has_scores = every_row.filter(pl.col("failure").is_not_null())["reward"].null_count() == 0
    yield caution(
        "failures",
        name,
        broken=cell.broken,
        undecoded=cell.undecoded,
        spread_with=_spread(Groups.of(every_row)) if has_scores else None,
        spread_without=_spread(groups.where(pl.col("decode_failures").fill_null(0) == 0)),
        unit=measured.unit,
    )


def _spread(groups: Groups) -> float | None:
    return float(np.median(groups.stds)) if groups else None


def _shared_starts(name: str, measured: Measurements) -> Iterator[Note]:
    rows = measured.groups[name].rows
    if (rows["start"] == rows["group"]).all():
        return
    by_group = rows.group_by("group", maintain_order=True).agg(pl.col("start").unique().sort())
    alike = [starts for starts in by_group["start"].to_list() if len(starts) > 1]
    if alike:
        yield caution("duplicate-starts", name, seeds=alike)


def _declared_by_env(name: str, measured: Measurements) -> Iterator[Note]:
    """These have the env's own codes, and its own words under the figure `declared`."""
    cell, diagnostics = measured.cells[name], measured.diagnostics
    shares, counts = dict(cell.variance or {}), dict(cell.guards)
    for event_name, event in diagnostics.events.items():
        share = shares.get(event_name) or 0
        if event.caution and share > _MOSTLY:
            figures = {"event": event_name, "count": counts[event_name], "share": share}
            yield caution(event.caution.code, name, declared=event.caution.text, **figures)
    if diagnostics.unearned and (cell.unearned_share or 0) > _MOSTLY:
        declared = diagnostics.unearned.caution
        yield caution(declared.code, name, declared=declared.text, share=cell.unearned_share)


def _success(name: str, measured: Measurements) -> Iterator[Note]:
    cell = measured.cells[name]
    rate, mixed = cell.success_rate, cell.mixed_fraction
    if rate is not None and mixed is not None and mixed < MIXED_BAR and rate < _MOSTLY:
        is_shaped = not measured.thresholds.two_valued and bool(cell.max_std)
        yield caution("no-success", name, rate=rate, mixed_fraction=mixed, is_shaped=is_shaped)
    if rate is not None and rate > CEILING_ABOVE and cell.solved_at_reset < cell.groups:
        yield caution("at-ceiling", name, rate=rate)
    if (cell.anchor_success_rate or 0) > CEILING_ABOVE:
        yield caution("anchor-at-ceiling", name, anchor=cell.anchor, rate=cell.anchor_success_rate)


def _sampling(name: str, measured: Measurements) -> Iterator[Note]:
    if measured.groups[name].draws < ASSUMED_DRAWS:
        yield caution("few-draws", name, draws=measured.groups[name].draws, assumed=ASSUMED_DRAWS)
    if measured.cells[name].cost is None:
        yield caution("no-anchor", name)


def _about_the_verdict(
    measured: Measurements, verdict: Verdict, names: Sequence[str]
) -> Iterator[Note]:
    if verdict.stability is not None and verdict.stability.agreement < _SETTLED_AT:
        yield caution("fragile", *(verdict.order[:1] or names), share=verdict.stability.agreement)
    if verdict.decision != "invalid":
        for name, cost_high in turned_by_wider_cost(measured).items():
            yield caution("wide-cost", name, cost_high=cost_high, unit=measured.unit)
