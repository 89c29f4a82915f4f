"""A large head takes the batches that fit, steps down if memory runs out, or is refused at once."""

import json
import shlex

import pytest
import torch

import grpo_probe
from benchmarks import gpu_memory
from grpo_probe.arrays import from_bfloat16
from grpo_probe.policies.memory import BatchSize, peak_bytes
from grpo_probe.probe.store.reading import load_runs
from grpo_probe.sim import memory
from grpo_probe.sim.memory import PoolSize, size_for_renderers
from grpo_probe.training.grpo.learner import Learner
from tests.helpers import TOYS, by_code, flags, toy, verify

GB = 1e9


def on(head, **settings):
    policy = f"{TOYS}/large.py:{head}"
    return toy(policy, "Aim", cells="gaussian-std1.0", skip_oracles=True, max_envs=8) | settings


@pytest.fixture
def free(monkeypatch):
    return lambda size: monkeypatch.setattr(memory, "free_bytes", lambda: size)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_the_peak_counts_what_is_kept_for_the_backward_pass_and_no_views(device):
    weight = torch.ones(1000, device=device, requires_grad=True)

    def work():
        x = weight.expand(250, -1)
        for _ in range(10):
            x = x.tanh().view(-1)

    with torch.no_grad():
        assert peak_bytes(work) == 2e6
    assert peak_bytes(work) == 10e6


def test_renderers_leave_most_of_the_gpu_to_the_policy():
    most = PoolSize(16, 64)
    assert size_for_renderers(most, 1, 70 * GB) == most
    assert size_for_renderers(most, 10, 70 * GB) == PoolSize(16, 35)
    assert size_for_renderers(most, 1, 8 * GB) == PoolSize(4, 64)


@pytest.mark.slow
def test_a_full_size_openvla_is_refused_and_fits_with_an_adapter(tmp_path):
    whole, adapted = (gpu_memory.openvla(tmp_path, is_lora=each) for each in (False, True))
    assert whole.weight_bytes == pytest.approx(15.08 * GB, rel=0.001)
    assert 4 * whole.memory.lighter.values == adapted.weight_bytes - whole.weight_bytes
    for card_gb in gpu_memory.CARDS_GB:
        shortfall = gpu_memory.fit_on(card_gb, whole).shortfall
        assert shortfall.needed_gb > 140
        assert shortfall.model_settings == {"is_lora": True}
    fits = [gpu_memory.fit_on(card_gb, adapted) for card_gb in (48, 80)]
    assert [each.shortfall for each in fits] == [None, None]
    assert 1 <= fits[0].micro_batch < fits[1].micro_batch < 16


def test_the_gradient_batch_follows_the_free_memory_and_a_resume_keeps_it(free, tmp_path):
    def batch_of(folder, **settings):
        grpo_probe.run(**on("Large", **settings), out=folder)
        return json.loads((folder / "learnability.json").read_text())["gradient_batches"]

    free(0.1 * GB)
    assert batch_of(tmp_path / "tight", seeds="0") == {"gaussian-std1.0": 1}
    free(10 * GB)
    assert batch_of(tmp_path / "tight", seeds="0-1") == {"gaussian-std1.0": 1}
    assert batch_of(tmp_path / "roomy", seeds="0") == {"gaussian-std1.0": 2}


def test_a_pilot_that_cannot_fit_is_refused_before_any_episode_with_what_would_fit(
    cli, free, tmp_path
):
    free(0.13 * GB)
    status, _, err = cli("train", *flags(on("Large", skip_oracles=None, out="t")))
    assert status == 2 and "--model-settings is_lora=true" in err and not (tmp_path / "t").exists()
    (update,) = [c for c in verify(**on("Large", seeds="0")).oracles if c.status == "failed"]
    assert update.name == "update" and "is_lora=true" in update.detail


def test_next_names_the_adapter_that_fits_and_says_so(free, tmp_path):
    free(0.13 * GB)
    advice = grpo_probe.run(
        **on("Large", seeds="0-19", draws=8, goal="return", batch_width=16), out=tmp_path
    ).advice
    assert by_code(advice.coded_reasons)["pilot-does-not-fit"].figures["needed_gb"] > 0.13
    words = shlex.split(advice.command)
    assert words[1] == "train" and words[words.index("--model-settings") + 1] == "is_lora=true"


def test_reads_step_down_when_memory_runs_out_and_give_the_same_vectors(tmp_path):
    found = []
    for head in "RunsOut", "Small":
        grpo_probe.run(**on(head, env=f"{TOYS}/envs.py:Reach", seeds="0-1"), out=tmp_path / head)
        vectors = load_runs(tmp_path / head).vectors["gaussian-std1.0"]["grpo"]
        found.append({key: from_bfloat16(each) for key, each in vectors.items()})
    assert len(found[0]) == 8
    for key, vector in found[1].items():
        assert found[0][key] == pytest.approx(vector, rel=0.01)


def test_a_pilot_steps_down_and_a_resume_begins_where_it_got_to(cli, tmp_path):
    def trained(head, steps, out):
        settings = on(head, skip_oracles=None, groups=4, held_out_seeds=10, eval_every=0)
        status, text, err = cli(
            "train",
            *flags(settings),
            "--steps",
            steps,
            "--out",
            out,
            "--learning-rate",
            0.01,
            "--json",
            "--skip-oracles",
        )
        assert status == 0, err
        return [each["actor/pg_loss"] for each in json.loads(text)["curve"]], err.count("ran out")

    assert trained("RunsOut", 1, "tight")[1] == 8  # from 512 to 2
    losses, steps_down = trained("RunsOut", 2, "tight")
    assert steps_down == 0 and losses == pytest.approx(trained("Small", 2, "roomy")[0], abs=1e-6)


def test_a_probe_is_refused_if_no_gradient_fits_and_runs_without_one(free, tmp_path):
    free(0.05 * GB)
    with pytest.raises(grpo_probe.InputError, match="--learnability actions"):
        grpo_probe.run(**on("Large", seeds="0"), out=tmp_path)
    assert not grpo_probe.run(
        **on("Large", seeds="0"), learnability="actions", out=tmp_path
    ).not_run


def test_a_rounded_gradient_counts_once_if_memory_runs_out_as_its_master_takes_it(monkeypatch):
    weights = {"weight": torch.nn.Parameter(torch.ones(1, dtype=torch.bfloat16))}
    learner = Learner(weights, {"weight": torch.ones(1)}, lag=0)

    def runs_out_once(_):
        monkeypatch.undo()
        raise torch.OutOfMemoryError("CUDA out of memory.")

    def differentiate(_):
        learner.optimiser.zero_grad()
        (4 * weights["weight"]).sum().backward()

    with learner.updating(0.1):
        monkeypatch.setattr(torch.Tensor, "float", runs_out_once)
        (size := BatchSize(2)).run(differentiate)
        (master,) = learner.optimiser.param_groups[0]["params"]
        assert (size.size, master.grad.item()) == (1, 4)


def test_verify_fails_a_head_whose_gradient_would():
    checks = {each.name: each.status for each in verify(**on("Detached", seeds="0")).oracles}
    assert {name for name, status in checks.items() if status == "failed"} == {"gradient", "update"}
