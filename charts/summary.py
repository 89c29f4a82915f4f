"""The reads as tables of text, for the terminal and the report alike."""

import math

from grpo_probe.charts.words.advice import TASK_DECISIONS
from grpo_probe.charts.words.forecast import as_percent
from grpo_probe.charts.words.scale import Scale
from grpo_probe.probe.analysis.forecast.results import Chance, Forecast
from grpo_probe.probe.analysis.measure.goal import RATES
from grpo_probe.probe.analysis.measure.kept_groups import BATCH_GROUPS
from grpo_probe.probe.analysis.registered import MIXED_BAR
from grpo_probe.probe.analysis.results import (
    AnchorReads,
    CellReads,
    Choice,
    Interval,
    KeptGroups,
    Learnability,
    Reads,
    TaskCell,
)
from grpo_probe.probe.analysis.signal.learnability import ERROR_RATE
from grpo_probe.settings import as_toml
from grpo_probe.text import amount, percent

_NONE = "-"
_FINDINGS = {"learnable": "yes", "not-detected": "not seen", "unsure": "not yet"}
_ENDINGS = {
    "success": "success",
    "terminated": "ended by the env",
    "time-limit": "time limit",
    "broke": "broke",
}
_COLUMNS = {
    "sampled": "The figures are of the goal.",
    "mixed": "Mixed is the share of starts whose draws earn both of its values.",
    "spread": "The spread is its std among the draws from one start.",
}
SAMPLING_CAPTION = (
    f"Under a filter: the groups that it keeps (and the episodes for a batch of {BATCH_GROUPS})."
)
FORECAST_CAPTION = (
    "What the budget would buy under each cell's sampler, and the chance of at least one effect. "
    "Now is the forecast's own estimate, from every seed that ran."
)
COMPARISON_CAPTION = (
    "How far one policy lies above another on the same starts. "
    "Each interval stands alone. This says which is better now; the advice says which can learn."
)


def number(value: float | None, sign: str = "") -> str:
    if value is None:
        return _NONE
    readable = value == 0 or 0.01 <= abs(value) < 1e5
    return f"{value:{sign}.2f}" if readable else f"{value:{sign}.2g}"


def share(value: float | None) -> str:
    return _NONE if value is None else percent(value)


def in_a_table(value: float, is_rate: bool) -> str:
    return percent(value) if is_rate else number(value)


def with_interval(change: float, ends: Interval, is_rate: bool) -> str:
    if not is_rate:
        return f"{number(change, '+')} {_interval(ends, '+')}"
    low, high = (percent(end, "+").removesuffix("%") for end in ends)
    return f"{Scale(is_rate).gain(change, '+')} [{low}, {high}]"


def success_with_interval(reads: AnchorReads | CellReads | TaskCell) -> str:
    if reads.success_rate is None or reads.success_ci95 is None:
        return _NONE
    return "{} [{}, {}]".format(*map(share, (reads.success_rate, *reads.success_ci95)))


def forecast_table(reads: Reads) -> list[list[str]]:
    """The cell that ends highest comes first."""
    every = [
        (c, m, each) for c, of_cell in reads.advised.forecast.items() for m, each in of_cell.items()
    ]
    is_rate = reads.advised.name in RATES
    return _table(
        [
            {"cell": cell, "method": _NONE if each.basis == "room" else method}
            | {"gain [80%]": _gain(each, is_rate), "chance": _chance(each)}
            | {"now": in_a_table(each.start, is_rate), "ends at": in_a_table(each.end, is_rate)}
            for cell, method, each in sorted(every, key=lambda row: -row[2].end)
        ]
    )


