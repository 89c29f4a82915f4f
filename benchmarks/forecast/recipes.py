"""Train at the recommended groups, draws and noise level, and at half and twice each."""

from pathlib import Path

import grpo_probe
from benchmarks.forecast import running
from benchmarks.forecast.case import Case
from benchmarks.forecast.small.cases import small_case

CASES = [
    small_case("arm", "gaussian", "poor", "binary"),
    small_case("throw", "token", "good", "shaped"),
    small_case("reach", "sde", "poor", "binary"),
]
# How each head's cells are named, and the setting of its noise.
_NOISE = {"gaussian-std": "std_scales", "ar-t": "temperatures", "flow-sde": "noise_levels"}


def check(case: Case, plan: dict, folder: Path) -> dict:
    """Where each training ends, under its own sampler. The probe has three noise levels."""
    prefix = plan["cells"].rstrip("0123456789.")
    key, usual, budget = _NOISE[prefix], float(plan["cells"].removeprefix(prefix)), case.episodes

    def at(*levels: float) -> dict:
        return plan | {key: list(levels), "cells": [f"{prefix}{each}" for each in levels]}

    probed = at(usual / 2, usual, usual * 2) | {"until_sure": True, "train_episodes": budget}
    recipe = grpo_probe.run(**probed, out=folder / "levels").advice.recipe
    advised = recipe.model_dump(include={"groups", "draws", "noise_level"})

    def end_with(groups: int, draws: int, noise_level: float) -> float:
        sizes = {"groups": int(groups), "draws": int(draws), "steps": int(budget / groups / draws)}
        out = folder / f"{groups:g}x{draws:g}-{noise_level}"
        result = running.train(case, at(noise_level), out, **sizes)
        return result.held_out[result.cell]["reward"].after

    ends = {
        name: [end_with(**advised | {name: value * factor}) for factor in (0.5, 2)]
        for name, value in advised.items()
    }
    return {"advised": advised, "end": end_with(**advised), "half_and_twice": ends}
