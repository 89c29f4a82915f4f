"""Each vector against a closed form or finite differences, and its mean against zero."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from grpo_probe.arrays import concatenate, from_bfloat16, take, to_bfloat16
from grpo_probe.decoders import noise
from grpo_probe.decoders.noise import NoiseKey, as_keys
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies.chunk import Calls
from grpo_probe.policies.sampling import SampledHead, sample_chunks
from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.collection import Coverage, VectorRecipe
from grpo_probe.probe.rollout.action_features import ActionFeatures, flat_states
from grpo_probe.probe.rollout.collecting import HeldCalls
from grpo_probe.probe.rollout.episode import Episode, Job
from grpo_probe.probe.rollout.read_objective import replan_weights
from grpo_probe.probe.rollout.vectors import Collector
from grpo_probe.sim.start import Start
from grpo_probe.training.grpo.batches import scorer
from tests.toys.learnable import LopsidedFlow, LopsidedPlain, LopsidedTokens

TOKENS = Decoder("temperature", temperature=1.6)
SDE = Decoder("sde", steps=4, noise_level=0.5)
ODE = Decoder("heun", steps=4)
EVERYTHING = Coverage()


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


def calls_of(policy, decoder, count, twice=True, keys=None):
    """Calls at one observation, so that a mean over them is a mean given the observation."""
    keys = keys or [NoiseKey(0, 0, 0, draw) for draw in range(count)]
    observations = np.tile(np.float32([1.5, -0.5]), (count, 1))
    chunks = sample_chunks(policy, decoder, observations, keys, twice)
    return Calls(observations, as_keys(keys), chunks)


def vectors_of(policy, decoder, method, episodes, coverage=EVERYTHING, batch=64):
    """One vector for each of these batches of calls, which are equally long."""
    typical = calls_of(policy, decoder, 50).chunks
    features = ActionFeatures(np.array([[0, 0], [1, 1]]), typical, typical.second, 1000)
    recipe, cell = VectorRecipe({method: coverage}, batch), Cell("c", "p", decoder, None, 8)
    collector = Collector(SampledHead(policy, decoder), recipe, lambda: features)
    held, seats = HeldCalls(collector, cell, len(episodes)), np.arange(len(episodes))
    by_seat = {seat: Episode(Job(cell, Start(0), 0), 0) for seat in seats.tolist()}
    every_call, length = concatenate(episodes), len(episodes[0])
    for replan in range(length):
        if len(held.full_seats(seats)):
            held.fold(by_seat)
        held.add(seats, take(every_call, seats * length + replan), 0 * seats)
    held.fold(by_seat)
    return np.array([episode.vectors[method] for episode in by_seat.values()])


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


def velocity_at(head, observation, x, t):
    with torch.no_grad():
        context = head.encode(observation[None])
        return head.velocity(context, torch.tensor(x)[None], t)[0].double().numpy()


def test_the_grpo_vector_of_tokens_is_one_hot_less_the_probabilities_over_the_temperature():
    head = LopsidedTokens()
    calls = calls_of(head, TOKENS, 5)
    probabilities = (head.logits / 1.6).softmax(-1).detach().numpy()
    expected = sum(np.eye(5)[chunk.sample] - probabilities for chunk in calls.chunks) / 1.6
    assert vectors_of(head, TOKENS, "grpo", [calls])[0] == pytest.approx(expected.ravel(), abs=1e-5)


@pytest.mark.parametrize("solver", ["sde", "onestep"])
def test_the_grpo_vector_of_an_sde_is_the_gradient_of_its_paths_log_density(solver):
    head, decoder = NonlinearFlow(), Decoder(solver, steps=4, noise_level=0.5)
    calls = calls_of(head, decoder, 3)

    def log_density():
        total = 0.0
        for seen, chunk in zip(calls.observations, calls.chunks, strict=True):
            for step in np.flatnonzero(chunk.drawn).tolist():
                t, (x, landed) = 1 - step / 4, chunk.sample[step : step + 2]
                sigma_squared, v = 0.25 * t / max(1 - t, 0.25), velocity_at(head, seen, x, t)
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
        for row, (seen, key) in enumerate(
            zip(calls.observations, calls.keys.tolist(), strict=True)
        ):
            first, second = calls.chunks.actions[row], calls.chunks.second.actions[row]
            for step, t in enumerate([1, 0.75, 0.5, 0.25]):
                stream = noise.stream(NoiseKey(*key), noise.Domain.FLOW_MATCHING)
                if offset := (step - int(stream.integers(4))) % 4:
                    stream.bit_generator.advance(offset << 32)
                shared = stream.standard_normal((1, 2), np.float32)
                for sign, chunk in (1, second), (-1, first):
                    v = velocity_at(head, seen, (1 - t) * chunk + t * shared, t)
                    total += sign * t**2 * np.square(v - (shared - chunk)).mean()
        return total

    (vector,) = vectors_of(head, decoder, "fpo", [calls])
    assert vector == pytest.approx(finite_differences(head, loss_gap), rel=2e-3, abs=2e-3)


def test_the_actions_vector_changes_sign_when_the_two_samples_swap():
    head, decoder = LopsidedPlain(), Decoder("plain")
    calls = calls_of(head, decoder, 4)
    swapped = replace(calls.chunks, actions=calls.chunks.second.actions)
    swapped = replace(swapped, second=replace(swapped.second, actions=calls.chunks.actions))
    swapped = replace(calls, chunks=swapped)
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
    vectors = vectors_of(
        head, decoder, method, [take(calls, slice(n, None, 100)) for n in range(100)]
    )
    standard_errors = vectors.std(axis=0) / 10
    assert standard_errors.any() and (np.abs(vectors.mean(axis=0)) <= 4 * standard_errors).all()


@pytest.mark.parametrize(("head", "decoder"), [(LopsidedTokens, TOKENS), (NonlinearFlow, SDE)])
def test_the_second_sample_leaves_the_first_alone_and_differs_from_it(head, decoder):
    calls = calls_of(head := head(), decoder, 20)
    once, twice = sample_chunks(head, decoder, calls.observations, calls.keys), calls.chunks
    assert np.array_equal(once.actions, twice.actions)
    assert not np.array_equal(twice.actions, twice.second.actions)


@pytest.mark.parametrize(("decoder", "method"), [(SDE, "grpo"), (ODE, "fpo"), (SDE, "actions")])
def test_a_vector_depends_on_neither_the_gradient_batch_nor_when_the_second_sample_is_drawn(
    decoder, method
):
    head = NonlinearFlow()
    (whole,) = vectors_of(head, decoder, method, [calls_of(head, decoder, 7)])
    (in_pairs,) = vectors_of(head, decoder, method, [calls_of(head, decoder, 7, False)], batch=2)
    assert whole.any() and in_pairs == pytest.approx(whole, rel=1e-3, abs=1e-4)


def test_a_keyed_sample_of_replans_and_steps_has_the_whole_vector_as_its_mean():
    head, half = NonlinearFlow(), Coverage(replan_stride=2, step_stride=2)
    calls = calls_of(head, SDE, 5, keys=[NoiseKey(0, 0, replan, 0) for replan in range(5)])
    # The same chunks, under the keys of many starts.
    rekeyed = [
        replace(calls, keys=as_keys([NoiseKey(0, n, r, 0) for r in range(5)])) for n in range(300)
    ]
    sampled, (whole,) = (
        vectors_of(head, SDE, "grpo", rekeyed, half),
        vectors_of(head, SDE, "grpo", [calls]),
    )
    distinct = np.unique(sampled.round(3), axis=0)
    assert len(distinct) == 4 and distinct.mean(axis=0) == pytest.approx(whole, abs=2e-3)
    assert (np.abs(sampled.mean(axis=0) - whole) < 4 * sampled.std(axis=0) / 300**0.5).all()


def test_a_wider_stride_reads_some_of_the_same_replans_and_always_the_first():
    def read(stride, seed):
        keys = as_keys([NoiseKey(0, seed, replan, 0) for replan in range(33)])
        return set(np.flatnonzero(replan_weights(Coverage(replan_stride=stride), keys)))

    for seed in range(20):
        assert {0} < read(16, seed) < read(2, seed) and len(read(16, seed)) == 3


def test_the_read_and_the_trainer_differentiate_one_log_prob():
    head = NonlinearFlow()
    calls = calls_of(head, SDE, 3)
    scores = scorer(SampledHead(head, SDE), METHODS["grpo"])(calls)
    assert scores.detach().numpy() == pytest.approx(calls.chunks.log_prob)
    (gradient,) = torch.autograd.grad(scores.sum(), head.weights)
    assert vectors_of(head, SDE, "grpo", [calls])[0] == pytest.approx(gradient.numpy(), rel=1e-4)


def test_the_read_and_the_trainer_differentiate_one_flow_matching_loss():
    head, decoder = NonlinearFlow(), Decoder("euler", steps=1)  # so both take the same time
    calls, score = calls_of(head, decoder, 3), scorer(SampledHead(head, decoder), METHODS["fpo"])
    seconds = replace(calls, chunks=calls.chunks.second)
    (gradient,) = torch.autograd.grad((score(calls) - score(seconds)).sum(), head.weights)
    assert vectors_of(head, decoder, "fpo", [calls])[0] == pytest.approx(gradient.numpy(), rel=1e-4)


def test_stored_values_keep_their_range_and_two_digits():
    values = np.array([0, 1e-30, -3.14159, 2e30, np.inf, np.nan])
    stored = from_bfloat16(to_bfloat16(values))
    assert stored[:4] == pytest.approx(values[:4], rel=4e-3, abs=0) and np.isnan(stored[4:]).all()


def test_an_image_counts_as_a_coarse_grid():
    image = np.zeros((8, 8, 3), np.uint8)
    image[:2, 6:] = 255
    (state,) = flat_states({"pixels": image[None], "agent_pos": np.array([[7.0]])})
    assert len(state) == 17 and state[0] == 7 and np.flatnonzero(state[1:]).tolist() == [3]
