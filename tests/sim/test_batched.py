"""A Gymnasium VectorEnv as the source of envs."""

import numpy as np
import pytest
import torch

import grpo_probe
from grpo_probe import api
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.episode import jobs_of
from grpo_probe.probe.rollout.stack import open_stack
from tests.helpers import TOYS, roll_out, stored_rows, toy, verify
from tests.toys import recurrent
from tests.toys.batched import AUTORESET_MODES

# The digests hash what each source can see of the state.
OF_THE_SOURCE = {"digest"}


def on(env, **settings):
    policy = f"{TOYS}/recurrent.py:Gaussian"
    return toy(policy, f"{TOYS}/batched.py:{env}", cells="gaussian-std1.0") | settings


def comparable(rows):
    return {
        key: {k: v for k, v in row.items() if k not in OF_THE_SOURCE} for key, row in rows.items()
    }


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    folder = tmp_path_factory.mktemp("single")
    return grpo_probe.run(**on("Far", seeds="0-7", skip_oracles=True), out=folder), stored_rows(
        folder
    )


@pytest.mark.parametrize("mode", AUTORESET_MODES)
def test_each_autoreset_mode_gives_the_single_envs_rows_and_reads(single, mode, tmp_path):
    reads = grpo_probe.run(**on("synced", seeds="0-7", env_kwargs={"mode": mode}), out=tmp_path)
    assert all(each.status != "failed" for each in (*reads.oracles, *reads.guards))
    assert comparable(stored_rows(tmp_path)) == comparable(single[1])
    assert {row["success"] for row in single[1].values()} == {True, False}
    assert reads.learnability == single[0].learnability


def test_chunks_a_history_and_a_suite_give_the_single_envs_rows():
    class Chunks:
        history = 2

        def act(self, observations, rngs):
            moves = np.stack([rng.uniform(-1, 0.5, (3, 2)) for rng in rngs])
            return moves + (observations[:, 1] - observations[:, 0])[:, None]

    settings = {
        "policy": Chunks(),
        "cells": (),
        "suite": "level=0,1",
        "seeds": "0-2",
        "max_ticks": 8,
    }
    with grpo_probe.live.with_references(settings) as named:
        assert comparable(roll_out(**on("synced") | named)) == comparable(
            roll_out(**on("Far") | named)
        )


@pytest.mark.parametrize("env", ["SeededPoints", "Points"])
def test_a_group_shares_its_start_and_every_oracle_passes_however_the_slots_are_seeded(env):
    statuses = {each.name: each.status for each in verify(**on(env)).oracles}
    assert (
        "failed" not in statuses.values()
        and statuses["env-isolation"] == statuses["guards"] == "passed"
    )
    rows = roll_out(**on(env, seeds="0-9"))
    starts = {(seed, row["start_digest"]) for (_, seed, _), row in rows.items()}
    assert len(starts) == len({digest for _, digest in starts}) == 10


@pytest.mark.parametrize("fault", [{"leak": 0.01}, {"jitter": 0.01}])
def test_an_env_that_should_repeat_and_does_not_is_invalid(fault, tmp_path):
    reads = grpo_probe.run(**on("SeededPoints", env_kwargs=fault), out=tmp_path)
    assert reads.advice.decision == "invalid"


@pytest.mark.parametrize(("pays", "finding"), [(1, "learnable"), (0, "unsure")])
def test_a_signal_is_read_against_the_noise_floor(pays, finding, tmp_path):
    """benchmarks/false_alarms.py has the rate at which the second case errs."""
    settings = on(
        "SeededPoints", env_kwargs={"jitter": 0.02, "pays": pays}, accept_noise_floor=True
    )
    reads = grpo_probe.run(
        **settings | {"seeds": "0-29", "draws": 8, "batch_width": 32}, out=tmp_path
    )
    read = reads.learnability["gaussian-std1.0"]["grpo"]
    assert read.finding == finding if pays else read.z < 8
    assert reads.paired_only and reads.cells["gaussian-std1.0"].noise_floor == pytest.approx(
        0.046, rel=0.25
    )
    assert {each.status for each in reads.oracles if each.name.startswith("env-")} == {"skipped"}


