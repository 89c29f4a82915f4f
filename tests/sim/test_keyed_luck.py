"""Draws from torch's global generator follow from each slot's seed."""

import numpy as np
import pytest
import torch
from scipy import stats

from grpo_probe.sim.batched.keyed_luck import KeyedLuck, generator_states


def drawn(draw, seeds, tick=0, slots=None):
    """What each of these slots gets, and how many calls that took."""
    luck, values, calls = KeyedLuck(len(seeds), "cpu"), torch.zeros(len(seeds), 2), []
    luck.seeds, luck.tick = torch.tensor(seeds), tick

    def write(some):
        calls.append(1)
        values[some] = draw(len(some)).float()

    luck.for_slots("test", luck.all_slots if slots is None else torch.tensor(slots), write)
    return values.numpy(), len(calls)


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda n: torch.rand(n, 2), stats.uniform()),
        (lambda n: torch.rand_like(torch.empty(n, 2)), stats.uniform()),
        (lambda n: torch.empty(n, 2).uniform_(-1, 3), stats.uniform(-1, 4)),
        (lambda n: torch.randn(n, 2), stats.norm()),
        (lambda n: torch.normal(2.0, 3.0, (n, 2)), stats.norm(2, 3)),
        (lambda n: torch.normal(torch.ones(n, 2), torch.tensor(0.5)), stats.norm(1, 0.5)),
        (lambda n: torch.randint(-2, 3, (n, 2)) + torch.rand(n, 2), stats.uniform(-2, 5)),
        (lambda n: torch.randint(4, (n, 2)) + torch.rand(n, 2), stats.uniform(0, 4)),
    ],
)
def test_a_draw_keeps_its_law_over_seeds_and_ticks_and_takes_one_call(draw, law):
    before = generator_states("cpu")
    (now, calls), (later, _) = (drawn(draw, range(4000), tick) for tick in (0, 1))
    assert calls == 1 and generator_states("cpu") == before
    assert stats.kstest(np.ravel([now, later]), law.cdf).pvalue > 0.001
    columns = np.column_stack([now, later, np.roll(now, 1, axis=0)])
    assert np.abs(np.corrcoef(columns.T) - np.eye(6)).max() < 0.06


def redraws_the_low_ones(count):
    values = torch.rand(count, 2)
    is_low = values[:, 0] < 0.5
    if is_low.any():
        values[is_low] = 1 + torch.rand(int(is_low.sum()), 2)
    return values


@pytest.mark.parametrize(
    "draw",
    [
        lambda n: torch.randn(n, 2),
        redraws_the_low_ones,
        lambda n: torch.rand(2, n).T,
        lambda n: torch.multinomial(torch.ones(1000), 2 * n, replacement=True).view(n, 2),
        lambda n: torch.from_numpy(np.random.rand(n, 2)),  # noqa: NPY002
    ],
)
def test_a_seed_gets_the_same_luck_in_any_slot_and_beside_any_others(draw):
    seeds = [3, 8, 3, *range(20, 30)]
    among_all, _ = drawn(draw, seeds)
    assert np.array_equal(among_all[0], among_all[2]) and len(np.unique(among_all, axis=0)) == 12
    for slot, seed in enumerate(seeds):
        alone, _ = drawn(draw, [77, seed], slots=[1])
        assert np.array_equal(alone[1], among_all[slot]) and not alone[0].any()


def test_what_cannot_be_keyed_is_drawn_as_usual_and_shows_in_the_generator():
    luck, before = KeyedLuck(4, "cpu"), generator_states("cpu")
    first, second = (luck.for_all("test", lambda: torch.rand(7)) for _ in range(2))
    assert not torch.equal(first, second) and generator_states("cpu") != before
