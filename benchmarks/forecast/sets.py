"""The sets of cases, and the parts of the study that each goes through."""

from pathlib import Path
from typing import Literal

from benchmarks.forecast import cases, recipes, running
from benchmarks.forecast.small.cases import SMALL

Set = Literal["design", "small", "test", "recipes"]
PARTS = {
    "design-probes": running.design_probe,
    "design-pilots": running.design_pilot,
    "forecasts": running.forecasts,
    "trainings": running.truth,
    "recipes": recipes.check,
}
SETS = {
    "design": (cases.DESIGN_ON_PHYSICS, ("design-probes", "design-pilots", "trainings")),
    "small": (SMALL, ("design-probes", "trainings")),
    "test": (cases.TEST, ("forecasts", "trainings")),
    "recipes": (recipes.CASES, ("recipes",)),
}


def run_case(of_set: Set, name: str, parts: list[str], out: Path) -> dict[str, dict]:
    case = next(each for each in SETS[of_set][0] if each.name == name)
    plan = running.plan_of(case, out / "heads")
    return {part: PARTS[part](case, plan, out / name) for part in parts}
