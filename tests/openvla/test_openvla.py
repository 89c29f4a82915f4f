"""OpenVLA-OFT beside the stored outputs of its trainers' own code; see make_fixture.py."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import grpo_probe
from grpo_probe.errors import InputError
from grpo_probe.policies.families.token import token_log_probs
from grpo_probe.policies.loading import load_policy
from grpo_probe.policies.openvla import images
from grpo_probe.policies.settings import LoadSettings
from tests.helpers import TOYS, verify
from tests.openvla import tiny

FIRST_ACTION_TOKEN = 31744
OUTPUTS = np.load(tiny.FIXTURE / "outputs.npz")
SEEN = dict(zip(("image", "image2"), tiny.pictures(), strict=True))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tiny.build(tmp_path_factory.mktemp("oft"))


@pytest.fixture
def copy(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "copy")


def head_of(folder, dtype="float32", **model_settings):
    settings = LoadSettings(dtype=dtype, model_settings=model_settings)
    head = load_policy(str(folder), settings).policy
    head.fit_env({name: x.shape[1:] for name, x in SEEN.items()}, 7, None)
    return head


def logits_of(head):
    with torch.no_grad():
        return head.encode(SEEN | {"task_description": np.array(tiny.INSTRUCTIONS)})


def assert_equal_to(case, head, tolerance):
    logits, tokens = logits_of(head), torch.tensor(OUTPUTS[f"{case}.tokens"] - FIRST_ACTION_TOKEN)
    drawn = torch.ones_like(tokens, dtype=torch.bool)
    ours = token_log_probs(head, logits, tokens, drawn, temperature=tiny.TEMPERATURE)
    assert ours.numpy() == pytest.approx(OUTPUTS[f"{case}.log_probs"], abs=tolerance)
    assert head.to_actions(logits, tokens)[0] == pytest.approx(OUTPUTS[f"{case}.actions"], abs=1e-9)
    return logits


@pytest.mark.parametrize(("case", "cameras"), [("rlinf-float32", 1), ("rlinf-two-cameras", 2)])
def test_actions_and_log_probs_equal_rlinfs(checkpoint, case, cameras):
    head = head_of(checkpoint, num_images_in_input=cameras, libero_gripper=True)
    logits = assert_equal_to(case, head, tolerance=1e-4)
    assert (logits.argmax(dim=2).numpy() + FIRST_ACTION_TOKEN == OUTPUTS[f"{case}.greedy"]).all()


def test_in_bfloat16_they_equal_rlinfs_to_its_own_rounding(checkpoint):
    """RLinf's log-probs are in bfloat16 themselves, whose steps are 0.03 here."""
    assert_equal_to("rlinf-bfloat16", head_of(checkpoint, None, libero_gripper=True), 0.06)


def test_they_equal_simplevlas_on_its_own_pictures(checkpoint, monkeypatch):
    theirs = OUTPUTS["simplevla.shown"]
    gaps = abs(images.as_simplevla_shows_them(SEEN["image"], crops=True).astype(int) - theirs)
    assert gaps.mean() < 1.5  # of 255; the two JPEG decoders round differently
    head = head_of(checkpoint, inputs_as_in="simplevla")
    assert_equal_to("simplevla", head, tolerance=0.05)
    monkeypatch.setattr(images, "as_simplevla_shows_them", lambda *_: theirs)
    assert_equal_to("simplevla", head, tolerance=1e-4)


@pytest.mark.parametrize("name", ["projector.fc2.bias", "projector.fc9.bias"])
def test_a_missing_or_unexpected_weight_is_refused_by_name(copy, name):
    weights = load_file(copy / "model.safetensors")
    if weights.pop(name, None) is None:
        weights[name] = torch.zeros(1)
    save_file(weights, copy / "model.safetensors")
    with pytest.raises(InputError, match=name):
        head_of(copy)


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_rlinfs_own_save_loads_as_arrays_and_any_other_pickle_is_refused(checkpoint, tmp_path):
    (path := tmp_path / "actor/model_state_dict/full_weights.pt").parent.mkdir(parents=True)
    weights = load_file(checkpoint / "model.safetensors")
    weights["language_model.lm_head.weight"] = 2 * weights["language_model.lm_head.weight"]
    torch.save(weights | {"value_head.weight": torch.zeros(1)}, path)
    trained = logits_of(head_of(checkpoint, weights=str(tmp_path)))
    assert torch.equal(trained, 2 * logits_of(head_of(checkpoint)))
    torch.save(weights | {"extra": RunsCode(tmp_path / "ran")}, path)
    with pytest.raises(InputError, match="safetensors"):
        head_of(checkpoint, weights=str(path))
    assert not (tmp_path / "ran").exists()


