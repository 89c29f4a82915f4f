import itertools

import numpy as np
import pytest
from scipy import special

from grpo_probe.arrays import from_bfloat16, to_bfloat16
from grpo_probe.probe.analysis.signal import agreement as module
from grpo_probe.probe.analysis.signal.agreement import Group, agreement


def groups_of(rewards, vectors):
    """From (groups, draws) rewards and (groups, draws, size) vectors."""
    advantages = rewards - rewards.mean(axis=1, keepdims=True)
    return [
        Group(a, list(to_bfloat16(v))) for a, v in zip(advantages, vectors, strict=True) if a.any()
    ]


@pytest.mark.parametrize("size", [3, 40])
def test_z_and_p_are_those_of_every_shuffle_counted_by_hand(size):
    rng = np.random.default_rng(0)
    vectors = from_bfloat16(to_bfloat16(rng.normal(size=(4, 3, size)) * rng.exponential(size=size)))
    groups = groups_of(rng.normal(size=(4, 3)) + vectors[..., 0], vectors)

    def cosines(advantages):
        updates = [a @ v / np.linalg.norm(a @ v) for a, v in zip(advantages, vectors, strict=True)]
        return sum(first @ second for first, second in itertools.combinations(updates, 2))

    shuffles = itertools.product(*(itertools.permutations(g.advantages) for g in groups))
    null = np.array([cosines(np.array(each)) for each in shuffles])
    found = agreement(groups, level=0.001)
    assert found.z == pytest.approx((null[0] - null.mean()) / null.std(), abs=0.15)
    assert found.p == pytest.approx(np.mean(null >= null[0]), abs=0.04)


def test_reading_in_blocks_gives_the_same_result(monkeypatch):
    rng = np.random.default_rng(1)
    vectors = rng.normal(size=(30, 4, 20))
    groups = groups_of(rng.normal(size=(30, 4)) + 2 * vectors[..., 0], vectors)
    whole = agreement(groups, 0.01)
    monkeypatch.setattr(module, "_EPISODES_PER_BLOCK", 28)
    blocks = agreement(groups, 0.01)
    assert blocks[:2] == pytest.approx(whole[:2], abs=0.011) and whole.z > 2
    assert blocks.null_z95 == pytest.approx(whole.null_z95, abs=0.011)
    assert whole.null_z95 == pytest.approx((-1.96, 1.96), abs=0.5)


def test_agreement_within_each_group_alone_is_not_a_signal():
    """Each start has its own good direction, so nothing carries from one start to the next."""
    rng = np.random.default_rng(2)
    vectors = rng.normal(size=(60, 8, 30))
    own, shared = rng.normal(size=(60, 30, 1)), np.ones((60, 30, 1))
    assert agreement(groups_of((vectors @ own)[..., 0], vectors), 0.01).p > 0.05
    assert agreement(groups_of((vectors @ shared)[..., 0], vectors), 0.01).p < 0.01


@pytest.mark.parametrize("lucky_are_short", [True, False])
def test_the_level_holds_when_luck_sets_the_length_and_the_noise_is_lopsided(lucky_are_short):
    rng, p_values = np.random.default_rng(3), []
    for _ in range(200):
        is_lucky = rng.random((30, 8)) < 0.25
        calls = np.where(is_lucky == lucky_are_short, 1, 12)[..., None]
        vectors = rng.binomial(calls, 0.1, (30, 8, 10)) - 0.1 * calls
        p_values.append(agreement(groups_of(is_lucky.astype(float), vectors), 0.05).p)
    assert np.mean(np.array(p_values) <= 0.05) <= 0.09  # 5%, and the luck of 200 probes


@pytest.mark.parametrize("is_sorted", [False, True])
def test_tokens_that_were_never_sampled_are_no_signal(is_sorted):
    """Each call pushes them down a little, so they count calls, and lucky episodes are short."""
    rng, zs = np.random.default_rng(4), []
    for _ in range(10):
        probabilities = special.softmax(rng.normal(0, 4, 2000))
        probabilities = np.sort(probabilities) if is_sorted else probabilities
        is_lucky = rng.random((60, 8)) < 0.3
        calls = np.where(is_lucky, 3, 12)
        vectors = rng.multinomial(calls, probabilities) - calls[..., None] * probabilities
        zs.append(agreement(groups_of(is_lucky.astype(float), vectors), 0.05).z)
    assert abs(np.mean(zs)) < 1


def test_the_level_holds_when_a_confident_head_repeats_its_episodes():
    rng, p_values = np.random.default_rng(6), []
    for _ in range(40):
        groups = []
        for tokens in rng.random((120, 8, 5)) < 0.1:
            numbers = {}
            episodes = np.array([numbers.setdefault(t.tobytes(), len(numbers)) for t in tokens])
            rewards = (rng.random(8) < 0.1)[episodes]
            vectors = (tokens.sum(axis=1, keepdims=True) - 0.5) * [1.0, -1.0]
            for group in groups_of(1.0 * rewards[None], vectors[None]):
                groups.append(group._replace(episodes=episodes))
        p_values.append(agreement(groups, 0.05).p)
    assert np.mean(np.array(p_values) <= 0.05) <= 0.125  # 5%, and the luck of 40 probes


def test_a_layer_with_small_gradients_still_counts():
    rng = np.random.default_rng(5)
    vectors = rng.normal(size=(60, 8, 128))
    rewards = vectors[..., 64:].sum(axis=-1)
    vectors[..., :64] *= 10
    assert agreement(groups_of(rewards, vectors), 0.001).p < 0.001
