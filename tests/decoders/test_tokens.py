import numpy as np
import pytest
import torch
from scipy import special, stats

from grpo_probe.decoders.tokens import choose, sample_tokens

LOGITS = torch.tensor([1.0, 0.0, -torch.inf, 2.0, -1.0])


def sample(temperature, batch=20_000, max_tokens=1, stop_token=None, logits=LOGITS):
    rng = np.random.default_rng(0)
    return sample_tokens(
        lambda tokens: logits.expand(batch, -1),
        lambda size: torch.from_numpy(rng.random((batch, size))),
        batch=batch,
        max_tokens=max_tokens,
        stop_token=stop_token,
        temperature=temperature,
    )


@pytest.mark.parametrize("temperature", [0.5, 1.0, 1.6])
def test_samples_log_probs_and_entropy_follow_the_tempered_softmax(temperature):
    result = sample(temperature)
    expected = special.softmax(LOGITS.double().numpy() / temperature)
    tokens = result.tokens[:, 0].numpy()
    assert np.bincount(tokens) / len(tokens) == pytest.approx(expected, abs=0.01)
    assert 2 not in tokens
    assert result.log_prob[:, 0].numpy() == pytest.approx(np.log(expected[tokens]))
    assert result.entropy[0, 0].item() == pytest.approx(stats.entropy(expected))


@pytest.mark.parametrize("temperature", [0, 1e-9])
def test_greedy_is_the_cold_limit(temperature):
    result = sample(temperature, batch=100)
    assert (result.tokens == 3).all() and not result.log_prob.any() and not result.entropy.any()


def test_nothing_is_drawn_after_the_stop_token():
    result = sample(1.0, batch=200, max_tokens=6, stop_token=0)
    for tokens, drawn, log_prob, _ in zip(*result, strict=True):
        length = [*tokens.tolist(), 0].index(0) + 1
        assert drawn.tolist() == [position < length for position in range(6)]
        assert not tokens[length:].any() and not log_prob[length:].any()
        assert (log_prob[:length] < 0).all()


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("logits", [[0.0, torch.nan], [-torch.inf, -torch.inf]])
def test_logits_that_are_no_distribution_are_marked(temperature, logits):
    assert sample(temperature, batch=2, logits=torch.tensor(logits)).log_prob.isnan().all()


def test_a_large_vocabulary_is_sampled_by_the_same_law():
    legal, shares = [3, 700, 701, 4999], torch.tensor([0.1, 0.2, 0.3, 0.4], dtype=torch.float64)
    log_probs = torch.full((3000, 5000), -torch.inf, dtype=torch.float64)
    log_probs[:, legal] = shares.log()
    generator = torch.Generator().manual_seed(0)
    chosen = choose(log_probs, lambda size: torch.rand(3000, size, generator=generator))
    assert (chosen.bincount()[legal] / 3000).tolist() == pytest.approx(shares.tolist(), abs=0.03)
