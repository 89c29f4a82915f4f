"""Real LIBERO under a small SmolVLA. `make test-libero` sets it up; elsewhere it is skipped."""

import importlib.util
import json

import numpy as np
import pytest

import grpo_probe
from grpo_probe.oracles.simulation import env_closing
from grpo_probe.oracles.subject import StackUnderTest
from grpo_probe.oracles.suite import run_oracle
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.rollout.stack import open_stack
from grpo_probe.probe.store.files import load_plan
from grpo_probe.sim.libero import TASK_COUNTS
from grpo_probe.sim.rendering import require_backend
from grpo_probe.sim.start import Start
from tests.helpers import TESTS, stored_rows, toy, verify

if importlib.util.find_spec("libero") is None:
    pytest.skip("needs LIBERO; run make test-libero", allow_module_level=True)

SUITE = "libero_spatial"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    from tests.lerobot import tiny

    require_backend()
    return tiny.build_for_libero(tmp_path_factory.mktemp("smolvla"))


@pytest.fixture
def settings(checkpoint):
    return {
        "policy": checkpoint,
        "env": "lerobot:libero",
        "env_kwargs": {"task": SUITE},
        "cells": "flow-sde0.5",
        "ticks_per_replan": 10,
        "max_ticks": 20,
        "batch_width": 4,
        "draws": 2,
    }


def test_verify_passes_on_two_tasks(settings):
    """Task 4 begins with a drawer open, where LIBERO's own reset depends on the earlier ones."""
    verification = verify(**settings, suite="task_id=0,4", seeds="0-1")
    statuses = {each.name: each.status for each in verification.oracles}
    assert statuses.pop("cold-tokens") == "skipped"
    assert set(statuses.values()) == {"passed"}, verification.oracles


def test_a_probe_of_three_tasks_decides_each_and_its_rows_ignore_max_envs(settings, tmp_path):
    settings |= {"suite": "task_id=0-2", "reward": "success"}
    reads = grpo_probe.run(**settings, seeds="0-2", out=tmp_path / "a")
    assert {name: task.decision for name, task in reads.tasks.items()} == dict.fromkeys(
        "012", "never-solved"
    )
    assert all(each.status != "failed" for each in (*reads.guards, *reads.oracles))
    rows = stored_rows(tmp_path / "a")
    assert len({row["start_digest"] for row in rows.values()}) == 9
    quick = {"skip_oracles": True, "learnability": "off"}
    grpo_probe.run(**settings, **quick, seeds="1", max_envs=1, out=tmp_path / "b")
    assert stored_rows(tmp_path / "b") == {key: row for key, row in rows.items() if key[1] == 1}


def test_a_seed_that_would_repeat_a_stored_start_is_refused(settings, tmp_path):
    with pytest.raises(grpo_probe.InputError, match="stores 50 starts, so seed 50 would repeat"):
        grpo_probe.run(**settings, seeds="0-50", out=tmp_path)


def test_the_task_counts_are_liberos_own():
    from libero.libero import benchmark

    suites = benchmark.get_benchmark_dict()
    assert {name: len(suites[name]().tasks) for name in TASK_COUNTS} == TASK_COUNTS
    assert list(TASK_COUNTS) == benchmark.libero_suites


def test_a_config_like_the_published_smolvla_liberos_runs_as_the_readme_says(cli, tmp_path):
    """It names three cameras, its processor renames two of them, and its state's shape is stale."""
    from tests.lerobot import tiny

    folder = tiny.build_for_libero(tmp_path, cameras=("camera1", "camera2", "camera3"))
    renames = {
        f"observation.images.{a}": f"observation.images.{b}"
        for a, b in (("image", "camera1"), ("image2", "camera2"))
    }
    steps = json.loads((path := folder / "policy_preprocessor.json").read_text())
    steps["steps"][0]["config"]["rename_map"] = renames
    path.write_text(json.dumps(steps))
    config = json.loads((path := folder / "config.json").read_text())
    config["input_features"]["observation.state"]["shape"] = [6]
    config["chunk_size"] = config["n_action_steps"] = 50
    path.write_text(json.dumps(config))
    command = "run", "--policy", folder, "--env", "lerobot:libero", "--reward", "success"
    command += "--env-kwargs", f"task={SUITE}", "task_id=0", "--out", "run"
    brief = (
        "--seeds",
        0,
        "--draws",
        2,
        "--max-ticks",
        10,
        "--cells",
        "flow-sde0.5",
        "--skip-oracles",
    )
    result = cli(*command, *brief, "--batch-width", 2, "--workers", 1)
    assert result.status == 0 and "camera3" in result.err
    assert load_plan(tmp_path / "run").plan.ticks_per_replan == 10


def test_the_furniture_follows_the_seed_unless_it_has_one_of_its_own():
    from grpo_probe.sim.libero.task import LiberoTask

    def places(seed):
        task.reset(seed=seed)
        return task._env.sim.model.body_pos.copy()

    require_backend()
    for furniture_seed in None, 0:
        task = LiberoTask(SUITE, 4, 3, settling_ticks=1, furniture_seed=furniture_seed)
        farthest_m = abs(places(1) - places(2)).max()
        task.close()
        assert 0 < farthest_m < 0.03 if furniture_seed is None else farthest_m == 0


