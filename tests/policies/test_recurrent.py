import numpy as np
import pytest
import torch

import grpo_probe
from grpo_probe.arrays import take
from grpo_probe.errors import InputError
from grpo_probe.policies.sampling import SampledHead
from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.plan.collection import Coverage
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.rollout.engine import LocalEngine, Wanted
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.rollout.read_objective import CallBatch, read_objective
from grpo_probe.probe.rollout.stack import open_stack
from grpo_probe.sim.start import Start
from tests.helpers import TOYS, roll_out, stored_rows, toy, verify
from tests.toys import recurrent

CELLS = {
    "Gaussian": "gaussian-std1.0",
    "Flow": "flow-sde0.5",
    "Tokens": "ar-t1.0",
    "Plain": "sampled",
}


def on(name, **settings):
    cells = CELLS.get(name, "sampled")
    return toy(f"{TOYS}/recurrent.py:{name}", cells=cells, max_ticks=6) | settings


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.slow
def test_rows_ignore_the_width_the_workers_and_a_resume(name, tmp_path):
    """These heads use no matrix product, so not even their last bits depend on the width."""
    reads = grpo_probe.run(**on(name, seeds="0-1"), out=tmp_path)
    assert reads.oracles and all(each.status != "failed" for each in reads.oracles)
    assert all(not each.lacks_evidence for each in reads.learnability[CELLS[name]].values())
    grpo_probe.run(tmp_path, seeds="0-3", skip_oracles=True, workers=1)
    other = roll_out(**on(name, seeds="0-3", batch_width=3, workers=2))
    rewards = {key: row["reward"] for key, row in stored_rows(tmp_path).items()}
    assert {key: row["reward"] for key, row in other.items()} == pytest.approx(rewards, rel=1e-5)


def episode_of(name):
    with open_stack(*load_settings(None, on(name))) as stack:
        cell = next(each for each in stack.frozen.cells if each.is_stochastic)
        (episode,) = LocalEngine(stack).results([Job(cell, Start(1), 1)], Wanted(calls=True))
        return SampledHead(stack.policies[cell.policy], cell.decoder), episode.calls


def test_each_call_gets_the_state_that_a_plain_loop_would_give_it():
    head, calls = episode_of("Gaussian")
    state = head.policy.initial_state(1)
    for row in range(len(calls)):
        call = take(calls, [row])
        assert isinstance(call.observations["grpo_probe memory"], torch.Tensor)
        mean, state = head.policy.encode(call.observations["seen"], state)
        assert torch.allclose(head.contexts_of(call)().mean, mean[:, None])
    assert state["calls"].item() == len(calls) == 6


@pytest.mark.parametrize("name", ["Gaussian", "Flow", "Tokens"])
def test_the_gradient_equals_finite_differences_with_each_calls_state_held(name):
    head, calls = episode_of(name)

    def objective():
        return sum(read_objective(METHODS["grpo"], Coverage(), CallBatch(head, calls))).sum()

    weights = head.policy.mix, head.policy.first
    for weight, gradient in zip(weights, torch.autograd.grad(objective(), weights), strict=True):
        differences = np.zeros(weight.shape)
        for index in np.ndindex(weight.shape):
            for step, sign in (0.002, 1), (-0.004, -1), (0.002, 0):
                weight.data[index] += step
                differences[index] += sign * objective().item() / 0.004
        assert gradient.abs().min() > 0
        assert gradient.numpy() == pytest.approx(differences, rel=0.02, abs=0.01)


def test_a_pilot_trains_a_recurrent_head(tmp_path):
    settings = on("Gaussian", out=tmp_path, skip_oracles=True, eval_every=0)
    result = grpo_probe.train(**settings, steps=8, groups=8, held_out_seeds=40)
    assert result.passed and result.held_out["gaussian-std1.0"]["reward"].ci95[0] > 0


@pytest.mark.parametrize(
    ("name", "settings", "named"),
    [
        ("Hides", {}, "policy.memory.hidden from"),
        ("Hides", {"accept_noise_floor": True}, "policy.memory.hidden from"),
        ("HidesBehindItsNoise", {}, "policy.memory.hidden from"),
        ("HidesBehindEntropy", {}, "earlier calls"),
    ],
)
def test_hidden_state_is_named_and_nothing_excuses_it(name, settings, named, tmp_path):
    reads = grpo_probe.run(**on(name, **settings), out=tmp_path)
    failed = next(each for each in reads.oracles if each.status == "failed")
    assert reads.advice.decision == "invalid"
    assert named in failed.detail and "initial_state(batch)" in failed.detail
    assert "owns_noise" not in failed.detail


def test_a_policy_that_only_draws_its_own_noise_is_not_said_to_have_a_state(tmp_path):
    reads = grpo_probe.run(**on("OnlyCounts"), out=tmp_path)
    assert all(each.status != "failed" for each in reads.oracles)


def test_a_state_with_the_layers_first_is_refused():
    class LayersFirst(recurrent.Gaussian):
        def initial_state(self, batch):
            return torch.zeros(2, batch, 4)

    with pytest.raises(InputError, match="first axis"):
        verify(**on("Gaussian") | {"policy": LayersFirst()})
