"""A start's luck is the simulator's own, follows from its seed, and is shared by its draws."""

import importlib.util

import numpy as np
import pytest
import torch
from scipy import stats

import grpo_probe
from tests.helpers import ROOT, stored_rows

if importlib.util.find_spec("mjlab") is None:
    pytest.skip("needs mjlab and ManiSkill; run make test-batched", allow_module_level=True)

from mjlab.envs import ManagerBasedRlEnv
from mjlab.envs.mdp.events import apply_body_impulse
from mjlab.managers.event_manager import EventTermCfg
from mjlab.managers.scene_entity_config import SceneEntityCfg
from mjlab.tasks.registry import load_env_cfg

from grpo_probe.sim.batched.maniskill import ManiSkill
from grpo_probe.sim.batched.mjlab import Mjlab
from grpo_probe.sim.batched.mjlab_luck import KeyedEnv

ROUGH, SLOTS = "Mjlab-Velocity-Rough-Unitree-Go1", 192


def luck_of(env):
    """By name, a number for each slot of an env that has just been reset."""
    robot, terrain, model = env.scene["robot"], env.scene.terrain, env.sim.model
    friction, offsets = model.geom_friction[:, :, 0], model.body_ipos[:, :, 0]
    command = env.command_manager.get_term("twist")
    env.observation_manager.compute()
    seen = env.observation_manager.compute(update_history=True)["actor"]
    luck = {
        "terrain": terrain.terrain_types,
        "level": terrain.terrain_levels,
        "place on its tile": robot.data.root_link_pos_w[:, 0] - env.scene.env_origins[:, 0],
        "friction": friction[:, friction.std(dim=0).argmax()],
        "centre of mass": offsets[:, offsets.std(dim=0).argmax()],
        "encoder bias": robot.data.encoder_bias[:, 0],
        "command": command.command[:, 0],
        "time to the next command": command.time_left,
        "time to the first push": env.event_manager._interval_term_time_left[0],
        "noise on its speed": seen[:, 0] - robot.data.root_link_lin_vel_b[:, 0],
    }
    return {name: values.clone().numpy() for name, values in luck.items()}


def test_mjlabs_luck_differs_between_seeds_as_between_the_slots_of_its_own_training():
    config = load_env_cfg(ROUGH)
    config.scene.num_envs, config.seed = SLOTS, 1
    theirs = ManagerBasedRlEnv(config, "cpu")
    theirs.reset()
    ours = Mjlab(ROUGH, SLOTS, "cpu")
    assert ours.unkeyed_luck == []
    ours.reset(seed=range(SLOTS))
    by_seed = luck_of(ours._env)
    for name, values in luck_of(theirs).items():
        assert values.std() > 0 and stats.ks_2samp(by_seed[name], values).pvalue > 0.001, name
    assert set(by_seed["terrain"]) == set(range(7)) and by_seed["level"].max() == 5

    seeds = np.random.default_rng(0).integers(SLOTS, size=SLOTS)
    ours.reset(seed=seeds.tolist())
    for name, values in luck_of(ours._env).items():
        assert np.array_equal(values, by_seed[name][seeds]), name


def test_pushes_and_new_commands_come_and_are_shared_by_a_starts_draws():
    simulator = Mjlab(ROUGH, 4, "cpu", curriculum="end")
    env, still = simulator._env, np.zeros((4, 12), np.float32)
    command, until_a_push = (
        env.command_manager.get_term("twist"),
        env.event_manager._interval_term_time_left[0],
    )
    assert command.cfg.ranges.lin_vel_x == (-2.0, 3.0)

    def observations(seeds, hurry):
        simulator.reset(seed=seeds)
        until_a_push.div_(hurry)
        command.time_left /= 2 * hurry
        return torch.stack([simulator.step(still)[0].clone() for _ in range(6)], dim=1)

    calm, first = observations([0, 1, 0, 2], 1), observations([0, 1, 0, 2], 40)
    assert (command.command_counter == 2).all() and (until_a_push > 0.8).all()
    assert ((first - calm)[:, -1, :3].abs().amax(dim=1) > 0.01).all()
    assert torch.equal(first[0], first[2]) and not torch.equal(first[0], first[1])
    assert torch.equal(observations([2, 9, 1, 0], 40)[[3, 2, 0]], first[[0, 1, 3]])


def test_an_event_that_cannot_be_keyed_stays_on_and_is_named():
    config = load_env_cfg("Mjlab-Cartpole-Balance")
    (entity,) = config.scene.entities
    ranges = {"force_range": (-1, 1), "torque_range": (0, 0), "duration_s": (0.1, 0.2)}
    ranges |= {"cooldown_s": (0.1, 0.2), "asset_cfg": SceneEntityCfg(entity)}
    config.events["gust"] = EventTermCfg(func=apply_body_impulse, mode="step", params=ranges)
    env = KeyedEnv(config, "cpu", at_curriculums_end=False)
    assert env.unkeyed_luck() == ["the event gust"] and "step" in env.event_manager.available_modes


def test_a_rough_task_is_probed_on_its_terrains(tmp_path):
    settings = {"policy": f"{ROOT}/examples/mlp_head.py:Mlp", "env": f"mjlab:{ROUGH}"}
    settings |= {"seeds": "0-7", "draws": 2, "max_ticks": 3, "batch_width": 16, "std_scales": 1}
    reads = grpo_probe.run(**settings, out=tmp_path)
    assert not reads.paired_only
    assert "failed" not in {each.status for each in (*reads.oracles, *reads.guards)}
    tiles = {
        (r["seed"], r["terrain_type"], r["terrain_level"]) for r in stored_rows(tmp_path).values()
    }
    assert len(tiles) == 8 and len({terrain for _, terrain, _ in tiles}) > 2


def test_each_seed_of_maniskill_gets_its_own_object():
    simulator, sizes = ManiSkill("PegInsertionSide-v1", 1, "cpu"), []
    for seed in 0, 1, 2, 0:
        simulator.reset(seed=seed)
        sizes.append(tuple(simulator._env.unwrapped.peg_half_sizes[0].tolist()))
    assert len(set(sizes)) == 3 and sizes[0] == sizes[3]
