"""π0 and π0.5 beside RLinf's own model class."""

import json
import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import grpo_probe
from benchmarks import gpu_memory
from grpo_probe.decoders.noise import NoiseKey, as_keys
from grpo_probe.decoders.settings import Decoder
from grpo_probe.errors import InputError
from grpo_probe.policies.families import family_of_kind
from grpo_probe.policies.loading import load_policy
from grpo_probe.policies.settings import LoadSettings
from tests.helpers import TOYS, verify
from tests.openvla.tiny import INSTRUCTIONS, pictures
from tests.rlinf.tiny_pi import their_model

ROUNDING = 5e-3  # the last bit of a step in float32 can tip a rounding to bfloat16
TOLERANCE = 1e-4  # of a call's log-prob
FLOW = family_of_kind("flow")
SEEN = dict(zip(("image", "image2"), pictures(), strict=True))
SEEN["state"] = np.linspace(0, 0.4, 16, dtype=np.float32).reshape(2, 8)
OBSERVATIONS = SEEN | {"task_description": np.array(INSTRUCTIONS)}


def head_of(folder, **settings):
    head = load_policy(str(folder), LoadSettings(**settings)).policy
    head.fit_env({name: x.shape[1:] for name, x in SEEN.items()}, 7, None)
    return head


@torch.no_grad()
def our_chunks(head, decoder):
    decoder = replace(decoder, first_ticks=FLOW.first_ticks(head, OBSERVATIONS))
    key = NoiseKey(0, 3, 0, 1, 0)  # the same for both rows, as RLinf has one noisy step a batch
    return FLOW.sample(head, decoder, head.encode(OBSERVATIONS), as_keys([key, key]))


def their_actions(model, chunks, mode="train"):
    """From the same noise, which is worked out from our path."""
    path = torch.tensor(np.stack([each.sample for each in chunks]))
    noises, step = [path[:, 0], *[0 * path[:, 0]] * model.config.num_steps], 0
    if mode == "train":
        means, (step,) = chunks.step_means.numpy(), np.flatnonzero(chunks[0].drawn)
        noises[1 + step] = (path[:, step + 1] - torch.tensor(means[:, step])) / chunks.step_stds[
            0, step
        ].item()
    names = "main_images", "wrist_images", "states"
    seen = dict(zip(names, map(torch.tensor, SEEN.values()), strict=True))
    seen |= {"task_descriptions": INSTRUCTIONS, "extra_view_images": None}
    with (
        mock.patch.object(model, "sample_noise", side_effect=noises),
        mock.patch("random.randint", return_value=int(step)),
    ):
        return model.predict_action_batch(seen, mode=mode)


@pytest.mark.parametrize("name", ["pi0_libero", "pi05_libero"])
@pytest.mark.parametrize("steps", [3, 4, 10])
def test_actions_and_log_probs_equal_rlinfs(checkpoints, name, steps):
    precision, head = torch.get_float32_matmul_precision(), head_of(checkpoints[name])
    assert torch.get_float32_matmul_precision() == precision
    assert head.found_model_settings == {"config_name": name}
    model = their_model(checkpoints[name], name, num_steps=steps)
    chunks = our_chunks(head, Decoder("onestep", steps=steps, noise_level=0.5, ticks=5))
    actions, result = their_actions(model, chunks)
    assert np.stack([each.actions for each in chunks]) == pytest.approx(
        actions.numpy(), abs=ROUNDING
    )
    ours = [each.log_prob.sum() for each in chunks]
    # Their training scores our own path about its own mean, so a wrong mean of ours shows.
    stored = result["forward_inputs"] | {
        "chains": torch.tensor(np.stack([c.sample for c in chunks]))
    }
    scored = model.default_forward(stored)["logprobs"].sum(dim=(1, 2))
    assert ours == pytest.approx(scored.tolist(), abs=TOLERANCE)
    with mock.patch.object(head, "velocity", lambda *given, v=head.velocity: 1.001 * v(*given)):
        off = our_chunks(head, Decoder("onestep", steps=steps, noise_level=0.5, ticks=5))
    scored = model.default_forward(stored | {"chains": off.sample})["logprobs"].sum(dim=(1, 2))
    assert abs(off.log_prob.sum(axis=1) - scored.detach().numpy()).max() > 5 * TOLERANCE
    theirs = {key for key, each in model.named_parameters() if each.requires_grad}
    assert head.trainable_parameters().keys() == {key for key in theirs if ".lm_head." not in key}


@pytest.fixture
def copy(checkpoints, tmp_path):
    return shutil.copytree(checkpoints["pi05_libero"], tmp_path / "copy")


def test_weights_that_rlinf_would_leave_random_are_refused_by_name(copy):
    weights = load_file(copy / "model.safetensors")
    with pytest.raises(InputError, match="config_name"):
        head_of(copy, model_settings={"config_name": "pi0_libero"})
    save_file({f"model.{k}": v for k, v in weights.items()}, copy / "model.safetensors")
    with pytest.raises(InputError, match=r"action_in_proj\.weight"):
        head_of(copy)
    del weights["action_out_proj.bias"]
    save_file(weights, copy / "model.safetensors")
    with pytest.raises(InputError, match=r"action_out_proj\.bias"):
        head_of(copy)


