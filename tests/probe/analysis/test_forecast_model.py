"""What holds of every forecast, whatever the rewards."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_probe.probe.analysis.analyse import analyse
from grpo_probe.probe.analysis.forecast.figures import NORMAL_90, Errors, Question, forecast_of
from grpo_probe.probe.analysis.forecast.model import Futures
from grpo_probe.probe.analysis.forecast.narrowing import (
    Measurement,
    keep_what_was_shown,
    narrow,
    rise_of_batches,
)
from grpo_probe.probe.analysis.forecast.recipe import draws_for, noise_scale
from grpo_probe.probe.analysis.forecast.summary import (
    ProbeSummary,
    Signal,
    Spreads,
    Successes,
    TaskSummary,
)
from grpo_probe.probe.analysis.results import Learnability
from grpo_probe.probe.table import CellInfo, Table, row_schema
from grpo_probe.probe.trainers import TRAINERS, schedule_for
from tests.helpers import rows_of

OURS = schedule_for(None, False, "flow", 8, None)
RLINF = schedule_for(TRAINERS["rlinf"], False, "flow", 8, None)
STRONG, MISS = (Signal(z=z, cosine_error=0.004, varied_groups=110) for z in (20, 0))
MIXED = Successes(gap=1, groups=[(0, 8, 10), (2, 8, 40), (4, 8, 50), (6, 8, 20)])
SHAPED = Spreads(bands=[(0.1, None)], lead=1.4, margin=0.55, tied_share=0)


def summary(starts=MIXED, calls=3, **changes):
    known = {"mean": 0.4, "room": 0.6, "has_ceiling": starts is not SHAPED, "starts": starts}
    known |= {"groups": 120, "varied_groups": 110, "signal": STRONG}
    return ProbeSummary(tasks={"": TaskSummary(**known | changes)}, draws=8, calls=calls)


def forecast(probed, schedule=OURS, episodes=25_000):
    return forecast_of(Futures(probed, 4_000), Question(schedule, episodes, 0.1), "signal")


def after_a_pilot(probed, gain, error, schedule=OURS, steps=10):
    futures, measured = Futures(probed, 20_000), Measurement.of_gain(128 * steps, gain, error)
    narrow(futures, OURS, [measured])
    keep_what_was_shown(futures, OURS, {"": measured}, {})
    return forecast_of(futures, Question(schedule, 25_000, 0.1), "pilot", Errors(error))


def of_rewards(rewards, **settings):
    rows = pl.DataFrame(rows_of(np.asarray(rewards, float).tolist()), schema=row_schema(None))
    return analyse(Table(rows, [CellInfo("c")]), 0.1, **settings).reads.forecast["c"]["grpo"]


def width(each):
    return each.ci80[1] - each.ci80[0]


@st.composite
def rewards(draw):
    """(groups, draws): successes, a few stages, or any number up to 3. Some groups never vary."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    shape = draw(st.integers(6, 40)), draw(st.sampled_from([2, 8, 32]))
    levels = rng.normal(draw(st.floats(-3, 3)), draw(st.floats(0, 4)), (shape[0], 1))
    values = levels + rng.normal(size=shape)
    kinds = [values > 0, np.digitize(values, [-1, 0, 1]), np.minimum(values, 3)]
    return kinds[draw(st.integers(0, 2))].astype(float)


BUDGETS = st.integers(1, 10**8)


@given(rewards(), BUDGETS, st.sampled_from([None, "rlinf"]))
def test_it_lies_in_its_interval_and_never_falls_or_passes_the_ceiling(table, budget, trainer):
    found, longer = (
        of_rewards(table, train_episodes=each, trainer=trainer, best_reward=3.0)
        for each in (budget, 3 * budget)
    )
    for point in found.curve:
        assert 0 <= point.ci80[0] <= point.gain <= point.ci80[1] <= 3 - found.start + 1e-9
    curve = np.array([(each.gain, *each.ci80) for each in (*found.curve, longer)])
    assert (np.diff(curve, axis=0) >= 0).all() and not curve[0].any()
    if found.enough_episodes is not None:
        assert found.enough_ci80[0] <= found.enough_episodes <= found.enough_ci80[1] <= budget


@given(rewards(), st.floats(0.1, 100))
def test_a_constant_added_to_each_starts_rewards_changes_nothing(table, size):
    offsets = size * np.random.default_rng(0).normal(size=(len(table), 1))
    found, moved = of_rewards(table + offsets), of_rewards(table + offsets[::-1] + size)
    assert (moved.gain, *moved.ci80) == pytest.approx((found.gain, *found.ci80), rel=0.011)


@given(rewards())
def test_it_is_in_the_rewards_own_unit(table):
    found, scaled = of_rewards(table), of_rewards(1000 * table - 7)
    if len(np.unique(table)) > 1:
        assert scaled.gain == pytest.approx(1000 * found.gain, rel=0.011)


@given(st.sampled_from([MIXED, SHAPED]), st.floats(-0.3, 0.6), st.floats(1e-4, 0.1))
def test_a_pilots_interval_is_never_narrower_than_its_measurement(starts, gain, error):
    found = after_a_pilot(summary(starts), gain, error)
    assert width(found) >= 2 * NORMAL_90 * error - 0.01 * found.ci80[1]  # it has three digits
    assert found.ci80[0] <= found.gain <= found.ci80[1]


