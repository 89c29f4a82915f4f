import gymnasium as gym
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from grpo_probe.sim.pick_place import scene, so101
from grpo_probe.sim.pick_place.env import PickPlaceEnv
from grpo_probe.sim.pick_place.expert import Expert

HOME = so101.to_units(so101.HOME_RAD)


def run_expert(env, seed, on_tick=lambda: None):
    expert, rewards = Expert(), []
    observation, _ = env.reset(seed=seed)
    for _ in range(30):
        for action in expert.chunk(observation):
            observation, reward, terminated, _, info = env.step(action)
            rewards.append(reward)
            on_tick()
            if terminated:
                return info, rewards
    return info, rewards


def put_boat(env, x, y, z, quat=(1, 0, 0, 0)):
    env.reset(seed=0)
    env.data.qpos[6:13] = x, y, z, *quat
    env.step_chunk(np.tile(HOME, (30, 1)))
    return env.info()


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_passes_gymnasiums_checks():
    check_env(gym.make("grpo_probe/PickPlace-v0").unwrapped, skip_render_check=True)


def test_registered_env_truncates_after_thirty_seconds():
    env = gym.make("grpo_probe/PickPlace-v0")
    env.reset(seed=0)
    started = env.unwrapped.data.time
    assert [env.step(HOME)[3] for _ in range(900)] == [False] * 899 + [True]
    assert env.unwrapped.data.time - started == pytest.approx(30, abs=1e-9)


def test_zero_pose_matches_the_link_lengths():
    env = PickPlaceEnv()
    mujoco.mj_kinematics(env.model, env.data)
    reach = 0.0388353 + 0.0303992 + 0.028 + 0.1349 + 0.0611 + 0.0981274
    height = 0.0624 + 0.0542 + 0.11257 + 0.0052 - 0.0079
    x, y, z = env.data.site("gripperframe").xpos
    assert (x, y, z) == pytest.approx((reach, 0, height), abs=2e-5)


def test_gripper_units_span_its_travel():
    assert np.degrees(so101.to_radians(np.array([90, 0, 0, 0, 0, 100.0]))) == pytest.approx(
        [90, 0, 0, 0, 0, 100], abs=1e-4
    )
    assert np.degrees(so101.to_radians(np.zeros(6)))[5] == pytest.approx(-10, abs=1e-4)


def test_expert_succeeds_on_98_of_100_seeds():
    env = PickPlaceEnv()
    assert sum(run_expert(env, seed)[0]["success"] for seed in range(100)) >= 98


def test_a_thousand_resets_spawn_in_range_without_a_strike():
    env = PickPlaceEnv()
    for seed in range(1000):
        observation, info = env.reset(seed=seed)
        x, y = observation["environment_state"][:2]
        assert info["reset_strikes"] == 0
        assert 0.1949 < x < 0.2701 and -0.0051 < y < 0.0401


def test_a_strike_is_counted(monkeypatch):
    monkeypatch.setattr(scene, "SPAWN_LOW_M", (0.172, -0.019))
    monkeypatch.setattr(scene, "SPAWN_HIGH_M", (0.172, -0.019))
    monkeypatch.setattr(so101, "HOME_RAD", so101.HOME_RAD + np.radians([0, 0, 5, 0, 0, 0]))
    assert PickPlaceEnv().reset(seed=0)[1]["reset_strikes"] > 0


@pytest.mark.parametrize("seed", range(3))
def test_the_grasp_is_by_contact_and_neither_slips_nor_sinks(seed):
    env, offsets_m, depths_m = PickPlaceEnv(), [], []

    def watch():
        site = env.data.site("gripperframe")
        if env.data.qpos[8] > 0.025:
            offsets_m.append((env.data.qpos[6:9] - site.xpos) @ site.xmat.reshape(3, 3))
            depths_m.append(-env.data.contact.dist.min())

    info, rewards = run_expert(env, seed, watch)
    assert env.model.neq == 0
    assert len(offsets_m) > 30
    assert np.ptp(offsets_m, axis=0).max() < 0.001
    assert max(depths_m) < (0.002 if mujoco.mj_version() >= 4_002_000 else 0.0025)
    assert info["success_tick"] == len(rewards)
    assert sum(rewards) == pytest.approx(info["progress_final_cm"])
    assert info["grasped_progress_cm"] == pytest.approx(info["progress_final_cm"], abs=1)
    assert info["progress_cm"] == info["initial_cm"] - info["min_cm"] >= info["progress_final_cm"]


def test_success_needs_an_upright_boat_resting_on_the_disk():
    env = PickPlaceEnv()
    on_disk = put_boat(env, 0.22, 0.11, 0.019)
    assert on_disk["success"]
    assert on_disk["progress_final_cm"] > 5 and on_disk["grasped_progress_cm"] == 0
    tipped = put_boat(env, 0.22, 0.11, 0.021, quat=(0.7071, 0.7071, 0, 0))
    assert not tipped["success"] and tipped["final_upright"] < 0.1
    assert not put_boat(env, 0.22, 0.05, 0.011)["success"]
    assert put_boat(env, 0.22, 0.11, 0.1)["success_tick"] > 4  # not while it falls


def test_a_reused_env_equals_a_fresh_one():
    used, fresh = PickPlaceEnv(), PickPlaceEnv()
    run_expert(used, 1)
    used.step(np.full(6, np.nan))
    assert run_expert(used, 2) == run_expert(fresh, 2)
    assert used.data.qpos.tobytes() == fresh.data.qpos.tobytes()


def test_a_chunk_equals_its_ticks():
    stepped, chunked, expert = PickPlaceEnv(), PickPlaceEnv(), Expert()
    info, _ = run_expert(stepped, 3)
    chunked.reset(seed=3)
    while not chunked.step_chunk(expert.chunk(chunked.observe())).terminated:
        pass
    assert chunked.info() == info
    assert chunked.data.qpos.tobytes() == stepped.data.qpos.tobytes()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_action_is_a_named_failure(value):
    env = PickPlaceEnv()
    env.reset(seed=0)
    _, reward, terminated, _, info = env.step(np.append(HOME[:5], value))
    assert (reward, terminated, info["failure"]) == (0, True, "non-finite action")


def test_a_physics_warning_never_becomes_progress(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = PickPlaceEnv()
    env.reset(seed=0)
    env.data.qvel[7] = np.nan
    _, reward, terminated, _, info = env.step(HOME)
    assert (reward, terminated, info["failure"]) == (0, True, "physics warning BADQVEL")
    assert info["progress_final_cm"] == 0
    assert not list(tmp_path.iterdir())


def test_a_vector_env_takes_the_info_of_a_solved_and_an_unsolved_episode():
    envs, expert = gym.vector.SyncVectorEnv([PickPlaceEnv] * 2), Expert()
    envs.reset(seed=0)
    chunks = (expert.chunk(envs.envs[0].observe()) for _ in range(20))
    infos = (envs.step([a, envs.envs[1].hold_action()])[4] for chunk in chunks for a in chunk)
    solved, unsolved = next(info for info in infos if info["is_success"][0])["success_tick"]
    assert solved > 0 and unsolved is None
