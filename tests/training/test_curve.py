import numpy as np
import pytest

from grpo_probe.sim.start import Start
from grpo_probe.training.grpo import curve
from grpo_probe.training.grpo.findings import outcome_of
from grpo_probe.training.grpo.results import Control, Gain
from grpo_probe.training.grpo.starts import TrainingStarts


def scores(rewards):
    return curve.Scores(rewards=list(rewards), successes=[None] * len(rewards))


def noisy(means, noise, rng):
    starts = rng.normal(0, 3, 100)
    return {5 * n: scores(starts + rng.normal(mean, noise, 100)) for n, mean in enumerate(means)}


@pytest.mark.parametrize(
    ("means", "noise", "trend"),
    [
        ([0, 1, 2, 3, 4], 1, "rising"),
        ([0, 3, 4, 4, 4], 1, "levelled"),
        ([0, 1, 2, 4, 4], 0.5, "levelled"),
        ([0, 0, 0, 0, 0], 0.5, "levelled"),
        ([0, 3, 4, 3, 2], 1, "fallen"),
        ([0, -2, -2, -2, -2], 1, "fallen"),
        ([0, 0.1, 0.2, 0.3, 0.4], 10, "unsure"),
        ([0, 4], 0.1, "unsure"),
    ],
)
def test_the_trend_of_a_known_curve(means, noise, trend):
    rng = np.random.default_rng(0)
    found = [curve.trend(noisy(means, noise, rng), {}, effect=1.0) for _ in range(100)]
    assert found.count(trend) >= 85


def test_the_training_batches_can_settle_a_slope_that_the_curve_leaves_open():
    points = {step: scores(np.tile([-1, 1], 50) * step) for step in (0, 5, 10, 15, 20)}
    batches = {step: curve.MeanWithError(0.5 * step, 0.5) for step in range(20)}
    assert (curve.trend(points, {}, 1.0), curve.trend(points, batches, 1.0)) == ("unsure", "rising")


def test_breaking_the_hard_episodes_does_not_make_the_best_weights():
    assert not curve.is_better(scores([2, 2, None, None]), scores([2, 2, 1, -5]))
    assert curve.is_better(scores([3, 3, 1, None]), scores([2, 2, 1, -5]))


def test_a_point_is_paired_with_step_0_over_the_starts_that_both_have():
    found = curve.points(
        {0: scores([1, 2, 3, 9]), 5: scores([2, None, 6])}, list(map(Start, range(4)))
    )
    assert (found[1].reward.before, found[1].reward.gain, found[1].broken) == (2, 2, 1 / 3)


def gain(low, high):
    return Gain(before=0, after=(low + high) / 2, gain=(low + high) / 2, ci95=(low, high))


@pytest.mark.parametrize(
    ("reward", "broken", "over_control", "outcome"),
    [
        ((1, 3), (-0.1, 0.1), None, "gained"),
        ((1, 3), (-0.1, 0.1), (1, 2), "gained"),
        ((1, 3), (-0.1, 0.1), (-1, 2), "not-above-control"),
        ((-1, 3), (-0.1, 0.1), (1, 2), "no-clear-change"),
        ((0.1, 0.5), (-0.1, 0.1), None, "gained-under-effect"),
        ((-3, -1), (-0.1, 0.1), None, "lost"),
        ((1, 3), (0.01, 0.1), None, "broke-episodes"),
        (None, (-0.1, 0.1), None, "not-measured"),
    ],
)
def test_outcomes(reward, broken, over_control, outcome):
    gains = {"broken": gain(*broken)} | ({"reward": gain(*reward)} if reward else {})
    empty = {"held_out": {}, "evaluations": [], "curve": [], "alarms": []}
    control = over_control and Control(gain_over_it={"reward": gain(*over_control)}, **empty)
    assert outcome_of(gains, [], control, effect=1.0) == outcome


@pytest.mark.parametrize("stored", [{}, {"a": 50, "b": 10}])
def test_training_validation_and_held_out_starts_are_apart(stored):
    starts = TrainingStarts(["a", "b"], stored)
    trained = [each for step in range(20) for each in starts.of_step(0, step, 16)]
    sets = [
        {(each.task, each.seed % stored.get(each.task, 2**40)) for each in some}
        for some in (trained, starts.validation(100), starts.held_out(200))
    ]
    assert [len(each) for each in sets] == ([42, 6, 12] if stored else [320, 100, 200])
    assert len(set().union(*sets)) == sum(map(len, sets))
    assert starts.validation(100)[:30] == starts.validation(30)