def test_our_own_env_and_its_quick_physics_equal_liberos_at_every_reset():
    """Task 4 begins with a drawer open. The last episode repeats the first."""
    from libero.libero.envs import OffScreenRenderEnv

    from grpo_probe.sim.libero.task import LiberoTask, _find

    require_backend()
    size = {"observation_height": 64, "observation_width": 64}
    ours, (suite, _) = LiberoTask(SUITE, 4, 3, settling_ticks=2, **size), _find(SUITE, 4)
    actions = np.random.default_rng(0).uniform(-1, 1, (3, 7))
    for seed in 1, 2, 1:
        theirs = OffScreenRenderEnv(
            bddl_file_name=suite.get_task_bddl_file_path(4), camera_heights=64, camera_widths=64
        )
        theirs.seed(seed)
        theirs.reset()
        theirs.set_init_state(suite.get_task_init_states(4)[seed])
        *_, raw = (theirs.step(each)[0] for each in [*[[0] * 6 + [-1]] * 2, *actions])
        state = theirs.get_sim_state()
        theirs.close()
        ours.reset(seed=seed)
        *_, (seen, _, _, is_cut_off, _) = map(ours.step, actions)
        assert is_cut_off and np.array_equal(ours._env.get_sim_state(), state)
        assert np.array_equal(seen["observation.state"][:3], raw["robot0_eef_pos"].astype("f"))
        pictures = zip(
            ours.render_cameras().values(), ("agentview", "robot0_eye_in_hand"), strict=True
        )
        assert all(np.array_equal(x, raw[f"{name}_image"][::-1, ::-1]) for x, name in pictures)


def test_every_input_of_the_policy_equals_lerobot_evals(settings, checkpoint):
    """lerobot-eval is given the probe's actions, so that the two see the same episodes."""
    import torch
    from lerobot.envs.factory import make_env, make_env_config, make_env_pre_post_processors
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors
    from lerobot.scripts.lerobot_eval import rollout

    plan, execution = load_settings(
        None, settings | {"env_kwargs": {"task": SUITE, "task_id": 3}, "max_ticks": 30}
    )
    with open_stack(plan, execution) as stack:
        assert stack.frozen.header().endswith("10 ticks a replan.")
        jobs = [Job(stack.frozen.cells[-1], Start(seed), 0) for seed in (0, 1)]
        episodes = sorted(stack.runner.run(jobs, keep_traces=True), key=lambda e: e.job.start)
        processing = stack.policies[plan.policy[0]].processing

    size = {"observation_height": 256, "observation_width": 256}
    assert size.items() <= plan.env_kwargs.items()
    config = make_env_config("libero", task=SUITE, task_ids=[3], episode_length=30, **size)
    policy = get_policy_class("smolvla").from_pretrained(checkpoint)
    env_steps = make_env_pre_post_processors(config, policy.config)
    before, after = make_pre_post_processors(policy.config, checkpoint)
    after.steps, env = [], make_env(config)[SUITE][3]
    for episode in episodes:
        actions, seen = np.concatenate([chunk.actions for chunk in episode.chunks]), []

        def select_action(batch, actions=actions, seen=seen):
            seen.append(batch)
            return torch.from_numpy(actions[len(seen) - 1 : len(seen)])

        policy.select_action = select_action
        rollout(env, policy, *env_steps, before, after, seeds=[episode.job.start.seed])
        assert len(seen) == 30
        for timestep, theirs in zip(episode.timesteps[:-1], seen[::10], strict=True):
            ours = processing.batch({n: x[None] for n, x in timestep.observation.items()})
            names = [name for name in theirs if name.startswith("observation.")]
            assert len(names) == 5  # two cameras, the state, the tokens and their mask
            assert ours["task"] == theirs["task"]
            assert [name for name in names if not torch.equal(ours[name], theirs[name])] == []
    env.close()


@pytest.mark.parametrize(("factory", "status"), [("make", "passed"), ("make_unmended", "failed")])
def test_robosuites_contexts_are_kept_apart_and_an_oracle_would_notice_if_not(factory, status):
    settings = toy(env=f"{TESTS}/libero/bare.py:{factory}", policy=f"{TESTS}/libero/bare.py:Noise")
    settings |= {"env_kwargs": {"render": True}, "max_ticks": 3, "max_envs": 2}
    with open_stack(*load_settings(None, settings)) as stack:
        assert run_oracle(env_closing, StackUnderTest(stack, quick=True))[0].status == status


def test_an_openpi_server_gets_liberos_images_state_and_prompt(tmp_path):
    from tests.policies.serving import serving

    class Served:
        def infer(self, observation):
            seen.append(observation)
            return {"actions": np.random.default_rng(len(seen)).uniform(-1, 1, (10, 7))}

    seen, settings = [], {"env": "lerobot:libero", "env_kwargs": {"task": SUITE, "task_id": 0}}
    settings |= {"seeds": "0-1", "draws": 2, "max_ticks": 10, "workers": 1}
    with serving(Served()) as address:
        reads = grpo_probe.run(**settings, policy=address, out=tmp_path)
    assert reads.advice.decision != "invalid" and seen[0]["prompt"].startswith("pick up the black")
    assert {row["replans"] for row in stored_rows(tmp_path).values()} == {2}
    assert {name: np.shape(each) for name, each in seen[0].items()} == {
        "observation/image": (224, 224, 3),
        "observation/wrist_image": (224, 224, 3),
        "observation/state": (8,),
        "prompt": (),
    }
