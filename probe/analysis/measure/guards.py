"""Guards: faults of the harness that show in the rows themselves."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import polars as pl

from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.measure.events import holds
from grpo_probe.probe.analysis.measure.goal import RATES
from grpo_probe.probe.checks import Check, NotApplicableError
from grpo_probe.probe.table import CellInfo, Table, with_start
from grpo_probe.sim.diagnostics import Guard
from grpo_probe.text import percent

_MOST_FAILURES = 0.05
_MOST_OUT_OF_RANGE = 0.5
# Draws that coincide with a probability under e^-25 are taken as proof of a fault.
_IMPOSSIBLE_NATS = 25.0


def check_guards(table: Table) -> list[Check]:
    """Run every guard. Each returns the fault that it finds, or None."""
    guards: dict[str, tuple[Callable[[Table], str | None], str]] = {
        "group-start": (_group_start, "The draws of each group share one start."),
        "paired-start": (_paired_start, "Each seed gives the same start in every cell."),
        "noise-reaches-policy": (_noise_reaches_policy, "Draws differ where they should."),
        "env-repeats": (_env_repeats, "The same actions from one seed gave the same episode."),
        "no-replays": (_no_replays, "No episode repeats one with another start."),
        **{
            name.replace("_", "-"): (partial(_declared, guard), guard.if_passed)
            for name, guard in table.diagnostics.guards.items()
        },
        "action-units": (_action_units, "Actions are within the env's range."),
        "success-signal": (_success_signal, "The env signals success."),
        "failures": (_failures, f"At most {_MOST_FAILURES:.0%} of the episodes broke."),
    }
    table = replace(table, rows=with_start(table.rows))
    if table.is_paired_only:  # its renderer may not repeat itself
        table = replace(table, rows=table.rows.with_columns(start_digest="start_state_digest"))
    checks = []
    for name, (guard, promise) in guards.items():
        try:
            fault = guard(table)
        except NotApplicableError as reason:
            checks.append(Check(name=name, status="skipped", detail=str(reason)))
        else:
            status = "failed" if fault else "passed"
            checks.append(Check(name=name, status=status, detail=fault or promise))
    return checks


def _start_noun(table: Table) -> str:
    """What the `start` column holds. In a suite, a start is written as in 4/0."""
    return "task/seed" if table.rows["task"].count() else "seed"


def _rows_with(table: Table, *columns: str) -> pl.DataFrame:
    for column in columns:
        if table.rows[column].null_count() == table.rows.height:
            raise NotApplicableError(f"The rows hold no {column}.")
    return table.rows.drop_nulls(columns)


def _group_start(table: Table) -> str | None:
    groups = (
        _rows_with(table, "start_digest")
        .group_by("cell", "start")
        .agg(
            pl.col("start_digest", "start_state_digest").n_unique(),
            known=pl.count("start_state_digest"),
        )
    )
    split = groups.filter(pl.col("start_digest") > 1).sort("cell", "start")
    if split.is_empty():
        return None
    cell, start, starts, states, known = split.row(0)
    cause = (
        "only their pixels differ, so suspect the renderer, or a part of the scene that the seed "
        "does not fix"
        if known and states == 1
        else "reset depends on more than its seed, such as a counter or a global generator"
    )
    return (
        f"The draws of {cell}, {_start_noun(table)} {start} have {starts} different starts "
        f"({split.height} groups are split): {cause}."
    )


def _paired_start(table: Table) -> str | None:
    rows = _rows_with(table, "start_digest")
    if rows["cell"].n_unique() < 2:
        raise NotApplicableError("There is only one cell.")
    starts = rows.group_by("cell", "start").agg(pl.col("start_digest").min())
    unpaired = starts.filter(pl.col("start_digest").n_unique().over("start") > 1)
    if unpaired.is_empty():
        return None
    starts_at_fault = first_few(unpaired["start"].unique().sort())
    return (
        f"The cells start differently at {_start_noun(table)} {starts_at_fault}, so they cannot "
        "be paired: the env's reset depends on what ran before it."
    )


def _surprise_nats(cell: CellInfo) -> pl.Expr:
    """Minus the log of the chance that other noise gives an episode's actions again."""
    if cell.decoder is None or cell.decoder.draws_tokens:
        # If a table has no log-prob, the entropy gives its expected value.
        by_entropy = pl.col("token_entropy") * pl.col("tokens").fill_null(1)
        return pl.coalesce(-pl.col("log_prob"), by_entropy, 0.0)
    drew_nothing = pl.col("log_prob") == 0  # as when every std of a Gaussian head is 0
    of_all_calls = pl.col("replans").fill_null(1) * cell.decoder.call_surprise_nats
    return pl.when(drew_nothing).then(0.0).otherwise(of_all_calls)