def test_rlinfs_save_of_a_lora_training_loads_with_its_adapter(checkpoint, tmp_path):
    trained = head_of(checkpoint, is_lora=True, lora_rank=2)
    for each in trained.trainable_parameters().values():
        each.data += 0.05
    saved = {f"base_model.model.{k}": v for k, v in trained.model.stored_weights().items()}
    torch.save(saved, path := tmp_path / "full_weights.pt")
    loaded = head_of(checkpoint, weights=str(path), lora_rank=2)
    assert torch.equal(logits_of(loaded), logits_of(trained))


def test_the_stats_are_never_guessed_among_several(copy):
    path = copy / "dataset_statistics.json"
    stats = json.loads(path.read_text())
    path.write_text(json.dumps(stats | {"bridge_orig": stats[tiny.DATASET]}))
    for key in None, "libero_goal":
        with pytest.raises(InputError, match="unnorm_key"):
            head_of(copy, unnorm_key=key)
    assert (
        head_of(copy, unnorm_key="libero_spatial").found_model_settings["unnorm_key"]
        == tiny.DATASET
    )


def test_a_checkpoint_with_continuous_actions_is_refused(copy):
    (copy / "action_head--150000_checkpoint.pt").touch()
    with pytest.raises(InputError, match="action_head"):
        head_of(copy)


def on_a_toy(checkpoint, **settings):
    toy = {
        "policy": checkpoint,
        "env": f"{TOYS}/libero_shaped.py:Lift",
        "effect": 0.1,
        "workers": 1,
    }
    return toy | {"trainer": "rlinf", "batch_width": 4, "draws": 4, "dtype": "float32"} | settings


@pytest.mark.slow
def test_it_passes_every_oracle_and_gets_its_reads_and_overrides(checkpoint, tmp_path):
    settings = on_a_toy(checkpoint, seeds="0-2")
    statuses = {each.name: each.status for each in verify(**settings).oracles}
    assert {name for name, status in statuses.items() if status != "passed"} == {
        *("sde-without-noise", "own-sampler")
    }
    reads = grpo_probe.run(**settings, skip_oracles=True, out=tmp_path)
    read = reads.learnability["ar-t1.6"]["grpo"]
    assert read.cause is None or read.cause.code == "too-few-groups"
    assert {
        f"actor.model.model_path={checkpoint}",
        f"actor.model.unnorm_key={tiny.DATASET}",
        "env.train.max_episode_steps=8",
    } <= set(reads.trainer_overrides["ar-t1.6"])


@pytest.mark.parametrize("is_lora", [False, True])
@pytest.mark.slow
def test_a_pilots_export_loads_with_the_trained_logits(checkpoint, tmp_path, is_lora):
    settings = on_a_toy(checkpoint, model_settings={"is_lora": is_lora, "lora_rank": 2})
    brief = {"steps": 1, "groups": 2, "held_out_seeds": 10, "eval_every": 0, "skip_anchor": True}
    result = grpo_probe.train(**settings, **brief, skip_oracles=True, out=tmp_path)
    trained = head_of(tmp_path, **settings["model_settings"])
    assert all(("lora_" in name) == is_lora for name in trained.trainable_parameters())
    export = tmp_path / result.exports["last"][0].path
    exported = head_of(checkpoint, lora_path=str(export)) if is_lora else head_of(export)
    assert torch.equal(logits_of(exported), logits_of(trained))
    assert not torch.equal(logits_of(exported), logits_of(head_of(checkpoint)))
