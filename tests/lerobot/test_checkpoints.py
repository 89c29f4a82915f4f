import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import grpo_probe
from grpo_probe.arrays import leaves, stack, take
from grpo_probe.decoders.noise import NoiseKey, as_keys
from grpo_probe.decoders.settings import NEVER, Decoder
from grpo_probe.policies.chunk import Calls
from grpo_probe.policies.families.token import token_log_probs
from grpo_probe.policies.lerobot import internals
from grpo_probe.policies.loading import load_policy
from grpo_probe.policies.parameters import overlay, trainable_parameters
from grpo_probe.policies.sampling import SampledHead, sample_chunks
from grpo_probe.policies.settings import LoadSettings
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.rollout.stack import open_stack
from grpo_probe.probe.store.reading import load_runs
from grpo_probe.sim.lerobot_envs import STEP_LIMIT_ATTRIBUTE
from grpo_probe.sim.pick_place import PickPlaceEnv
from grpo_probe.sim.rendering import working_backend
from tests.helpers import ROOT, needs, roll_out, stored_rows, stored_vectors, verify

pytestmark = [pytest.mark.xdist_group("lerobot"), needs(working_backend, "OpenGL")]
SHORT = {"seeds": "0-1", "draws": 2, "episode_seconds": 0.3, "batch_width": 2, "workers": 1}
SHORT |= {"flow_steps": 3, "temperatures": 1.6}
HEADS = "smolvla", "pi0", "pi05", "pi0_fast"
SHRINK_IN_A_FRESH_PROCESS = """
import sys
if "grpo_probe.oracles.fresh_process" in sys.orig_argv:
    from tests.lerobot.tiny import small_pi_family
    (patches := small_pi_family()).__enter__()
"""


@pytest.fixture
def all_four(checkpoint, tmp_path):
    """As training output folders, named by their kinds."""
    for kind in HEADS:
        shutil.copytree(checkpoint(kind), tmp_path / kind / "checkpoints/000100/pretrained_model")
    cells = [f"{kind}/flow-sde0.5" for kind in HEADS[:3]] + ["pi0_fast/ar-t1.6"]
    policies = [tmp_path / kind for kind in HEADS]
    return SHORT | {"policy": policies, "cells": cells, "trust_remote_code": True}


@pytest.mark.slow
def test_all_four_pass_every_oracle(all_four, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SHRINK_IN_A_FRESH_PROCESS)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{ROOT}")
    oracles = verify(**all_four).oracles
    assert [oracle for oracle in oracles if oracle.status != "passed"] == []


@pytest.mark.slow
def test_all_four_are_compared_in_one_run(all_four, tmp_path):
    reads = grpo_probe.run(**all_four, out=tmp_path / "run", skip_oracles=True)
    rows = stored_rows(tmp_path / "run")
    assert set(reads.cells) == set(all_four["cells"]) and reads.verdict.decision != "invalid"
    for cell in reads.cells:
        assert rows[cell, 0, 0]["action_digest"] != rows[cell, 0, 1]["action_digest"]
    assert rows["pi0_fast/ar-greedy", 0, 0]["decode_failures"] == 0
    vectors = stored_vectors(tmp_path / "run")
    assert len(vectors) == 4 * (3 * 2 + 1)
    assert not [w for w in reads.warnings if "method" in w.figures]
    assert all(any(vector) for (_, method, _), vector in vectors.items() if method != "actions")
    assert rows == {k: row for k, row in roll_out(**all_four).items() if k in rows}


@pytest.mark.slow
def test_a_bad_fast_sequence_fails_alone(checkpoint):
    head = load_policy(str(checkpoint("pi0_fast")), LoadSettings(trust_remote_code=True)).policy
    prefix, code, stop = head._prefix, 256 - 1 - 8 - 33, head.stop_token
    rows = [
        prefix + [code] * 12,
        prefix + [code] * 11,
        prefix + [code] * 13,
        prefix,
        prefix[::-1] + [code] * 12,
        prefix + [code] * 11 + [prefix[0]],
    ]
    tokens = torch.tensor([row + [stop] * (18 - len(row)) for row in rows])
    actions, decoded = head.to_actions(None, tokens)
    assert decoded.tolist() == [True] + [False] * 5
    torch.testing.assert_close(actions[0], head.to_actions(None, tokens[:1])[0][0])