def answer_table(reads: Reads) -> tuple[list[list[str]], str]:
    """The cells side by side, and the caption. Those to train come first."""
    advice = reads.advice
    rows: dict[tuple[int, float, int], dict[str, str]] = {}
    chosen = {each.cell: each.method for each in (*advice.order, advice.leading) if each}
    for name, cell in reads.cells.items():
        forecasts = reads.advised.forecast.get(name, {})
        method = chosen.get(name) or max(forecasts, key=lambda m: forecasts[m].end, default="")
        own, read = forecasts.get(method), reads.advised.learnability.get(name, {}).get(method)
        row = {"cell": name}
        if read:
            row |= {"method": method, "signal": _signal(read)}
        elif reads.thresholds.two_valued:
            row["mixed"] = share(cell.mixed_fraction)
        else:
            row["spread"] = number(cell.median_std)
        row |= _goal_columns(reads, Choice(cell=name, method=method))
        if own and "after" not in row:
            row["reward's gain [80%]"] = _gain(own, reads.advised.name in RATES)
        place = list(chosen).index(name) if name in chosen else len(chosen)
        rows[place, -own.end if own else math.inf, len(rows)] = row
    table = _table([rows[rank] for rank in sorted(rows)])
    meanings = [meaning for title, meaning in _COLUMNS.items() if title in table[0]]
    return table, " ".join(["A cell is one way to sample.", *meanings])


def _goal_columns(reads: Reads, choice: Choice) -> dict[str, str]:
    goal, forecast = reads.goal, reads.goal_forecast(choice)
    if goal is None or choice.cell not in goal.sampled:
        return {}
    is_rate, sampled = goal.name in RATES, goal.sampled[choice.cell]
    columns = {"now": in_a_table(goal.usual.get(choice.cell, sampled), is_rate)}
    if choice.cell in goal.usual:
        columns = {"sampled": in_a_table(sampled, is_rate)} | columns
    if forecast:
        chance = forecast.usual or forecast
        columns["after"] = in_a_table(chance.start + chance.gain, is_rate)
        columns["gain [80%]"] = _gain(chance, is_rate)
    return columns


def _signal(read: Learnability) -> str:
    if read.lacks_evidence:
        return "not read"
    return _FINDINGS[read.finding]


def _gain(chance: Chance, is_rate: bool) -> str:
    return with_interval(chance.gain, chance.ci80, is_rate)


def _chance(forecast: Forecast) -> str:
    is_known = forecast.p_gain is not None and forecast.basis != "room"
    return as_percent(forecast.p_gain or 0) if is_known else _NONE


def cell_table(reads: Reads) -> list[list[str]]:
    """A header, then a row for each anchor and cell. Columns with nothing in them are left out."""
    rows = []
    every: dict[str, AnchorReads | CellReads] = {**reads.anchors, **reads.cells}
    for name, each in every.items():
        row = {"cell": name, "success [95%]": success_with_interval(each)}
        row["reward"] = _NONE if reads.reward == "success" else number(each.mean_reward)
        if isinstance(each, CellReads) and reads.thresholds.two_valued:
            row["mixed"] = share(each.mixed_fraction)
        elif isinstance(each, CellReads):
            row["spread"] = number(each.median_std)
        if isinstance(each, CellReads) and each.cost and not each.cost.is_control:
            side = "better" if each.cost.mean > 0 else "worse"
            by = f"{number(abs(each.cost.mean))} {side}"
            if each.cost.ci95[0] <= 0 <= each.cost.ci95[1]:
                by += " (unclear)"
            row["against its anchor"] = by if each.cost.mean else "the same"
        rows.append(row)
    return _table(rows)


def spread_table(reads: Reads) -> list[list[str]]:
    """All that the registered verdict goes by, and the rates of the env's events that happened."""
    happened = {event for c in reads.cells.values() for event, n in c.event_rates.items() if n}
    rows = [_spread_row(name, cell, happened) for name, cell in reads.cells.items()]
    if reads.thresholds.two_valued:  # the mixed groups then say it all
        rows = [row | {"spread [95%]": _NONE, "live": _NONE} for row in rows]
    return _table(rows)


def sampling_table(reads: Reads) -> list[list[str]]:
    """What a trainer would get out of each cell."""
    rows = []
    for name, cell in reads.cells.items():
        row = {"cell": name}
        if cell.pass_at_k:
            row["pass@K"] = share(cell.pass_at_k[max(cell.pass_at_k)])
        row["entropy"] = number(cell.token_entropy)
        for title, trainer in ("success band", "simplevla"), ("RLPR filter", "rlpr"):
            if trainer in cell.trainers:
                row[title] = _kept(cell.trainers[trainer][-1])
        rows.append(row)
    return _table(rows)


