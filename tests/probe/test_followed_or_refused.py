"""A setting of RLinf's that changes the policy or its tasks is followed, or refused."""

import json

import numpy as np
import pytest
import torch

from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.decoders.settings import Decoder
from grpo_probe.decoders.tokens import among_the_top
from grpo_probe.errors import InputError
from grpo_probe.policies.families import family_of_decoder
from grpo_probe.policies.sampling import sample_chunks
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.trainers import load_trainer_config
from grpo_probe.probe.trainers.rlinf.composing import composed
from tests.helpers import TOYS, toy, verify
from tests.probe.test_trainer_config import checkpoint, config, overrides_in, reads_of  # noqa: F401
from tests.toys.learnable import LopsidedTokens

TOKENS = "model/flow", "model/tokens"
pytestmark = pytest.mark.usefixtures("checkpoint")


def in_the_model(text):
    return "2048\n  model: {", f"2048\n  model: {{{text}, "


@pytest.fixture
def edited(request):
    return request.getfixturevalue("config")


def plan_of(path, **flags):
    return load_settings(None, {"trainer_config": path} | flags)[0]


@pytest.mark.parametrize(
    ("edits", "key", "flag"),
    [
        ([in_the_model("openpi: {use_dsrl: true}")], "use_dsrl", "--policy"),
        ([in_the_model("is_lora: true, lora_path: /adapter")], "lora_path", "--policy"),
        ([in_the_model("openpi: {noise_method: flow_noise}")], "noise_method", "--solver"),
        ([in_the_model("openpi: {noise_method: flow_cps}")], "noise_method", "--solver"),
        ([in_the_model("openpi: {ignore_last: true}")], "ignore_last", "--solver"),
        ([in_the_model("openpi: {noise_level: 0}")], "noise_level", "--noise-levels"),
        ([("  train:\n", "  train:\n    libero_variant: plus\n")], "libero_variant", "--env"),
        (
            [TOKENS, ("{temperature_train", "{do_sample: false, temperature_train")],
            "do_sample",
            "--temperatures",
        ),
    ],
)
def test_what_cannot_be_followed_is_refused_with_the_flag_that_stands_in(edited, edits, key, flag):
    with pytest.raises(InputError, match=f"{key} is .*{flag} "):
        plan_of(edited(*edits))


def test_a_variant_of_libero_in_the_environment_is_refused(edited, monkeypatch):
    monkeypatch.setenv("LIBERO_TYPE", "pro")
    with pytest.raises(InputError, match="LIBERO_TYPE"):
        plan_of(edited())


def test_a_sampler_that_stands_in_replaces_the_configs(edited):
    path = edited(in_the_model("openpi: {noise_method: flow_noise, ignore_last: true}"))
    openpi = composed(path, overrides_in(reads_of(path, solver="onestep"))).actor.model.openpi
    assert (openpi.noise_method, openpi.ignore_last) == ("flow_sde", False)


def test_a_noise_schedule_is_probed_where_it_stands_and_then_held_there(edited):
    path = edited(in_the_model("openpi: {noise_anneal: true, noise_params: [0.8, 0.4, 60]}"))
    assert plan_of(path).noise_levels == (0.8,)
    path = edited(("max_steps: 40}", "max_steps: 40, resume_dir: /runs/global_step_30}"))
    openpi = composed(path, overrides_in(reads_of(path))).actor.model.openpi
    assert (openpi.noise_anneal, openpi.noise_level) == (False, 0.6)


def test_the_data_settings_reach_the_model_and_other_ones_reach_the_config(edited):
    path = edited(in_the_model("openpi_data: {repo_id: my/data}"))
    assert plan_of(path).model_settings["openpi_data"] == {"repo_id": "my/data"}
    assert overrides_in(reads_of(path)) == []
    reads = reads_of(path, model_settings=['openpi_data={"repo_id": "it\'s mine"}'])
    assert composed(path, overrides_in(reads)).actor.model.openpi_data == {"repo_id": "it's mine"}


def test_a_tokens_log_prob_does_not_jump_as_it_leaves_the_top_k():
    logits = torch.tensor([[1, 0.501, 0.5, 0], [1, 0.499, 0.5, 0]])
    chances = among_the_top(logits, 2, torch.tensor([1, 1])).softmax(-1)[:, 1]
    assert chances.tolist() == pytest.approx([0.3775] * 2, abs=1e-3)


def test_a_quoted_number_is_not_multiplied_as_text(edited):
    with pytest.raises(InputError, match="multiply"):
        plan_of(edited(("group_size: 8", "group_size: '8'")))


