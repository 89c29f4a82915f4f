import numpy as np
from scipy import stats

from grpo_probe.decoders.noise import Domain, NoiseKey, stream

KEY = NoiseKey(policy_seed=0, seed=3, replan=2, draw=1)


def test_a_stream_is_a_function_of_its_key():
    first = stream(KEY, Domain.TOKENS).random(8)
    stream(KEY._replace(draw=5), Domain.TOKENS).random(100)
    assert np.array_equal(first, stream(KEY, Domain.TOKENS).random(8))


def test_no_two_keys_or_domains_share_a_number():
    streams = [
        stream(NoiseKey(*key), domain).random(64)
        for key in np.ndindex(3, 3, 3, 3)
        for domain in Domain
    ]
    assert len(np.unique(streams)) == 64 * len(streams)


def test_the_first_numbers_of_neighbouring_draws_are_independent_normals():
    keys = (KEY._replace(draw=draw) for draw in range(4000))
    values = np.array([stream(key, Domain.FLOW_START).standard_normal() for key in keys])
    assert stats.kstest(values, "norm").pvalue > 0.01
    assert abs(np.corrcoef(values[:-1], values[1:])[0, 1]) < 0.05