def trainer_table(cell: CellReads) -> list[list[str]]:
    """A row for each trainer preset, and a column for each K."""
    return _table(
        [
            {"trainer": name}
            | {
                f"K = {each.draws}": f"{_kept(each)}; {share(each.with_signal)} with signal"
                for each in entries
            }
            for name, entries in cell.trainers.items()
        ]
    )


def task_gains(reads: Reads) -> dict[str, Chance]:
    """Of the forecast that the advice turns on."""
    return reads.leading_forecast.tasks if reads.leading_forecast else {}


def tasks_by_gain(reads: Reads) -> list[str]:
    gains = task_gains(reads)
    return sorted(reads.tasks, key=lambda name: -gains[name].gain if name in gains else math.inf)


def task_table(reads: Reads, in_detail: bool = True) -> list[list[str]]:
    rows, cell, gains = [], reads.tasks_judged_in or "", task_gains(reads)
    is_rate = reads.advised.name in RATES
    for name in tasks_by_gain(reads):
        row = {"task": name, "decision": TASK_DECISIONS[reads.tasks[name].decision]}
        row["gain [80%]"] = _gain(gains[name], is_rate) if name in gains else _NONE
        figures = reads.tasks[name].cells.get(cell)
        row["success [95%]"] = success_with_interval(figures) if figures else _NONE
        if figures and in_detail:
            of_cell = reads.advised.learnability.get(cell, {}).values()
            own = [read.task_z[name] for read in of_cell if name in read.task_z]
            row |= {
                "groups": str(figures.groups),
                "spread": number(figures.median_std),
                "mixed": share(figures.mixed_fraction),
                "z": f"{max(own):z.1f}" if own else _NONE,
            }
        rows.append(row)
    return _table(rows)


def task_caption(reads: Reads, in_detail: bool = True) -> str:
    has_z = any(r.task_z for r in reads.learnability.get(reads.tasks_judged_in or "", {}).values())
    order = f", by their gain in {reads.advice.reward}" if task_gains(reads) else ""
    caption = f"The tasks as {reads.tasks_judged_in} samples them{order}."
    if has_z and in_detail:
        caption += " z is the strongest learnability read within the task alone."
    return caption


def comparison_table(reads: Reads) -> list[list[str]]:
    rows = []
    for each in reads.comparisons:
        row = {"cell": each.cell, "minus": each.baseline, "starts": str(each.starts)}
        if reads.reward not in RATES:
            row["reward [95%]"] = with_interval(each.reward.mean, each.reward.ci95, False)
        success = each.reward if reads.reward in RATES else each.success
        if success is not None:
            row["success [95%]"] = with_interval(success.mean, success.ci95, True)
        rows.append(row)
    return _table(rows)


def learnability_table(reads: Reads) -> list[list[str]]:
    return _table(
        [
            {
                "cell": name,
                "method": method,
                "seeds": str(read.seeds),
                "episodes": str(read.episodes),
                "varied groups": str(read.varied_groups),
            }
            | {"z": f"{read.z:z.1f}", "p": f"{read.p:.2g}", "finding": _finding(read)}
            | {"score": number(read.score)}
            for name, of_cell in reads.advised.learnability.items()
            for method, read in of_cell.items()
        ]
    )


def _finding(read: Learnability) -> str:
    return f"{read.finding} ({read.cause.code})" if read.cause else read.finding


def learnability_caption(reads: Reads) -> str:
    return (
        f"These are the reads of {reads.advice.reward}. z says how far the updates from different "
        "starts agree, beyond what shuffled rewards give. The thresholds keep the chance of any "
        f"false alarm in the run, over all rewards, to {2 * ERROR_RATE:.0%}. "
        "The reads grpo and fpo use those methods' gradients, and "
        "actions uses none. A varied group is one whose rewards "
        "differ. The score combines z with the spread."
    )