def test_jax_weights_and_other_norm_stats_are_refused_with_the_fix(copy):
    (copy / "physical-intelligence/libero").rename(copy / "physical-intelligence/maniskill")
    with pytest.raises(InputError, match="config_name"):
        head_of(copy)
    (copy / "model.safetensors").unlink()
    (copy / "params").mkdir()
    with pytest.raises(InputError, match="convert_jax_model_to_pytorch"):
        head_of(copy)


def test_the_configs_data_settings_are_followed_as_rlinf_follows_them(checkpoints, tmp_path):
    folder = shutil.copytree(checkpoints["pi0_libero"], tmp_path / "copy")
    usual_stats = folder / "physical-intelligence/libero/norm_stats.json"
    stats = json.loads(usual_stats.read_text())
    stats["norm_stats"]["actions"]["std"] = [0.4] * 7
    (folder / "mine").mkdir()
    (folder / "mine/norm_stats.json").write_text(json.dumps(stats))
    data, euler = (
        {"repo_id": "mine", "extra_delta_transform": False},
        Decoder("euler", steps=4, ticks=5),
    )
    usual, ours = (
        our_chunks(head_of(folder, model_settings=each), euler)
        for each in ({}, {"openpi_data": data})
    )
    theirs = their_actions(their_model(folder, "pi0_libero", data, num_steps=4), ours, "eval")[0]
    assert ours.actions == pytest.approx(theirs.numpy(), abs=4 * ROUNDING)
    assert abs(usual.actions - ours.actions).max() > 20 * ROUNDING
    by_path = {"norm_stats_path": str(folder / "mine"), "extra_delta_transform": False}
    named = our_chunks(head_of(folder, model_settings={"openpi_data": json.dumps(by_path)}), euler)
    assert np.array_equal(named.actions, ours.actions)
    with pytest.raises(InputError, match="openpi_data"):
        head_of(folder, model_settings={"openpi_data": {"state_space": "16d"}})


def test_a_tokenizer_that_cannot_be_fetched_names_where_to_put_it(checkpoints, monkeypatch):
    monkeypatch.setattr("openpi.shared.download.maybe_download", mock.Mock(side_effect=OSError))
    with pytest.raises(InputError, match=r"RLinf/openpi_tokenizer.*OPENPI_DATA_HOME"):
        head_of(checkpoints["pi05_libero"])


def test_a_full_size_pi05_fits_each_card_unless_its_backbone_is_trained(checkpoints, tmp_path):
    expert, whole = (gpu_memory.pi05(tmp_path, train_expert_only=each) for each in (True, False))
    fits = [gpu_memory.fit_on(card_gb, expert) for card_gb in gpu_memory.CARDS_GB]
    assert [each.shortfall for each in fits] == [None] * 3
    assert fits[0].gradient_batch < fits[2].gradient_batch == 16
    for card_gb in 24, 48:
        shortfall = gpu_memory.fit_on(card_gb, whole).shortfall
        assert shortfall.model_settings == {"train_expert_only": True}
    assert whole.memory.lighter_update == pytest.approx(expert.memory.update, rel=0.05)


def on_a_toy(checkpoint):
    toy = {
        "policy": checkpoint,
        "env": f"{TOYS}/libero_shaped.py:Lift",
        "effect": 0.1,
        "workers": 1,
    }
    return toy | {"trainer": "rlinf", "batch_width": 2, "draws": 2, "flow_steps": 3}


def test_it_passes_every_oracle(checkpoints):
    oracles = verify(**on_a_toy(checkpoints["pi05_libero"]), seeds="0-1").oracles
    assert {each.name for each in oracles if each.status != "passed"} == {"cold-tokens"}


def test_rlinf_loads_a_pilots_export_with_the_trained_actions(checkpoints, tmp_path):
    brief = {"steps": 1, "groups": 2, "held_out_seeds": 10, "eval_every": 0, "skip_anchor": True}
    settings = on_a_toy(base := checkpoints["pi05_libero"]) | {"learning_rate": 0.01}
    result = grpo_probe.train(**settings, **brief, skip_oracles=True, out=tmp_path)
    euler = Decoder("euler", steps=4, ticks=5)
    before, after = (our_chunks(head_of(each), euler) for each in (base, tmp_path))
    model = their_model(tmp_path / result.exports["last"][0].path, "pi05_libero", num_steps=4)
    theirs = their_actions(model, after, mode="eval")[0].numpy()
    assert np.stack([each.actions for each in after]) == pytest.approx(theirs, abs=ROUNDING)
    assert abs(np.stack([each.actions for each in before]) - theirs).max() > 4 * ROUNDING