def _sampled_rows(table: Table) -> pl.DataFrame:
    """The stochastic cells' episodes that acted on their samples, with their `surprise`."""
    actions = "digest" if table.rows["action_digest"].null_count() else "action_digest"
    rows = (
        _rows_with(table, actions)
        .lazy()
        .filter(
            pl.col("failure").is_null(),
            pl.col("decode_failures").fill_null(0) == 0,
            ~pl.col("saturated").fill_null(False),  # clamping may rightly hide all of the noise
        )
    )
    parts = [
        rows.filter(pl.col("cell") == cell.name).select(
            "cell",
            "start",
            "draw",
            "start_state_digest",
            actions=actions,
            surprise=_surprise_nats(cell),
        )
        for cell in table.cells
        if cell.is_stochastic
    ]
    if not parts:
        raise NotApplicableError("There is no stochastic cell.")
    return pl.concat(parts).collect()


def _noise_reaches_policy(table: Table) -> str | None:
    groups = (
        _sampled_rows(table)
        .group_by("cell", "start")
        .agg(
            identical=pl.col("actions").n_unique() == 1,
            surprise=pl.col("surprise").min() * (pl.len() - 1),
            draws=pl.len(),
        )
        .filter(pl.col("draws") > 1)
    )
    if groups["identical"].all() and not (groups["surprise"] > 0).any():
        raise NotApplicableError("No entropy or noise level says that the draws should differ.")
    impossible = pl.col("identical") & (pl.col("surprise") > _IMPOSSIBLE_NATS)
    together = pl.col("identical").all() & (pl.col("surprise").sum() > _IMPOSSIBLE_NATS)
    stuck = groups.group_by("cell").agg(stuck=together | (impossible.mean() > 0.5)).filter("stuck")
    if stuck.is_empty():
        return None
    return (
        f"In {first_few(stuck['cell'].sort())}, noise does not reach the policy: draws gave "
        "identical actions where the entropy or noise level says that they should differ. "
        "Check that to_actions uses the sample, and that nothing caches actions."
    )


def _env_repeats(table: Table) -> str | None:
    if table.is_paired_only:
        raise NotApplicableError("The plan accepts a noise floor.")
    rows = _rows_with(table, "action_digest", "digest", "start_digest")
    key = "start", "start_digest", "action_digest"
    duplicates = rows.select(*key, "cell", "digest").filter(pl.struct(key).hash().is_duplicated())
    if duplicates.is_empty():
        raise NotApplicableError("No two episodes of a seed took the same actions.")
    split = duplicates.filter(pl.col("digest").n_unique().over(key) > 1).sort("cell", "start")
    if split.is_empty():
        return None
    cell, start = split.select("cell", "start").row(0)
    return (
        f"In {cell}, {_start_noun(table)} {start}, the same actions led to different states or "
        "rewards: the env has noise that its seed does not fix, which would pass for spread."
    )