@pytest.mark.parametrize(("kind", "draws_noise"), [("act", False), ("diffusion", True)])
def test_another_policy_runs_plain_under_keyed_noise(checkpoint, kind, draws_noise):
    settings = SHORT | {"policy": checkpoint(kind, cameras=())}
    rows = roll_out(**settings)
    assert (rows["sampled", 0, 0]["digest"] != rows["sampled", 0, 1]["digest"]) == draws_noise
    assert roll_out(**settings | {"seeds": 1}).items() <= rows.items()


def refusal(folder, **settings):
    with pytest.raises(grpo_probe.InputError) as error:
        roll_out(**SHORT | {"policy": folder} | settings)
    return str(error.value)


def test_what_cannot_be_driven_is_refused_with_the_reason(checkpoint):
    ensembles = checkpoint("act", cameras=(), temporal_ensemble_coeff=0.01, n_action_steps=1)
    assert "temporal ensembling" in refusal(ensembles)
    assert "--trust-remote-code" in refusal(checkpoint("pi0_fast"))
    assert "torch has no cuda:99" in refusal(checkpoint("smolvla"), device="cuda:99")


@pytest.mark.parametrize("kind", ["smolvla", "pi05"])
def test_damaged_weights_and_stats_stop_the_run(checkpoint, tmp_path, kind):
    folder = shutil.copytree(checkpoint(kind), tmp_path / "copy")
    (stats,) = folder.glob("policy_postprocessor*.safetensors")
    save_file({k: v for k, v in load_file(stats).items() if "action" not in k}, stats)
    assert "stats for action, but holds stats for observation.state" in refusal(folder)
    weights = folder / "model.safetensors"
    save_file({k: v for k, v in load_file(weights).items() if "action_out" not in k}, weights)
    assert "action_out_proj" in refusal(folder)
    weights.write_bytes(weights.read_bytes()[:-100])
    assert "cut off" in refusal(folder)
    weights.unlink()
    assert "holds no model.safetensors" in refusal(folder)


def test_shapes_that_do_not_match_show_both_sides(checkpoint):
    message = refusal(checkpoint("smolvla", joints=5))
    assert "action [5]" in message and "action [6]" in message and "state [5]" in message
    message = refusal(checkpoint("smolvla"), env_kwargs={"image_size": 48})
    assert "top [3, 32, 32]" in message and "top [3, 48, 48]" in message


@pytest.mark.slow
def test_cameras_can_be_renamed_and_the_task_set(checkpoint):
    def digests(folder, **settings):
        rows = roll_out(**SHORT, policy=folder, cells="flow-sde0.5", **settings)
        return {row["action_digest"] for row in rows.values()}

    other = checkpoint("smolvla", cameras=("one", "two", "three"))
    renames = {"rename_cameras": ["top=one", "wrist=two"]}
    # The wrist camera would go unread, and may well be one of the two that are absent.
    assert "disagree on observation.images.two" in refusal(other, rename_cameras=["top=one"])
    usual = digests(checkpoint("smolvla"))
    assert digests(other, **renames, missing_cameras="three") == digests(other, **renames) == usual
    spare = checkpoint("smolvla", cameras=("top", "empty_camera_0"))
    assert (
        digests(spare, env_kwargs=["cameras=true"], rename_cameras=["wrist=empty_camera_0"])
        == usual
    )
    assert not digests(checkpoint("smolvla"), task="Pick up the disk.") & usual
    wrist, top = (checkpoint("smolvla", cameras=(name,)) for name in ("wrist", "top"))
    assert digests(wrist, env_kwargs=["cameras=true"], rename_cameras=["top=wrist"]) == digests(top)


def test_a_fine_tune_is_not_held_to_its_bases_shapes(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("smolvla"), tmp_path / "tuned")
    config = json.loads((folder / "config.json").read_text())
    config["input_features"]["observation.state"]["shape"] = [5]
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "train_config.json").write_text('{"policy": {"pretrained_path": "someone/base"}}')
    assert roll_out(**SHORT, policy=folder, cells="flow-sde0.5", env_kwargs={"image_size": 48})


