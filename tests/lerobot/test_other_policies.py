import runpy
import shlex
import shutil
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import grpo_probe
from grpo_probe.arrays import stack
from grpo_probe.policies.loading import load_policy
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.rollout.stack import open_stack
from grpo_probe.sim.rendering import working_backend
from grpo_probe.sim.start import Start
from tests.helpers import needs, roll_out, stored_rows

pytestmark = [pytest.mark.xdist_group("lerobot"), needs(working_backend, "OpenGL")]
SHORT = {"seeds": "0-1", "draws": 2, "max_ticks": 15, "batch_width": 2, "workers": 1}


@pytest.fixture
def diffusion(checkpoint):
    vision = {
        "pretrained_backbone_weights": None,
        "spatial_softmax_num_keypoints": 4,
        "use_group_norm": True,
    }
    return checkpoint("diffusion", cameras=("top",), n_obs_steps=2, **vision)


def test_diffusion_policy_runs_with_its_history_under_keyed_noise(diffusion, tmp_path):
    reads = grpo_probe.run(**SHORT | {"workers": 2}, policy=diffusion, out=tmp_path)
    assert {each.status for each in reads.oracles} == {"passed", "skipped"}
    assert "actions" in reads.learnability["sampled"] or not reads.cells["sampled"].max_std
    rows = stored_rows(tmp_path)
    assert len({row["action_digest"] for row in rows.values()}) == 4
    assert roll_out(**SHORT, policy=diffusion, max_envs=1) == rows


def test_diffusion_policys_inputs_equal_lerobot_evals(diffusion):
    """lerobot-eval's policy is made to give the probe's chunks, so that both see one episode."""
    from lerobot.envs.factory import make_env
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors
    from lerobot.scripts.lerobot_eval import rollout

    from grpo_probe.sim.lerobot_plugin.config import PickPlaceConfig

    with open_stack(*load_settings(None, SHORT | {"policy": diffusion})) as loaded:
        (head,), ours = loaded.policies.values(), []
        job = Job(loaded.frozen.cells[0], Start(4), 0)
        (episode,) = loaded.runner.run([job], keep_traces=True)
    head.policy.diffusion.generate_actions = lambda batch, noise: ours.append(batch) or noise
    for timestep in episode.timesteps[:-1]:
        head.act(stack([timestep.observation]), [np.random.default_rng(0)])

    policy, theirs = get_policy_class("diffusion").from_pretrained(diffusion), []

    def generate_actions(batch, noise):
        theirs.append(batch)
        return torch.from_numpy(episode.chunks[len(theirs) - 1].actions)[None]

    policy.diffusion.generate_actions = generate_actions
    config = PickPlaceConfig(episode_length=15, image_size=32)
    before, after = make_pre_post_processors(policy.config, diffusion)
    after.steps, env = [], make_env(config)[config.task][0]
    rollout(env, policy, *config.get_env_processors(), before, after, seeds=[4])
    env.close()
    assert len(ours) == len(theirs) == 3
    for name in "observation.state", "observation.images":
        assert all(torch.equal(a[name], b[name]) for a, b in zip(ours, theirs, strict=True))
        assert not torch.equal(*ours[-1][name][0])


def test_act_gets_cells_from_action_noise(checkpoint, tmp_path):
    settings = SHORT | {"policy": checkpoint("act", cameras=()), "action_noise": 0.05}
    reads = grpo_probe.run(**settings | {"workers": 2}, out=tmp_path)
    assert (list(reads.anchors), list(reads.cells)) == (["no-noise"], ["noise0.05"])
    assert reads.advice.decision != "invalid" and not reads.cells["noise0.05"].identical_actions
    assert stored_rows(tmp_path) == roll_out(**settings)


def test_an_old_checkpoint_is_shown_a_migration_that_works(checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = shutil.copytree(checkpoint("act", cameras=("top",)), tmp_path / "old one")
    for path in old.glob("policy_p*"):
        path.unlink()
    buffers = {
        f"{module}.buffer_{feature}.{name}": torch.ones(6)
        for module, feature in [
            ("normalize_inputs", "observation_state"),
            ("unnormalize_outputs", "action"),
        ]
        for name in ("mean", "std")
    }
    buffers |= {
        f"normalize_inputs.buffer_observation_images_top.{name}": torch.ones(3, 1, 1)
        for name in ("mean", "std")
    }
    save_file(load_file(old / "model.safetensors") | buffers, old / "model.safetensors")
    with pytest.raises(grpo_probe.InputError, match="older LeRobot") as refusal:
        load_policy(str(old))
    _, _, module, *arguments = shlex.split(str(refusal.value).splitlines()[-1])
    monkeypatch.setattr(sys, "argv", [module, *arguments])
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    # LeRobot would ask the hub to check the model card that it writes.
    monkeypatch.setattr("huggingface_hub.ModelCard.validate", lambda *_, **__: None)
    runpy.run_module(module, run_name="__main__")
    assert load_policy("migrated").kind == "plain"
