import json
import shutil

import pytest
import torch
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from safetensors.torch import load_file

import grpo_probe
from grpo_probe.arrays import stack
from grpo_probe.policies.loading import load_policy
from grpo_probe.sim.rendering import working_backend
from tests.helpers import needs
from tests.lerobot.test_checkpoints import SHORT, fitted

pytestmark = [pytest.mark.xdist_group("lerobot"), needs(working_backend, "OpenGL")]
BRIEF = SHORT | {"steps": 1, "groups": 2, "minibatches": 1, "held_out_seeds": 10, "eval_every": 0}
BRIEF |= {"cell": "flow-sde0.5", "skip_anchor": True, "skip_oracles": True}


@pytest.fixture
def train(tmp_path):
    def run(policy, **settings):
        reward = f"{tmp_path}/r.py:pan"
        (tmp_path / "r.py").write_text("def pan(end): return end['observation']['agent_pos'][0]")
        return grpo_probe.train(
            **BRIEF | settings, policy=policy, reward=reward, out=tmp_path / "t"
        )

    return run


def weights_of(folder):
    return load_policy(str(folder)).policy.policy.state_dict()


def changed(before, after):
    return [name for name in before if not torch.equal(before[name], after[name])]


@pytest.mark.parametrize(
    ("kind", "method"), [("smolvla", "fpo"), ("pi0", "grpo"), ("pi05", "grpo")]
)
@pytest.mark.slow
def test_an_update_changes_only_the_action_expert(checkpoint, train, kind, method):
    result = train(checkpoint(kind), method=method)
    after = weights_of(result.folder)
    names = changed(weights_of(checkpoint(kind)), after)
    assert result.curve[0]["rollout_corr/kl"] < 1e-4
    assert any("expert.layers" in name or "gemma_expert.model.layers" in name for name in names)
    assert not [name for name in names if ".vlm." in name or ".paligemma." in name]
    assert ("model.state_proj.weight" in names) == (kind == "pi0")
    assert not changed(weights_of(result.folder / "export/last"), after)


@pytest.mark.slow
def test_smolvla_in_bfloat16_keeps_to_its_kl_and_comes_out_for_lerobot_eval(
    checkpoint, train, tmp_path, monkeypatch
):
    from lerobot.scripts import lerobot_eval

    result = train(base := checkpoint("smolvla", load_vlm_weights=True), steps=3)
    assert all(0.3 < line["step_kl"] / result.target_kl <= 1.25 for line in result.curve)
    assert result.target_kl == pytest.approx(0.005 * 5 * 6, rel=0.11)  # not its 6 × 32 values
    ours, observations = fitted(result.folder)
    theirs = get_policy_class("smolvla").from_pretrained(exported := result.folder / "export/last")
    assert theirs.model.vlm_with_expert.lm_expert.dtype == torch.bfloat16
    noise = torch.randn(len(observations), *ours.noise_shape)
    batch = ours.processing.batch(stack(observations))
    with torch.no_grad():
        chunk = theirs.predict_action_chunk(batch, noise=noise.clone())
        actions = make_pre_post_processors(theirs.config, exported)[1](chunk)[:, :5]
        trained, untrained = (
            head.own_actions(stack(observations), noise.clone(), 10)
            for head in (ours, fitted(base)[0])
        )
    assert torch.equal(actions, trained) and not torch.equal(actions, untrained)

    env = "discover_packages_path=grpo_probe.sim.lerobot_plugin type=pick_place"
    arguments = [f"--env.{each}" for each in f"{env} image_size=32 episode_length=8".split()]
    arguments += [*result.lines_to_load(), f"--output_dir={tmp_path}"]
    arguments += ["--eval.n_episodes=2", "--eval.batch_size=2", "--eval.use_async_envs=false"]
    monkeypatch.setattr("sys.argv", ["lerobot-eval", *arguments])
    lerobot_eval.main()
    (task,) = json.loads((tmp_path / "eval_info.json").read_text())["per_task"]
    assert task["metrics"]["successes"] == [False, False]


@pytest.mark.slow
def test_a_lora_checkpoint_comes_out_as_one(checkpoint, train, tmp_path):
    import peft

    base, ignored = checkpoint("smolvla"), shutil.ignore_patterns("model.*")
    tuned, policy = (
        shutil.copytree(base, tmp_path / "tuned", ignore=ignored),
        fitted(base)[0].policy,
    )
    policy.name_or_path = str(base)
    lora = peft.LoraConfig(r=2, target_modules=["action_out_proj"], init_lora_weights=False)
    peft.get_peft_model(policy, lora).save_pretrained(tuned)
    result = train(tuned, ticks_per_replan=3, dtype="bfloat16")
    exported = result.folder / "export/last"
    names = changed(weights_of(tuned), weights_of(exported))
    assert (
        len(names) == 2 and not list(exported.glob("model*")) and result.exports["last"][0].caveat
    )
    masters = load_file(result.folder / "head.safetensors")
    assert not changed(masters, weights_of(exported))
    assert json.loads((exported / "config.json").read_text())["n_action_steps"] == 3


@pytest.mark.slow
def test_pi0_fast_trains_on_the_rlpr_reward(checkpoint, tmp_path):
    (tmp_path / "demo.csv").write_text("a,b,c,d,e,f\n" + "5,-98,87,69,78,4\n" * 2)
    settings = SHORT | {"policy": checkpoint("pi0_fast"), "trust_remote_code": True}
    settings |= {"reward": "rlpr", "reference": tmp_path / "demo.csv", "skip_oracles": True}
    settings |= {"steps": 1, "groups": 4, "draws": 4, "held_out_seeds": 10, "skip_anchor": True}
    settings["eval_every"] = 0
    (line,) = grpo_probe.train(**settings, out=tmp_path / "t").curve
    assert line["critic/score/mean"] > 0 and line["rollout_corr/kl"] < 1e-6