def test_a_peft_adapter_and_another_dtype_change_the_weights(checkpoint, tmp_path):
    import peft

    base = checkpoint("smolvla")
    loaded = load_policy(str(base), LoadSettings())
    lora = peft.LoraConfig(target_modules=["action_out_proj"], init_lora_weights=False)
    tuned = shutil.copytree(base, tmp_path / "tuned", ignore=shutil.ignore_patterns("model.*"))
    loaded.policy.policy.name_or_path = str(base)
    peft.get_peft_model(loaded.policy.policy, lora).save_pretrained(tuned)
    assert load_policy(str(tuned), LoadSettings()).digest != loaded.digest
    adapter = tuned / "adapter_model.safetensors"
    save_file({k: v for k, v in load_file(adapter).items() if "lora_B" not in k}, adapter)
    assert "missing adapter keys" in refusal(tuned)
    assert load_policy(str(base), LoadSettings(dtype="bfloat16")).dtypes == {"bfloat16", "float32"}


def test_a_hub_id_loads_from_the_hubs_cache(checkpoint, tmp_path, monkeypatch):
    from huggingface_hub import constants

    repo, commit = tmp_path / "models--someone--tiny", "a" * 40
    shutil.copytree(checkpoint("act", cameras=()), repo / "snapshots" / commit)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_policy("someone/tiny", LoadSettings()).kind == "plain"
    with pytest.raises(grpo_probe.InputError, match="not a folder here"):
        load_settings(None, {"policy": "someone/else"})


def test_demos_are_a_dataset_that_lerobot_reads(cli, tmp_path):
    from lerobot.datasets import LeRobotDataset

    assert cli("demos", "--out", "d", "--episodes", 1, "--image-size", 64).status == 0
    dataset = LeRobotDataset("local/pick_place", tmp_path / "d", video_backend="pyav")
    first, last = dataset[0], dataset[len(dataset) - 1]
    assert first["observation.images.wrist"].shape == (3, 64, 64) and "boat" in first["task"]
    assert (first["observation.images.top"] - last["observation.images.top"]).abs().max() > 0.3
    assert json.loads((tmp_path / "d/meta/info.json").read_text())["fps"] == 30
    assert cli("demos", "--out", "d").status == 2


def test_the_aloha_conversion_is_lerobots_own(checkpoint):
    head = load_policy(str(checkpoint("smolvla", joints=14, adapt_to_pi_aloha=True))).policy
    chunk = torch.ones(1, 6, 14)
    converted = internals.to_aloha_actions(head.policy, chunk.clone())
    assert converted[0, 0, :3].tolist() == [1, -1, -1]


def test_lerobot_still_asks_an_env_for_its_step_limit_by_the_name_that_we_use():
    from lerobot.envs.factory import make_env

    from grpo_probe.sim.lerobot_plugin.config import PickPlaceConfig

    config = PickPlaceConfig(episode_length=7, image_size=32)
    envs = make_env(config, 1, False)[config.task][0]
    assert list(envs.call(STEP_LIMIT_ATTRIBUTE)) == [7]
    envs.close()


@pytest.mark.parametrize("kind", ["smolvla", "pi0", "pi05"])
def test_one_context_serves_a_second_sample(checkpoint, kind):
    head, env = load_policy(str(checkpoint(kind))).policy, PickPlaceEnv(cameras=True, image_size=32)
    observation = env.reset(seed=0)[0]
    head.fit_env({path: each.shape for path, each in leaves(observation)}, 6, "Pick up the boat.")
    decoder, key = Decoder("sde", steps=3, noise_level=0.5), NoiseKey(0, 0, 0, 0)
    chunk = sample_chunks(head, decoder, stack([observation]), [key], twice=True)
    (anew,) = sample_chunks(head, decoder, stack([observation]), [key._replace(is_second=True)])
    assert (chunk.second.actions == anew.actions).all() and (chunk.actions != anew.actions).any()


def fitted(folder, **settings):
    """A checkpoint's head, and three observations for it."""
    head = load_policy(str(folder), LoadSettings(**settings)).policy
    env = PickPlaceEnv(cameras=True, image_size=32)
    observations = [env.reset(seed=seed)[0] for seed in range(3)]
    for number, each in enumerate(observations):
        each["agent_pos"] = each["agent_pos"] + number
    shapes = {path: each.shape for path, each in leaves(observations[0])}
    head.fit_env(shapes, 6, "Pick up the boat.")
    return head, observations