def _no_replays(table: Table) -> str | None:
    rows = _rows_with(table, "digest", "start_state_digest")
    # A one-call episode, or a policy without noise, may rightly do the same from two starts.
    long_episodes = rows.select("cell", "start", "draw", "digest", "start_state_digest").filter(
        rows["replans"] > 1
    )
    noisy_episodes = _sampled_rows(table).filter(pl.col("surprise") > _IMPOSSIBLE_NATS)
    replays = _alike_from_other_starts(long_episodes, "digest")
    if not replays.is_empty():
        return _replay_fault(table, replays, "the env forgets its start")
    replays = _alike_from_other_starts(noisy_episodes, "actions")
    # Clamped or coarse actions may coincide now and then; a cache does it all the time.
    if replays.height > noisy_episodes.height / 2 / len(table.cells):
        return _replay_fault(table, replays, "the policy replays actions")
    return None


def _alike_from_other_starts(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    """The rows that share this column's value with a row of their cell from another start."""
    seen_twice = rows.filter(pl.col(column).is_duplicated())
    alike = seen_twice.filter(pl.col("start_state_digest").n_unique().over("cell", column) > 1)
    return alike.sort("cell", column, "start", "draw")


def _replay_fault(table: Table, replays: pl.DataFrame, cause: str) -> str:
    by_start = replays.unique("start_state_digest", keep="first", maintain_order=True)
    cell, start, draw = by_start.select("cell", "start", "draw").row(0)
    noun = _start_noun(table)
    return (
        f"{cell}, {noun} {start}, draw {draw} is a replay of an episode of {noun} "
        f"{by_start['start'][1]}, which has another start: {cause}."
    )


def _declared(guard: Guard, table: Table) -> str | None:
    failing = _rows_with(table, guard.column).filter(holds(guard))
    if failing.is_empty():
        return None
    starts = first_few(failing["start"].unique().sort())
    return f"{guard.if_failed} It happened at {_start_noun(table)} {starts}."


def _action_units(table: Table) -> str | None:
    if table.frozen is not None and table.frozen.plan.allow_out_of_range:
        raise NotApplicableError("The plan sets allow-out-of-range.")
    share = (pl.col("out_of_range_fraction") * pl.col("ticks")).sum() / pl.col("ticks").sum()
    cells = _rows_with(table, "out_of_range_fraction", "ticks").group_by("cell").agg(share=share)
    wrong = cells.filter(pl.col("share").fill_nan(0) > _MOST_OUT_OF_RANGE).sort("cell")
    stray = table.rows.filter(
        pl.col("stray_action").is_not_null().mean().over("cell") > _MOST_OUT_OF_RANGE
    )
    stray = stray.drop_nulls("stray_action").sort("cell", "start", "draw")
    sentences = []
    if not wrong.is_empty():
        cell, worst = wrong.row(0)
        sentences.append(
            f"In {cell}, {percent(worst)} of the action values lie beyond twice the env's range."
        )
    if not stray.is_empty():
        cell, start, text = stray.select("cell", "start", "stray_action").row(0)
        sentences.append(
            f"Most episodes of {cell} are far out of range: at {_start_noun(table)} {start}, "
            f"{text}."
        )
    if not sentences:
        return None
    return (
        f"{' '.join(sentences)} The units probably differ, as with degrees sent to an env in "
        "radians. If that is intended, set allow-out-of-range = true."
    )


def _success_signal(table: Table) -> str | None:
    named = table.frozen and table.frozen.plan.success
    if not ({table.reward, table.goal} & set(RATES) or named) or table.rows.is_empty():
        raise NotApplicableError("No reward is taken from success.")
    if table.rows["success"].null_count() < table.rows.height:
        return None
    return (
        f"The plan needs success, but no episode's info held {named or 'is_success or success'}: "
        "either the env has no such signal, or it gives one only on success and nothing succeeded. "
        "--success names another key of its info, or a function."
    )


def _failures(table: Table) -> str | None:
    if table.rows.is_empty():
        raise NotApplicableError("There are no rows.")
    failures = table.rows["failure"].drop_nulls()
    if len(failures) <= _MOST_FAILURES * table.rows.height:
        return None
    return (
        f"{len(failures)} of {table.rows.height} episodes broke, which is over "
        f"{_MOST_FAILURES:.0%}; the commonest failure is: {failures.mode().sort()[0]}."
    )
