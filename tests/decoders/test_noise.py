import numpy as np
import pytest
from scipy import stats

from grpo_probe.decoders.bulk_noise import usual_normals
from grpo_probe.decoders.noise import Domain, NoiseKey, as_keys, normals, stream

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


@pytest.mark.parametrize(
    ("count", "shape"), [(4, (3, 5)), (5000, (1,)), (5000, (4, 8)), (300, (33,))]
)
def test_a_batchs_noise_equals_each_keys_own_stream(count, shape):
    keys = [NoiseKey(2**63 + 3, 2**40 + n, n, n % 7, n * 2**19, n % 3 == 2) for n in range(count)]
    keys += keys[-1:] * 3
    own = [stream(key, Domain.GAUSSIAN).standard_normal(shape, np.float32) for key in keys]
    assert normals(as_keys(keys), Domain.GAUSSIAN, shape).tobytes() == np.array(own).tobytes()


def test_drawing_in_bulk_is_right_for_most_streams_and_knows_for_which():
    keys, counters = np.split(
        np.random.default_rng(0).integers(2**63, size=(2000, 6), dtype="u8"), [2], 1
    )
    draws, is_right = usual_normals(keys, counters, 4)
    streams = (np.random.Philox(key=k, counter=c) for k, c in zip(keys, counters, strict=True))
    own = np.array([np.random.Generator(each).standard_normal(4, np.float32) for each in streams])
    assert is_right.mean() > 0.92 and np.array_equal(draws[is_right], own[is_right])
