"""Each vector against a closed form or finite differences, and its mean against zero."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from grpo_probe.arrays import from_bfloat16, to_bfloat16
from grpo_probe.decoders import noise
from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies.gradients import GradientSample
from grpo_probe.policies.sampling import sample_chunks, sample_chunks_twice
from grpo_probe.probe.cells import Cell
from grpo_probe.probe.plan import Plan
from grpo_probe.probe.rollout.action_features import ActionFeatures, flat_state
from grpo_probe.probe.rollout.episode import Call, Episode, Job
from grpo_probe.probe.rollout.vectors import Collector
from grpo_probe.sim.start import Start
from tests.toys.learnable import LopsidedFlow, LopsidedPlain, LopsidedTokens

TOKENS = Decoder("temperature", temperature=1.6)
SDE = Decoder("sde", steps=4, noise_level=0.5)
ODE = Decoder("heun", steps=4)


class NonlinearFlow:
    noise_shape = (1, 2)

    def __init__(self):
        self.weights = nn.Parameter(torch.tensor([0.7, -0.4, 0.3]))

    def encode(self, observations):
        return self.weights[2] * torch.as_tensor(observations)[:, None]

    def velocity(self, context, x, t):
        return self.weights[0] * x + self.weights[1] * torch.tanh(x + t) + context

    def to_actions(self, context, x):
        return x


def calls_of(policy, decoder, count):
    """Calls at one observation, so that a mean over them is a mean given the observation."""
    keys = [NoiseKey(0, 0, 0, draw) for draw in range(count)]
    observations = np.tile(np.float32([1.5, -0.5]), (count, 1))
    chunks = sample_chunks_twice(policy, decoder, observations, keys)
    return list(map(Call, observations, keys, chunks))


def vectors_of(policy, decoder, method, episodes):
    """One vector for each list of calls."""
    cell, typical = Cell("c", "p", decoder, None, 8), calls_of(policy, decoder, 50)
    pool = SimpleNamespace(env_info=lambda: SimpleNamespace(has_cameras=False))
    stack = SimpleNamespace(policies={"p": policy}, frozen=SimpleNamespace(plan=Plan()), pool=pool)
    job = Job(cell, Start(0), 0)
    features = ActionFeatures([np.zeros(2), np.ones(2)], [call.chunk for call in typical], 1000)
    collector, found = Collector(stack, cell, [method], features), []
    for calls in episodes:
        collector.add_calls(episode := Episode(job, 0, waiting_calls=calls), is_over=True)
        found.append(episode.vectors[method])
    return np.array(found)


def finite_differences(head, function):
    gradient = []
    for direction in 1e-2 * torch.eye(3):
        sides = []
        for sign in 1, -1:
            head.weights.data += sign * direction
            sides.append(function())
            head.weights.data -= sign * direction
        gradient.append((sides[0] - sides[1]) / 2e-2)
    return np.array(gradient)


def velocity_at(head, call, x, t):
    with torch.no_grad():
        context = head.encode(call.observation[None])
        return head.velocity(context, torch.tensor(x)[None], t)[0].double().numpy()


def test_the_grpo_vector_of_tokens_is_one_hot_less_the_probabilities_over_the_temperature():
    head = LopsidedTokens()
    calls = calls_of(head, TOKENS, 5)
    probabilities = (head.logits / 1.6).softmax(-1).detach().numpy()
    expected = sum(np.eye(5)[call.chunk.sample] - probabilities for call in calls) / 1.6
    assert vectors_of(head, TOKENS, "grpo", [calls])[0] == pytest.approx(expected.ravel(), abs=1e-5)


@pytest.mark.parametrize("solver", ["sde", "onestep"])
def test_the_grpo_vector_of_an_sde_is_the_gradient_of_its_paths_log_density(solver):
    head, decoder = NonlinearFlow(), Decoder(solver, steps=4, noise_level=0.5)
    calls = calls_of(head, decoder, 3)

    def log_density():
        total = 0.0
        for call in calls:
            for step in np.flatnonzero(call.chunk.drawn).tolist():
                t, (x, landed) = 1 - step / 4, call.chunk.sample[step : step + 2]
                sigma_squared, v = 0.25 * t / max(1 - t, 0.25), velocity_at(head, call, x, t)
                mean = x - (v + sigma_squared / (2 * t) * (x + (1 - t) * v)) / 4
                total -= np.square(landed - mean).sum() / (2 * sigma_squared / 4)
        return total

    (vector,) = vectors_of(head, decoder, "grpo", [calls])
    assert vector == pytest.approx(finite_differences(head, log_density), rel=2e-3, abs=2e-3)


@pytest.mark.parametrize("decoder", [SDE, ODE])
def test_the_fpo_vector_is_the_gradient_of_the_second_samples_loss_less_the_chunks(decoder):
    head = NonlinearFlow()
    calls = calls_of(head, decoder, 3)

    def loss_gap():
        total = 0.0
        for call in calls:
            stream = noise.stream(call.key, noise.Domain.FLOW_MATCHING)
            for t in 1, 0.75, 0.5, 0.25:
                shared = stream.standard_normal((1, 2), np.float32)
                for sign, chunk in (1, call.chunk.second.actions), (-1, call.chunk.actions):
                    v = velocity_at(head, call, (1 - t) * chunk + t * shared, t)
                    total += sign * t**2 * np.square(v - (shared - chunk)).mean()
        return total

    (vector,) = vectors_of(head, decoder, "fpo", [calls])
    assert vector == pytest.approx(finite_differences(head, loss_gap), rel=2e-3, abs=2e-3)


def test_the_actions_vector_changes_sign_when_the_two_samples_swap():
    head, decoder = LopsidedPlain(), Decoder("plain")
    calls = calls_of(head, decoder, 4)
    swapped = [
        c._replace(chunk=type(c.chunk)(c.chunk.second.actions, second=c.chunk)) for c in calls
    ]
    ours, theirs = vectors_of(head, decoder, "actions", [calls, swapped])
    assert ours.any() and ours == pytest.approx(-theirs)


@pytest.mark.parametrize(
    ("head", "decoder", "method"),
    [
        (LopsidedTokens, TOKENS, "grpo"),
        (LopsidedTokens, TOKENS, "actions"),
        (NonlinearFlow, SDE, "grpo"),
        (NonlinearFlow, Decoder("cps", steps=4, noise_level=0.5), "grpo"),
        (NonlinearFlow, SDE, "fpo"),
        (NonlinearFlow, ODE, "fpo"),
        (LopsidedFlow, ODE, "actions"),
        (LopsidedPlain, Decoder("plain"), "actions"),
    ],
)
def test_a_vectors_mean_is_zero_given_the_observation(head, decoder, method):
    head = head()
    calls = calls_of(head, decoder, 4000)
    vectors = vectors_of(head, decoder, method, [calls[n::100] for n in range(100)])
    standard_errors = vectors.std(axis=0) / 10
    assert standard_errors.any() and (np.abs(vectors.mean(axis=0)) <= 4 * standard_errors).all()


@pytest.mark.parametrize(("head", "decoder"), [(LopsidedTokens, TOKENS), (NonlinearFlow, SDE)])
def test_the_second_sample_leaves_the_first_alone_and_differs_from_it(head, decoder):
    calls = calls_of(head := head(), decoder, 20)
    observations, keys, twice = zip(*calls, strict=True)
    once = sample_chunks(head, decoder, np.stack(observations), keys)
    assert np.array_equal([chunk.actions for chunk in once], [chunk.actions for chunk in twice])
    assert any(not np.array_equal(chunk.actions, chunk.second.actions) for chunk in twice)


def test_a_gradient_sample_holds_the_gradient_of_one_tensor_at_a_time():
    layers = nn.Sequential(*(nn.Linear(30, 30) for _ in range(6)))
    parameters, held = dict(layers.named_parameters()), []

    def count_gradients(_):
        held.append(sum(each.grad is not None for each in parameters.values()))

    for parameter in parameters.values():
        parameter.register_hook(count_gradients)
    inputs = torch.ones(2, 30)
    sampled = GradientSample(parameters, 500).of_sum(layers(row).sum() for row in inputs)
    assert len(held) > 12 and max(held) == 0
    whole = torch.autograd.grad(layers(inputs).sum(), [parameters[n] for n in sorted(parameters)])
    flat = torch.cat([each.flatten() for each in whole]).numpy()
    chosen = np.sort(np.random.default_rng(0).choice(len(flat), 500, replace=False))
    assert sampled == pytest.approx(flat[chosen], abs=1e-5)


def test_stored_values_keep_their_range_and_two_digits():
    values = np.array([0, 1e-30, -3.14159, 2e30, np.inf, np.nan])
    stored = from_bfloat16(to_bfloat16(values))
    assert stored[:4] == pytest.approx(values[:4], rel=4e-3, abs=0) and np.isnan(stored[4:]).all()


def test_an_image_counts_as_a_coarse_grid():
    image = np.zeros((8, 8, 3), np.uint8)
    image[:2, 6:] = 255
    state = flat_state({"pixels": image, "agent_pos": np.array([7.0])})
    assert len(state) == 17 and state[0] == 7 and np.flatnonzero(state[1:]).tolist() == [3]