def test_tensors_reach_the_policy_as_tensors(tmp_path):
    class WantsTensors(recurrent.Gaussian):
        def encode(self, observations, state):
            assert isinstance(observations, torch.Tensor)
            return super().encode(observations, state)

    reads = grpo_probe.run(**on("TensorPoints") | {"policy": WantsTensors()}, out=tmp_path)
    assert comparable(stored_rows(tmp_path)) == comparable(roll_out(**on("SeededPoints")))
    assert all(not each.lacks_evidence for each in reads.learnability["gaussian-std1.0"].values())


@pytest.mark.parametrize("env", ["SeededPoints", "Points"])
@pytest.mark.slow
def test_a_run_is_estimated_resumed_and_trained(env, tmp_path):
    settings = on(env, skip_oracles=True, budget_hours=1, batch_width=8)
    assert api.estimate(None, settings, Progress()).cells["gaussian-std1.0"].episodes == 20
    grpo_probe.run(**settings | {"seeds": "0-1"}, out=(run := tmp_path / "run"))
    grpo_probe.run(run, seeds="0-4", skip_oracles=True)
    assert stored_rows(run) == roll_out(**settings)
    brief = {
        "cell": "gaussian-std1.0",
        "steps": 4,
        "groups": 4,
        "held_out_seeds": 16,
        "eval_every": 0,
    }
    result = grpo_probe.train(run, **brief, skip_oracles=True, out=tmp_path / "pilot")
    assert result.passed and result.held_out["gaussian-std1.0"]["reward"].ci95[0] > 0


def test_columns_lists_and_stored_starts_are_understood(tmp_path):
    assert roll_out(**on("Untidy")) == roll_out(**on("SeededPoints"))
    with pytest.raises(grpo_probe.InputError, match="seeds"):
        grpo_probe.run(**on("Untidy", seeds="0,1,50"), out=tmp_path)


@pytest.mark.parametrize(("env", "seeds"), [("SeededPoints", "3-10"), ("Points", "0-63")])
def test_a_full_wave_computes_each_row_once(env, seeds):
    plan, execution = load_settings(None, on(env, seeds=seeds, draws=8, batch_width=32))
    with open_stack(plan, execution) as stack:
        jobs, before = jobs_of(stack.frozen.cells[-1:], plan.starts), stack.pool.timing.waves
        ticks = sum(episode.row()["ticks"] for episode in stack.runner.run(jobs))
        timing = stack.pool.timing
    assert timing.slots == timing.useful_slots == ticks == 3 * len(jobs)
    assert timing.waves - before == len(jobs) / 32


def test_a_row_keeps_its_slot_whatever_the_other_seeds_and_draws():
    def rows(**settings):
        return roll_out(**toy("ShowsItsSlot", f"{TOYS}/batched.py:SeededPoints", **settings))

    many, few = rows(seeds="0-9", draws=5, batch_width=8), rows(seeds="7", draws=2, batch_width=8)
    assert few == {key: many[key] for key in few} != rows(seeds="7", draws=2, batch_width=5)


def test_luck_that_no_seed_fixes_stays_on_and_gets_a_noise_floor_unasked(tmp_path):
    settings = on("Gusty", seeds="0-2", out=tmp_path)
    assert grpo_probe.run(**settings).paired_only
    reads = grpo_probe.run(**settings | {"seeds": "0-9"})
    assert reads.paired_only and reads.advice.decision != "invalid"
    assert reads.cells["gaussian-std1.0"].noise_floor == pytest.approx(0.04, rel=0.4)


@pytest.mark.parametrize("as_a_table", [False, True])
def test_maniskills_own_wrapper_gives_its_last_observations(as_a_table):
    settings = {
        "policy": f"{TOYS}/batched_heads.py:Blind",
        "env_kwargs": {"as_a_table": as_a_table},
    }
    ours, theirs = (roll_out(**on(env) | settings) for env in ("Tabled", "ResetsLikeManiSkill"))
    assert ours == theirs
