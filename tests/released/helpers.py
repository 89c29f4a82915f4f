"""The settings that the stored fixtures were written with, and how results are compared."""

import json
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RUN = {"policy": "tests.released.stack:Steps", "env": "tests.released.stack:Walk", "seeds": "0-3"}
RUN |= {"draws": 4, "effect": 0.1, "batch_width": 4, "temperatures": 1.0, "workers": 1}
TRAIN = {"groups": 4, "learning_rate": 0.1, "held_out_seeds": 10, "workers": 1}
SECOND = HERE / "7d17d5f"
WITH_VECTORS = RUN | {"until_sure": True, "max_seeds": 16}
FLOW = {key: value for key, value in RUN.items() if key != "temperatures"} | {"flow_steps": 3}
FLOW |= {"policy": "tests.released.flow_stack:Drift", "env": "tests.released.flow_stack:Slope"}
SUITE = FLOW | {"seeds": "0-9", "cells": "flow-sde0.5", "suite": "ground=steep,flat"}
FPO = FLOW | TRAIN | {"cell": "flow-sde0.5", "method": "fpo"}
MACHINE = ("cpu", "system", "python", "torch", "numpy", "mujoco", "gymnasium")
WORDING = {"reasons", "text", "detail", "findings"}


def load(path):
    return json.loads(path.read_text())


def corrected(released):
    """A stored result without its wrong figures: narrow intervals, and a forecast of seeds."""
    for cell in released.get("cells", {}).values():
        cell["cost"]["registered_ci95"] = cell["cost"].pop("ci95")
    for gains in released.get("held_out", {}).values():
        for gain in gains.values():
            del gain["ci95"]
    if "verdict" in released:
        del released["verdict"]["stability"]["seeds_to_settle"]
    return released


def assert_keeps(released, present, where="top"):
    """Every field is still there with its value. Fields may be added, and sentences reworded."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in present, f"{where}.{key}"
            if key not in WORDING:
                assert_keeps(value, present[key], f"{where}.{key}")
    elif isinstance(released, list):
        for index, pair in enumerate(zip(released, present, strict=True)):
            assert_keeps(*pair, f"{where}[{index}]")
    elif isinstance(released, float):  # another CPU may round differently
        assert present == pytest.approx(released, rel=1e-4, abs=1e-6), where
    else:
        assert present == released, where
