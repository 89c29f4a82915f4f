"""The interval of a difference between evaluations, by closed forms and by simulation."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import evaluation_coverage as simulated
from benchmarks.evaluation_coverage import DESIGNS, RATE, coin, lognormal, normal, sparse
from grpo_probe.probe.analysis.compare.differences import Rewards, Starts, estimate

FIRST, SECOND = np.random.default_rng(0).normal(size=(2, 40))
WIDE = Rewards(-9, 9, is_two_valued=False)


def one_task(first, second, rewards=WIDE):
    count = len(first)
    return estimate(Starts(np.zeros(count, int), np.arange(count), first, second), rewards)


def test_the_error_is_that_of_a_paired_test_or_of_welchs():
    paired, nothing = one_task(FIRST, SECOND), np.full(40, np.nan)
    assert paired.mean / paired.error == pytest.approx(stats.ttest_rel(SECOND, FIRST).statistic)
    apart = one_task(np.append(FIRST, nothing[:9]), np.append(nothing, SECOND[:9]))
    welch = stats.ttest_ind(SECOND[:9], FIRST, equal_var=False).statistic
    assert (apart.mean / apart.error, apart.freedom) == pytest.approx((welch, 8))


def test_paired_successes_get_bonett_and_prices_interval():
    first, second = np.repeat([[1.0, 1, 0, 0], [1, 0, 1, 0]], [300, 20, 45, 135], axis=1)
    lost, won = 21 / 502, 46 / 502
    half = 1.96 * np.sqrt((won + lost - (won - lost) ** 2) / 502)
    expected = won - lost - half, won - lost + half
    assert one_task(first, second, RATE).interval() == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("count", [30, 3000])
def test_no_flip_at_all_leaves_room_for_a_rare_one(count):
    low, high = one_task(np.ones(count), np.ones(count), RATE).interval()
    assert low == -high and 2.5 / count < high < 3.5 / count


@pytest.mark.parametrize(
    ("pair", "design", "count"),
    [
        ((coin(0.5), coin(0.5)), "paired", 50),
        ((coin(0), coin(0.02)), "paired", 20),
        ((coin(0.9), coin(1)), "unpaired", 10),
        ((coin(0.3), coin(0.6)), "half of the starts shared", 20),
        ((coin(0.8), coin(0.95)), "paired, 10 tasks", 5),
        ((normal(0, 1), normal(1, 3)), "unpaired, one five times the other", 5),
        ((normal(0, 1), normal(0, 1)), "paired, 10 tasks that share each seed's luck", 20),
        ((lognormal(1), lognormal(2)), "paired", 20),
        ((sparse(0.05), sparse(0.3)), "paired", 10),
    ],
)
def test_intervals_hold_the_truth(pair, design, count):
    assert simulated.coverage(pair, DESIGNS[design], count, repeats=400) >= 0.92


def test_the_episodes_asked_for_settle_it_about_four_times_in_five():
    needed, share = simulated.settled((coin(0.5), coin(0.6)), DESIGNS["unpaired"], 30, 400)
    assert 350 <= needed <= 480 and 0.72 <= share <= 0.9  # the textbook asks for 388


def test_many_files_of_one_policy_seldom_differ():
    assert simulated.false_findings(files=8, tasks=1, count=50, repeats=40)[0] <= 0.1
