"""A run may gain seeds and cells, since no row depends on which others exist."""

from dataclasses import replace
from datetime import UTC, datetime

from grpo_probe.probe.frozen_plan import Amendment, FrozenPlan, differences
from grpo_probe.probe.plan import Plan, format_seeds

_CHOOSE_CELLS = {"cells", "temperatures", "noise_levels"}


def forbidden_changes(stored: Plan, present: Plan) -> list[str]:
    """What rules out going on with a run, as far as the two plans alone can tell."""
    free = _CHOOSE_CELLS | ({"seeds"} if set(stored.seeds) <= set(present.seeds) else set())
    return differences(*(plan.model_dump(mode="json", exclude=free) for plan in (stored, present)))


def dropped_cells(stored: FrozenPlan, present: FrozenPlan, with_rows: set[str]) -> list[str]:
    """Only a hedge that never ran may leave the plan."""
    kept = [replace(cell, hedge_for=None) for cell in present.cells]
    return [
        cell.name
        for cell in stored.cells
        if replace(cell, hedge_for=None) not in kept
        and (cell.hedge_for is None or cell.name in with_rows)
    ]


def amended(stored: FrozenPlan, present: FrozenPlan, episodes: int) -> FrozenPlan:
    """The present plan, with a record of what it adds to the stored one."""
    seeds = tuple(sorted(set(present.plan.seeds) - set(stored.plan.seeds)))
    cells = [cell.name for cell in present.cells if cell not in stored.cells and not cell.hedge_for]
    amendments = list(stored.amendments)
    if seeds or cells:
        date = datetime.now(UTC).date().isoformat()
        amendments.append(
            Amendment(date=date, after_episodes=episodes, seeds=format_seeds(seeds), cells=cells)
        )
    return present.model_copy(update={"amendments": amendments})