def test_starts_that_never_vary_count_for_little():
    rng = np.random.default_rng(0)
    alike = rng.random((120, 8)) < 0.3
    apart = np.repeat(np.arange(120)[:, None] < 30, 8, axis=1)
    apart[-12:] = rng.random((12, 8)) < 0.5
    assert alike.mean() == pytest.approx(apart.mean(), abs=0.03)
    assert of_rewards(apart).gain < 0.3 * of_rewards(alike).gain


def test_a_larger_group_shows_the_same_reach():
    throws = np.random.default_rng(0).normal(size=(60, 64))
    usual = of_rewards(throws[:, :8], train_batch=128)
    assert of_rewards(throws, train_batch=128).gain == pytest.approx(usual.gain, rel=0.25)


@pytest.mark.parametrize("starts", [MIXED, SHAPED])
def test_a_miss_buys_less_but_rules_out_less_where_episodes_are_long(starts):
    miss = forecast(summary(starts, signal=MISS))
    assert miss.gain < 0.5 * forecast(summary(starts)).gain
    assert forecast(summary(starts, calls=200, signal=MISS)).ci80[1] > miss.ci80[1]


def test_draws_that_cannot_differ_gain_nothing():
    found = forecast(summary(varied_groups=0, can_vary=False))
    assert (found.gain, found.ci80, found.p_gain, found.enough_episodes) == (0, (0, 0), 0, None)


def test_the_pace_is_the_trainers_and_the_reach_is_not():
    ours, theirs = (forecast(summary(), each, episodes=3_840) for each in (OURS, RLINF))
    assert (ours.trainer, theirs.trainer, theirs.batch) == ("grpo-probe", "rlinf", 512)
    assert theirs.gain < 0.1 < 0.3 < ours.gain
    ours, theirs = (forecast(summary(), each, episodes=10**10) for each in (OURS, RLINF))
    assert theirs.gain == pytest.approx(ours.gain, abs=0.005)


@pytest.mark.parametrize(
    ("named", "is_large", "family", "expected"),
    [
        (None, False, "ar", ("grpo-probe", 128)),
        (None, True, "flow", ("rlinf", 512)),
        (None, True, "ar", ("rlinf", 1024)),
        ("simplevla", True, "ar", ("simplevla", 512)),
    ],
)
def test_a_large_policy_with_no_trainer_named_is_bound_for_rlinf(named, is_large, family, expected):
    schedule = schedule_for(TRAINERS.get(named), is_large, family, 8, None)
    assert (schedule.trainer, schedule.batch) == expected
    assert (schedule.pace == RLINF.pace) == is_large


def test_nine_tenths_of_the_gain_is_reached_at_enough_episodes():
    whole = forecast(summary(), RLINF, 1_024_000)
    at_it = forecast(summary(), RLINF, whole.enough_episodes)
    assert at_it.gain == pytest.approx(0.9 * whole.gain, rel=0.06) and whole.p_gain > 0.9


def test_the_usual_evaluation_gains_only_what_lies_beyond_its_lead():
    level, ahead = (forecast(summary(usual_lead=(lead, 0))) for lead in (0, 0.3))
    assert level.usual.gain == level.gain and ahead.usual.start == pytest.approx(0.7)
    assert ahead.usual.gain == pytest.approx(ahead.gain - 0.3, abs=0.03)
    assert forecast(summary(usual_lead=(0.6, 0))).usual.ci80 == (0, 0)


def test_a_usual_evaluation_that_lags_catches_up_only_as_the_sampler_learns():
    lagging = summary(usual_lead=(-0.3, 0))
    found, room = forecast(lagging), lagging.room
    assert found.usual.gain == pytest.approx(found.gain * (room + 0.3) / room, abs=0.005)
    assert found.usual.gain > room and found.usual.curve[0].gain == 0


def test_a_pilot_narrows_the_forecast_and_can_overrule_it():
    before = forecast(summary(SHAPED))
    assert width(after_a_pilot(summary(SHAPED), 0.06, 0.01, steps=60)) < 0.6 * width(before)
    assert after_a_pilot(summary(SHAPED), 30.0, 0.1).ci80[0] > 20
    assert after_a_pilot(summary(SHAPED), 0.0, 0.001, steps=30).gain < 0.2 * before.gain
    assert after_a_pilot(summary(SHAPED), 5.0, 1e4).gain == pytest.approx(before.gain, rel=0.1)


def test_a_fast_pilot_does_not_make_the_trainer_fast():
    found = after_a_pilot(summary(), 0.5, 0.02, RLINF)
    early = next(each for each in found.curve if each.episodes > 1_280)
    assert early.gain < 0.1 and found.trainer == "rlinf"


def test_a_pilots_batches_show_their_rise_after_the_first_quarter():
    rise = rise_of_batches([1, 1, 3, 3, 3, 3, 3, 3], [0.3] * 8, 128)
    assert (rise.value, rise.error) == pytest.approx((2, 0.3 * (1 / 2 + 1 / 6) ** 0.5))


def test_the_noise_scale_counts_the_flat_groups_and_rare_differences_need_more_draws():
    counts = {"groups": 100, "varied_groups": 50, "seeds": 100, "episodes": 800}
    read = Learnability(**counts, z=9, p=1e-4, cosine=0.1, finding="learnable")
    assert noise_scale(read) == 18
    assert noise_scale(read.model_copy(update={"finding": "unsure"})) is None
    assert [draws_for(summary(varied_groups=n)) for n in (110, 30, 3)] == [8, 16, 32]
