"""Only the sampled values that change a tick which runs enter a log-prob."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.decoders.settings import NEVER, Decoder
from grpo_probe.policies.acting import of_each_value
from grpo_probe.policies.families import family_of_decoder
from grpo_probe.policies.families.token import token_log_probs
from grpo_probe.policies.sampling import sample_chunks, trial_first_ticks
from tests.toys.vla_shaped import PaddedFlow, PaddedGaussian, PaddedTokens

SDE, GAUSSIAN = Decoder("sde", steps=3, noise_level=0.5), Decoder("gaussian", noise_level=1.0)
TOKENS = Decoder("temperature", temperature=1.0)
OBSERVATIONS = np.zeros((4, 2), np.float32)
N = NEVER


def flow_with(shape, to_actions):
    members = {"noise_shape": shape, "to_actions": lambda self, context, x: to_actions(x)}
    return type("Head", (PaddedFlow,), members)()


def sampled(head, decoder, observations=OBSERVATIONS):
    decoder = replace(decoder, first_ticks=trial_first_ticks(head, decoder, OBSERVATIONS))
    keys = [NoiseKey(0, 0, 0, draw) for draw in range(len(observations))]
    return decoder, sample_chunks(head, decoder, observations, keys)


@pytest.mark.parametrize(
    ("shape", "to_actions", "expected"),
    [
        ((3, 3), lambda x: x[:, :2, 1:], [[N, 0, 0], [N, 1, 1], [N, N, N]]),
        ((3, 2), lambda x: x.transpose(1, 2)[..., :2], [[0, 1], [0, 1], [N, N]]),
        ((6,), lambda x: x.view(-1, 2, 3)[..., :2], [0, 0, N, 1, 1, N]),
        ((2, 3), lambda x: x @ torch.eye(3)[:, :2], [[0, 0, N], [1, 1, N]]),
        ((2, 2), lambda x: x.sum(dim=1, keepdim=True).repeat(1, 5, 1), [[0, 0], [0, 0]]),
        ((2, 3), lambda x: (x[:, :1, :2] / 2).asin(), [[0, 0, N], [N, N, N]]),
        ((1, 3), lambda x: (x[..., :2] > 0.9).float(), [[0, 0, N]]),
        ((1, 3), lambda x: x.numpy()[..., :2].clip(-0.01, 0.01), [[0, 0, N]]),
    ],
)
def test_each_value_gets_the_first_tick_that_it_changes(shape, to_actions, expected):
    found = trial_first_ticks(flow_with(shape, to_actions), SDE, OBSERVATIONS)
    assert of_each_value(found).tolist() == expected


def test_an_sdes_log_prob_is_that_of_the_values_that_act_and_can_be_cut_at_any_tick():
    head = flow_with((4, 5), lambda x: x[..., :2])
    decoder, chunks = sampled(head, replace(SDE, ticks=3))
    stds = chunks.step_stds[..., None, None]
    densities = stats.norm.logpdf(chunks.sample[:, 1:], chunks.step_means, stds)
    assert chunks.log_prob == pytest.approx(densities[:, :, :3, :2].sum(axis=(2, 3)), abs=1e-4)
    family, ticks = family_of_decoder(decoder), np.array([1, 3, 2, 1])
    cut = family.cut(chunks, ticks)
    expected = [each[:, :n, :2].sum(axis=(1, 2)) for each, n in zip(densities, ticks, strict=True)]
    assert cut.log_prob == pytest.approx(np.array(expected), abs=1e-4)
    scores = sum(family.log_probs(head, decoder, head.encode([0] * 4), cut, n) for n in range(3))
    assert scores.detach().numpy() == pytest.approx(cut.log_prob, abs=1e-4)
    scores = scores[0]
    (gradient,) = torch.autograd.grad(scores.sum(), head.mean)
    assert gradient.nonzero().tolist() == [[0, 0], [0, 1]]


def test_a_gaussians_log_prob_leaves_out_padding_and_the_ticks_that_never_run():
    decoder, chunks = sampled(PaddedGaussian(), replace(GAUSSIAN, ticks=3))
    chunk = chunks[0]
    densities = stats.norm.logpdf(chunk.sample, 0, 0.1)[:3, :2].sum(axis=1)
    assert chunk.log_prob == pytest.approx(densities, abs=1e-4)
    cut = family_of_decoder(decoder).ended(chunks, np.array([2, 3, 3, 3]))[0]
    assert cut.drawn.tolist() == [True, True, False] and cut.log_prob[2] == 0


def test_actions_that_no_sample_changes_are_an_error_and_not_a_mask():
    with pytest.raises(RuntimeError):
        trial_first_ticks(flow_with((2, 3), torch.zeros_like), SDE, OBSERVATIONS)


@pytest.mark.parametrize("stop_token", [None, 7])
def test_tokens_of_padding_and_of_later_ticks_are_no_terms(stop_token):
    head = PaddedTokens()
    head.stop_token = stop_token
    _, (chunk, *_) = sampled(head, replace(TOKENS, ticks=2))
    assert np.flatnonzero(chunk.drawn).tolist() == [0, 1, 8, 9]
    assert chunk.log_prob.sum() == pytest.approx(4 * np.log(1 / 5))


def test_a_token_that_later_ones_are_conditioned_on_acts_through_them():
    class Plans(PaddedTokens):
        def next_logits(self, context, tokens):
            return super().next_logits(context, tokens) + tokens.sum(1, True) * torch.eye(5)[0] / 99

    _, (chunk, *_) = sampled(Plans(), replace(TOKENS, ticks=2))
    assert np.flatnonzero(chunk.drawn).tolist() == list(range(10))


def test_a_value_that_acts_only_in_some_states_counts_there():
    class Gated(PaddedGaussian):
        def encode(self, observations):
            return torch.as_tensor(observations)

        def mean_and_std(self, seen):
            return super().mean_and_std(len(seen))

        def to_actions(self, seen, x):
            return x[..., :2] + seen[:, None, :1] * x[..., 2:4]

    _, (still, moving) = sampled(Gated(), GAUSSIAN, np.float32([[0, 0], [1, 0]]))
    assert still.acts.sum() == 20 * 2 and moving.acts.sum() == 20 * 4 and moving.acts[:, :4].all()


def test_logits_after_a_rows_end_cannot_spoil_its_gradient():
    class Stops(PaddedTokens):
        def next_logits(self, context, tokens):
            has_ended = (tokens == 4).any(dim=1, keepdim=True)
            return super().next_logits(context, tokens).masked_fill(has_ended, -torch.inf)

    head, tokens = Stops(), torch.tensor([[4, 4], [1, 2]])
    drawn = torch.tensor([[True, False], [True, True]])
    scores = token_log_probs(head, None, tokens, drawn, temperature=1.0)
    (gradient,) = torch.autograd.grad(scores.sum(), head.logits)
    assert (
        gradient[1].tolist() == pytest.approx([-0.2, -0.2, 0.8, -0.2, -0.2]) and scores[0, 1] == 0
    )
