"""mjlab and ManiSkill themselves. `make test-batched` sets them up; elsewhere they are skipped."""

import importlib.util

import pytest

import grpo_probe
from tests.helpers import ROOT, roll_out, stored_rows, verify

if importlib.util.find_spec("mjlab") is None:
    pytest.skip("needs mjlab and ManiSkill; run make test-batched", allow_module_level=True)

CARTPOLE = "mjlab:Mjlab-Cartpole-Balance"
ENVS = [CARTPOLE, "maniskill:PushCube-v1"]


def on(env, **settings):
    small = {"seeds": "0-2", "draws": 3, "max_ticks": 6, "batch_width": 8, "std_scales": 1}
    return {"policy": f"{ROOT}/examples/mlp_head.py:Mlp", "env": env} | small | settings


@pytest.mark.parametrize("env", ENVS)
def test_a_group_shares_its_start_and_a_resumed_run_has_the_rows_of_a_whole_one(env, tmp_path):
    reads = grpo_probe.run(**on(env, seeds="0-1"), out=tmp_path)
    statuses = {each.name: each.status for each in (*reads.oracles, *reads.guards)}
    assert "failed" not in statuses.values() and statuses["env-isolation"] == "passed"
    grpo_probe.run(tmp_path, seeds="0-2", skip_oracles=True)
    rows = stored_rows(tmp_path)
    starts = {(seed, row["start_digest"]) for (_, seed, _), row in rows.items()}
    assert len(starts) == len({digest for _, digest in starts}) == 3
    assert len({row["reward"] for row in rows.values()}) == len(rows) == 12
    assert rows == roll_out(**on(env))


def test_a_pilot_trains_on_mjlab(tmp_path):
    brief = {"steps": 2, "groups": 2, "held_out_seeds": 10, "eval_every": 0, "skip_oracles": True}
    result = grpo_probe.train(**on(CARTPOLE), cell="gaussian-std1.0", **brief, out=tmp_path)
    assert result.passed and result.held_out[result.cell]["reward"].gain != 0


@pytest.mark.parametrize("env", ["mjlab:Cartpole", "maniskill:PushCub-v1"])
def test_a_task_that_does_not_exist_is_refused(env):
    with pytest.raises(grpo_probe.InputError, match="has no task"):
        verify(**on(env))