def reward_table(reads: Reads, cell: str) -> list[list[str]]:
    """Each measure of one cell as a reward."""
    goal = reads.goal.name if reads.goal else None
    return _table(
        [
            {"reward": name, "signal": _FINDINGS[each.finding], "method": each.method or _NONE}
            | {"z": _NONE if each.z is None else f"{each.z:z.1f}"}
            | {"pull on the goal": "it is the goal" if name == goal else each.with_goal}
            for name, each in reads.rewards[cell].items()
        ]
    )


def ending_table(reads: Reads) -> list[list[str]]:
    return _table(
        [
            {"cell": cell, "ending": _ENDINGS[kind], "episodes": str(each.episodes)}
            | {"ticks [range]": f"{each.median_ticks:g} [{each.fewest_ticks}, {each.most_ticks}]"}
            | {"reward": number(each.mean_reward)}
            for cell, endings in reads.endings.items()
            for kind, each in endings.items()
        ]
    )


def action_table(reads: Reads, cell: str) -> list[list[str]]:
    return _table(
        [
            {"action value": f"index {index}", "used": _interval(each.used)}
            | {"the env's range": "[{}, {}]".format(*map(number, each.allowed))}
            for index, each in enumerate(reads.action_ranges[cell])
        ]
    )


def settings_lines(reads: Reads) -> list[str]:
    """The sampler of the cell to train first, as TOML."""
    advice = reads.advice
    own = advice.settings.get(advice.order[0].cell) if advice.order else None
    if not own:
        return []
    pairs = [f"{key} = {as_toml(value)}" for key, value in own.items()]
    return ["# Sampler settings for training", f"[{as_toml(advice.order[0].cell)}]", *pairs]


def _table(rows: list[dict[str, str]]) -> list[list[str]]:
    titles = dict.fromkeys(title for row in sorted(rows, key=len, reverse=True) for title in row)
    header = [title for title in titles if any(row.get(title, _NONE) != _NONE for row in rows)]
    return [header, *([row.get(title, "") for title in header] for row in rows)]


def _kept(entry: KeptGroups) -> str:
    episodes = "never full" if entry.episodes_per_batch is None else entry.episodes_per_batch
    return f"{share(entry.kept)} ({episodes})"


def _interval(ends: Interval | None, sign: str = "") -> str:
    return _NONE if ends is None else f"[{number(ends[0], sign)}, {number(ends[1], sign)}]"


def table_caption(reads: Reads) -> str:
    thresholds, unit = reads.thresholds, reads.unit
    caption = f"Reward: {reads.reward}."
    if thresholds.two_valued:
        caption += f" It has two values, so a cell clears at {MIXED_BAR:.0%} mixed groups."
    elif thresholds.bar is not None:
        caption += f" A cell clears at a spread of {amount(thresholds.bar, unit)}."
    if thresholds.cost_floor is not None and any(cell.cost for cell in reads.cells.values()):
        loss = amount(abs(thresholds.cost_floor), unit)
        caption += f" The cost floor lets sampling lose {loss} against the anchor."
    if any(cell.cost and cell.cost.is_control for cell in reads.cells.values()):
        caption += " A cell that is its own anchor is evaluated just as it samples."
    return caption


def _spread_row(name: str, cell: CellReads, events: set[str]) -> dict[str, str]:
    difference = _NONE
    if cell.cost is not None and cell.cost.is_control:
        difference = "own anchor"
    elif cell.cost is not None:
        difference = f"{number(cell.cost.mean, '+')} {_interval(cell.cost.ci95, '+')}"
    interval = f" {_interval(cell.median_std_ci95)}" if cell.median_std_ci95 else ""
    rates = {event: rate for event, rate in cell.event_rates.items() if event in events}
    return {
        "cell": name,
        "groups": str(cell.groups),
        "spread [95%]": number(cell.median_std) + interval,
        "noise floor": number(cell.noise_floor),
        "live": share(cell.live_fraction),
        "mixed": share(cell.mixed_fraction),
        "reward minus anchor's [95%]": difference,
        **{event.replace("_", " "): share(rate) for event, rate in rates.items()},
        "clears": {True: "yes", False: "no", None: _NONE}[cell.clears],
    }
