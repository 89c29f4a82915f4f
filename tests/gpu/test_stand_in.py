"""Each family on a stand-in for CUDA, and the mistakes that the stand-in catches."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies import devices
from grpo_probe.policies.loading import load_policy
from grpo_probe.policies.sampling import sample_chunks, trial_first_ticks
from grpo_probe.policies.settings import LoadSettings
from tests.gpu import cases
from tests.gpu.heads import Lstm
from tests.gpu.stand_in import stand_in_gpu
from tests.openvla import tiny


@pytest.fixture
def gpu():
    with stand_in_gpu() as stand_in:
        yield stand_in


def there(*shape):
    return torch.ones(shape, device="cuda")


def through_an_lstm():
    head = Lstm("cuda")
    head.encode(np.ones((1, 4)), head.initial_state(1))[0].sum().backward()


MISTAKES = {
    "a sum": lambda: there(2) + torch.ones(2),
    "a sum in place": lambda: torch.zeros(()).add_(there(2).sum()),
    "a view": lambda: there(2, 2).T[0] * torch.ones(2),
    "a result": lambda: there(2).exp().double() @ torch.ones(2).double(),
    "a mask": lambda: there(2).where(torch.ones(2, dtype=torch.bool), 0.0),
    "a join": lambda: torch.cat([there(2), torch.ones(2)]),
    "a layer": lambda: torch.nn.Linear(2, 2).cuda()(torch.ones(1, 2)),
    "a layer left behind": lambda: torch.nn.Linear(2, 2)(there(1, 2)),
    "an index": lambda: torch.ones(3)[there(2).long()],
    "a gather": lambda: there(3).gather(0, torch.tensor([1])),
    "a scattered write": lambda: there(3).__setitem__(np.array([0, 1]), torch.ones(2)),
    "to NumPy": lambda: there(2).numpy(),
    "into NumPy": lambda: np.asarray(there(2)),
    "a gradient": lambda: torch.autograd.grad((x := there(2).requires_grad_()).sum(), x)[0].numpy(),
    "an LSTM's backward pass": through_an_lstm,
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_it_catches_a_mistake_that_cuda_would(gpu, mistake):
    with pytest.raises((RuntimeError, TypeError), match=r"same device|to numpy|cudnn RNN"):
        MISTAKES[mistake]()


def test_it_allows_what_cuda_allows_and_counts_the_copies_and_waits(gpu):
    x = torch.ones(3).cuda()
    x[1:] = torch.zeros(2)
    total = (x[np.array([0, 1])] * torch.tensor(2.0)).sum()
    assert total.device == torch.device("cuda:0") and total.item() == 2
    assert x.cpu().numpy().tolist() == [1, 0, 0]
    assert gpu.counts == {"to the GPU": 3, "to the host": 1, "waits": 1}


LONG_CASES = ("bundled tokens", "bundled flow", "OpenVLA-OFT")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.slow) if n in LONG_CASES else n for n in cases.CASES]
)
def test_a_family_is_probed_and_trained_there(gpu, name, tmp_path):
    settings = cases.settings_of(name, tmp_path)
    assert cases.probe(settings, tmp_path / "run", skip_oracles=name == "OpenVLA-OFT")
    if name != "plain":
        cases.train(settings, tmp_path / "pilot", 1, method="fpo" if name == "flow" else "grpo")
    assert gpu.counts["to the GPU"] and gpu.counts["to the host"]


def test_openvlas_tokens_take_a_few_copies_and_are_those_of_one_at_a_time(
    gpu, tmp_path, monkeypatch
):
    head = load_policy(str(tiny.build(tmp_path)), LoadSettings(device="cuda")).policy
    seen = {"image": tiny.pictures()[0], "task_description": np.array(tiny.INSTRUCTIONS)}
    head.fit_env({"image": (256, 256, 3)}, 7, None)
    decoder, keys = (
        Decoder("temperature", 1.6, ticks=5, top_k=50),
        [NoiseKey(0, 0, 0, n) for n in (0, 1)],
    )
    decoder = replace(decoder, first_ticks=trial_first_ticks(head, decoder, seen))

    def sampled():
        gpu.counts.clear()
        chunks = sample_chunks(head, decoder, seen, keys)
        return chunks, gpu.counts["to the GPU"], gpu.counts["to the host"] + gpu.counts["waits"]

    together, *few = sampled()
    monkeypatch.delattr(type(head), "chunk_logits")
    in_turn, *many = sampled()
    assert max(few) <= 10 and min(many) > 100
    for field in "actions", "drawn", "log_prob", "entropy", "first_ticks":
        assert getattr(together, field) == pytest.approx(getattr(in_turn, field), abs=1e-12)


def test_a_pass_is_strictly_deterministic_unless_an_operation_cannot_be(gpu):
    def differentiate(has_a_kernel):
        modes.append("warns" if torch.is_deterministic_algorithms_warn_only_enabled() else "strict")
        if not has_a_kernel and modes[-1] == "strict":
            torch.zeros(2).put_(torch.tensor([0, 0]), torch.ones(2))

    modes = []
    with devices.torch_settings(1):
        for has_a_kernel in True, False, True:
            devices.repeatably(lambda has=has_a_kernel: differentiate(has))
    assert modes == ["strict", "strict", "warns", "strict"]


@pytest.mark.slow
def test_the_gpus_own_tests_fail_without_one_and_need_few_packages(tmp_path):
    absent = "av cloudpickle hydra lerobot msgpack mujoco pytest ray tensorboard websockets"
    for name in absent.split():
        (tmp_path / f"{name}.py").write_text("raise ImportError(__name__)")
    code = (
        "from pathlib import Path; from tests.gpu import cases, __main__ as all_of_them\n"
        "settings = cases.settings_of('tokens', None) | {'device': 'cpu'}\n"
        "cases.probe(settings, Path('run')); cases.train(settings, Path('pilot'), 1)\n"
        "all_of_them.main()"
    )
    env = os.environ | {"PYTHONPATH": f"{tmp_path}:{cases.ROOT}", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 1 and "need a GPU" in done.stderr.splitlines()[-1], done.stderr
