import json
import tomllib

import numpy as np
import pytest

import grpo_probe
from grpo_probe.charts.summary import settings_lines
from tests.helpers import TOYS, stored_rows, toy


def test_another_reward_is_read_from_the_same_rows_and_labelled(bundled_run):
    assert not grpo_probe.read(bundled_run, effect=1).exploratory
    assert grpo_probe.read(bundled_run, effect=2).exploratory
    rows = stored_rows(bundled_run)
    for name in "grasped_progress_cm", "success", "ticks":
        reads = grpo_probe.read(bundled_run, reward=name)
        values = [[rows["ar-t1.6", seed, draw][name] for draw in range(3)] for seed in range(3)]
        assert reads.cells["ar-t1.6"].median_std == pytest.approx(np.median(np.std(values, axis=1)))
        assert reads.verdict.reasons[-1].figures["departures"]["reward"][0] == name


def test_runs_of_other_seeds_pool_unless_anything_else_differs(tmp_path):
    def run(name, **settings):
        grpo_probe.run(**toy(out=tmp_path / name, skip_oracles=True, **settings))
        return tmp_path / name

    first, second = run("first", seeds="0-1"), run("second", seeds="2-4")
    assert grpo_probe.read(first, second).cells == grpo_probe.read(run("whole")).cells
    with pytest.raises(grpo_probe.InputError, match="seed 0 is in two"):
        grpo_probe.read(first, tmp_path / "whole")
    frozen = json.loads((second / "plan.json").read_text())
    for part, key, cause in ("provenance", "cpu", "hardware"), ("plan", "env", "different plans"):
        frozen[part][key] = "another"
        (second / "plan.json").write_text(json.dumps(frozen))
        with pytest.raises(grpo_probe.InputError, match=cause):
            grpo_probe.read(first, second)


def test_a_sweep_gives_settings_only_for_the_advised_cell(tmp_path):
    sweep = toy(f"{TOYS}/learnable.py:LearnsTokens", "Aim", temperatures=[1.0, 1.2], draws=8)
    reads = grpo_probe.run(**sweep | {"seeds": "0-29", "batch_width": 32}, out=tmp_path)
    first, _ = reads.advice.order
    pasted = tomllib.loads("\n".join(settings_lines(reads)))
    assert pasted == {first.cell: {"temperature": float(first.cell[4:]), "group_size": 8}}
    unsure = grpo_probe.read(tmp_path, reward="return", effect=1e6)
    assert unsure.advice.decision != "train" and not settings_lines(unsure)