@pytest.mark.parametrize("kind", ["smolvla", "pi0", "pi05"])
def test_rows_of_the_rollouts_context_stand_in_for_another_encode(checkpoint, kind, monkeypatch):
    head, observations = fitted(checkpoint(kind))
    decoder, keys = (
        Decoder("sde", steps=2, noise_level=0.5),
        [NoiseKey(0, n, 0, 0) for n in range(3)],
    )
    chunks = sample_chunks(head, decoder, stack(observations), keys, True, context_rows=[2, 0])
    calls = take(Calls(stack(observations), as_keys(keys), chunks), [2, 0])
    monkeypatch.delattr(type(head), "encode")
    sampled = SampledHead(head, decoder)
    seconds = sampled.second_samples(sampled.contexts_of(calls)(), calls.keys)
    assert seconds.actions == pytest.approx(calls.chunks.second.actions, abs=1e-3)


def test_a_checkpoints_padding_and_its_ticks_that_never_run_are_found(checkpoint):
    plan, execution = load_settings(
        None, SHORT | {"policy": checkpoint("pi05"), "ticks_per_replan": 3}
    )
    with open_stack(plan, execution) as loaded:
        ticks, values = loaded.frozen.cells[-1].decoder.first_ticks
    assert (ticks, values) == ((0, 1, 2, *[NEVER] * 3), (*[0] * 6, *[NEVER] * 26))


@pytest.mark.parametrize("target", ["action_out_proj", "state_proj"])
def test_on_a_lora_checkpoint_the_adapter_alone_is_read(checkpoint, tmp_path, target):
    import peft

    base = load_policy(str(checkpoint("smolvla"))).policy
    expert = {
        name.replace("_out_proj.", "_out_proj.base_layer.") for name in trainable_parameters(base)
    }
    ignored = shutil.ignore_patterns("model.*")
    tuned = shutil.copytree(checkpoint("smolvla"), tmp_path / "tuned", ignore=ignored)
    base.policy.name_or_path = str(checkpoint("smolvla"))
    lora = peft.LoraConfig(r=2, target_modules=[target], init_lora_weights=False)
    peft.get_peft_model(base.policy, lora).save_pretrained(tuned)
    settings = SHORT | {"policy": tuned, "cells": "flow-sde0.5", "skip_oracles": True}
    grpo_probe.run(**settings, out=tmp_path / "run")
    head = load_policy(str(tuned)).policy
    adapter = trainable_parameters(head)
    assert len(adapter) == 2 and all(f"{target}.lora_" in name for name in adapter)
    vectors = load_runs(tmp_path / "run").vectors["flow-sde0.5"]["grpo"]
    size = sum(each.numel() for each in adapter.values())
    assert len(vectors) == 4 and all(len(v) == size and v.any() for v in vectors.values())
    # An earlier release trained the whole expert of such a checkpoint, and that still loads whole.
    old = {n: torch.ones_like(each) for n, each in head.policy.named_parameters() if n in expert}
    save_file(old, tmp_path / "head.safetensors")
    overlay(head, tmp_path / "head.safetensors")
    assert old and all((head.policy.get_parameter(name) == 1).all() for name in old)


def test_pi0_fast_is_scored_in_one_pass_that_keeps_no_logits(checkpoint):
    head, observations = fitted(checkpoint("pi0_fast"), trust_remote_code=True)
    keys, shapes = [NoiseKey(0, seed, 0, 0) for seed in range(3)], []
    chunks = sample_chunks(head, Decoder("temperature", 1.6), stack(observations), keys)
    tokens = torch.tensor(np.stack([chunk.sample for chunk in chunks]))
    drawn = torch.tensor(np.stack([chunk.drawn for chunk in chunks]))
    context = head.encode(stack(observations))
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: shapes.append(x.shape) or x, lambda x: x
    ):
        scores = token_log_probs(head, context, tokens, drawn, temperature=1.6)
    recorded = np.stack([chunk.log_prob for chunk in chunks])
    assert scores.requires_grad and scores.detach().numpy() == pytest.approx(recorded, abs=1e-3)
    vocabulary = head.to_logits(context.last_hidden).shape[-1]
    assert shapes and not [each for each in shapes if each[-1:] == (vocabulary,)]


def test_a_model_that_the_trainer_lacks_is_refused(checkpoint):
    with pytest.raises(grpo_probe.InputError, match="RLinf has no smolvla model"):
        roll_out(policy=checkpoint("smolvla"), trainer="rlinf", **SHORT)