def test_a_greedy_top_k_is_refused(edited):
    with pytest.raises(InputError, match=r"top.k"):
        plan_of(edited(TOKENS, ("{temperature_train", "{top_k: 1, temperature_train")))


def test_top_k_is_followed_by_the_plan_the_sampler_and_the_gradient(edited):
    assert (
        plan_of(edited(TOKENS, ("{temperature_train", "{top_k: 50, temperature_train"))).top_k == 50
    )
    head, decoder = LopsidedTokens(), Decoder("temperature", 1.6, top_k=2)
    keys, seen = [NoiseKey(0, 0, 0, draw) for draw in range(4000)], np.zeros((4000, 2), np.float32)
    chunks = sample_chunks(head, decoder, seen, keys)
    best = head.logits.detach()[0].topk(2)
    expected = torch.zeros(5).scatter(0, best.indices, (best.values / 1.6).softmax(0))
    shares = np.bincount(chunks.sample[:, 0], minlength=5) / 4000
    assert shares == pytest.approx(expected.numpy(), abs=0.025) and np.count_nonzero(shares) == 2
    scores = family_of_decoder(decoder).log_probs(head, decoder, head.encode(seen), chunks, 0)
    assert scores.detach().numpy() == pytest.approx(chunks.log_prob)
    head.logits.data.neg_()  # an update may push a drawn token out of the top
    assert (
        family_of_decoder(decoder)
        .log_probs(head, decoder, head.encode(seen), chunks, 0)
        .isfinite()
        .all()
    )
    assert verify(**toy(f"{TOYS}/learnable.py:LopsidedTokens", "Aim", top_k=2, seeds="0")).passed


def test_a_config_with_no_limit_sets_no_budget(edited):
    read = load_trainer_config(edited(("1000, max_steps: 40", "-1, max_steps: -1")))
    assert (read.train_episodes, read.train_batch) == (None, 512)


@pytest.mark.parametrize("file", ["grpo.yaml", "model/flow.yaml"])
def test_aliases_that_stand_for_millions_of_values_are_refused_at_the_limit(edited, file):
    lines = ["a0: &a0 [1, 1, 1]", *(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]" for n in range(1, 9))]
    with (edited().parent / file).open("a") as opened:
        opened.write("\n".join(lines))
    with pytest.raises(InputError, match=f"{file}.* 20,000 values"):
        load_trainer_config(edited())


def test_an_earlier_layout_is_refused_once_with_the_flags_that_probe_it(tmp_path):
    (tmp_path / "old.yaml").write_text(
        "runner: {max_epochs: 7}\n"
        "algorithm: {group_size: 4, num_group_envs: 5, rollout_epoch: 3}\n"
        "env: {train: {simulator_type: libero, task_suite_name: libero_object, num_envs: 20}}\n"
        "actor: {checkpoint_load_path: my sft}\n"
    )
    with pytest.raises(InputError) as refusal:
        load_trainer_config(tmp_path / "old.yaml")
    assert str(refusal.value).endswith(
        "--trainer rlinf --reward success --policy 'my sft' --env libero --env-kwargs "
        "task=libero_object --draws 4 --train-batch 60 --train-episodes 420"
    )


@pytest.mark.parametrize(
    ("saved", "given", "ticks"), [(50, None, 10), (50, 25, 25), (1, None, None)]
)
def test_a_lerobot_checkpoint_runs_on_libero_as_lerobot_evaluates_it(tmp_path, saved, given, ticks):
    config_text = f'{{"type": "smolvla", "input_features": {{}}, "n_action_steps": {saved}}}'
    (tmp_path / "config.json").write_text(config_text)
    (tmp_path / "model.safetensors").touch()
    flags = {"policy": tmp_path, "env": "lerobot:libero", "ticks_per_replan": given}
    assert load_settings(None, flags)[0].ticks_per_replan == ticks


@pytest.mark.parametrize(
    ("saved", "flags", "steps"),
    [
        ({"type": "smolvla", "num_steps": 4}, {}, 4),
        ({"type": "pi05", "num_inference_steps": 5}, {}, 5),
        ({"type": "smolvla", "num_steps": 4}, {"flow_steps": 10}, 10),
        ({"type": "diffusion", "num_inference_steps": 50}, {}, 10),
    ],
)
def test_a_lerobot_flow_is_evaluated_with_its_own_steps(tmp_path, saved, flags, steps):
    (tmp_path / "config.json").write_text(json.dumps(saved | {"input_features": {}}))
    (tmp_path / "model.safetensors").touch()
    assert load_settings(None, flags | {"policy": tmp_path})[0].flow_steps == steps
