"""The table of cells as text, for the terminal and the report alike."""

from grpo_probe.probe.reading.decision import MIXED_BAR
from grpo_probe.probe.reading.results import CellReads, Reads
from grpo_probe.probe.reading.verdict import unit_of

_NONE = "-"


def number(value: float | None, sign: str = "") -> str:
    if value is None:
        return _NONE
    readable = value == 0 or 0.01 <= abs(value) < 1e5
    return f"{value:{sign}.2f}" if readable else f"{value:{sign}.2g}"


def share(value: float | None) -> str:
    return _NONE if value is None else f"{value:.0%}"


def cell_table(reads: Reads) -> list[list[str]]:
    """A header, then a row for each anchor and cell. Columns with nothing in them are left out."""
    rows = [
        {"cell": name, "mean": number(anchor.mean_reward), "success": share(anchor.success_rate)}
        for name, anchor in reads.anchors.items()
    ] + [_cell_row(name, cell) for name, cell in reads.cells.items()]
    titles = dict.fromkeys(title for row in reversed(rows) for title in row)
    header = [title for title in titles if any(row.get(title, _NONE) != _NONE for row in rows)]
    return [header, *([row.get(title, "") for title in header] for row in rows)]


def table_caption(reads: Reads) -> str:
    thresholds, unit = reads.thresholds, unit_of(reads.reward)
    caption = f"Reward: {reads.reward}."
    if thresholds.two_valued:
        caption += f" It has two values, so a cell clears at {MIXED_BAR:.0%} mixed groups."
    elif thresholds.bar is not None:
        caption += f" A cell clears at a spread of {thresholds.bar:.3g}{unit}."
    if thresholds.cost_floor is not None and any(cell.cost for cell in reads.cells.values()):
        caption += f" The cost floor is {thresholds.cost_floor:.3g}{unit}."
    return caption


def _cell_row(name: str, cell: CellReads) -> dict[str, str]:
    cost = _NONE
    if cell.cost is not None:
        low, high = (number(end, "+") for end in cell.cost.ci95)
        cost = f"{number(cell.cost.mean, '+')} [{low}, {high}]"
    guards = cell.guards
    return {
        "cell": name,
        "groups": str(cell.groups),
        "mean": number(cell.mean_reward),
        "success": share(cell.success_rate),
        "spread": number(cell.median_std),
        "noise floor": number(cell.noise_floor),
        "live": share(cell.live_fraction),
        "mixed": share(cell.mixed_fraction),
        "cost [95%]": cost,
        "knocked": _NONE
        if guards.knock_aways is None
        else share(guards.knock_aways / cell.episodes),
        "tipped": _NONE if guards.tipped is None else share(guards.tipped / cell.episodes),
        "clears": {True: "yes", False: "no", None: _NONE}[cell.clears],
    }
