"""Where a running training will end, from its log."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.tensorboard import SummaryWriter

import grpo_probe
from grpo_probe.errors import InputError
from grpo_probe.probe.trainers.rlinf.published import published_curves
from tests.helpers import TOYS

SUCCESS, RETURN = "env/success_once", "rollout/ep_rew_mean"


def learning(count, start=0.3, end=0.9, half_at=40, noise=0.015, seed=0):
    steps = np.arange(count)
    jitter = np.random.default_rng(seed).normal(0, noise, count)
    return start + (end - start) * steps / (steps + half_at) + jitter


def audited(folder, columns, *beside, **settings):
    frame = pl.DataFrame(columns)
    frame = frame if "step" in frame else frame.with_row_index("step")
    frame.write_csv(folder / "run.csv")
    return grpo_probe.audit(folder / "run.csv", *beside, **settings)


def forecast(folder, columns, *beside, **settings):
    (found,) = audited(folder, columns, *beside, **settings).forecast.values()
    return found


def refusal(folder, columns, **settings):
    result = audited(folder, columns, **settings)
    (note,) = result.no_forecast.values()
    assert note.text and not result.forecast
    return note.code


def test_the_first_quarter_gives_the_end_far_better_than_its_last_value(tmp_path):
    whole = learning(160, end=1.2, half_at=100)
    found = forecast(tmp_path, {SUCCESS: whole[:40]}, forecast_step=159)
    end = whole[-10:].mean()
    assert found.ci80[0] < end < found.ci80[1] and abs(found.score - end) < (end - whole[39]) / 2
    assert (found.step, found.decision, found.prior) == (159, "go-on", "published")
    assert 39 < found.enough_ci80[0] <= found.enough_step <= found.enough_ci80[1] <= 159
    stored = json.loads(audited(tmp_path, {SUCCESS: whole[:40]}).model_dump_json())
    assert stored["forecast"][str(tmp_path / "run.csv")]["step"] == 78


@settings(max_examples=12)
@given(st.floats(0.02, 0.9), st.floats(0, 1), st.integers(6, 300), st.integers(1, 10**6))
def test_a_rate_stays_a_rate_inside_its_interval(tmp_path_factory, start, share, count, ahead):
    values = learning(count, start, start + share * (1 - start)).clip(0, 1)
    result = audited(tmp_path_factory.mktemp("log"), {SUCCESS: values}, forecast_step=count + ahead)
    assert len(result.forecast) + len(result.no_forecast) == 1
    for found in result.forecast.values():
        for point in found.now, *found.curve:
            assert 0 <= point.ci80[0] <= point.score <= point.ci80[1] <= 1


def test_any_other_score_is_forecast_in_its_own_unit_and_has_no_ceiling(tmp_path):
    values = learning(60, 0.1, 2.5, half_at=120)
    found = forecast(tmp_path, {RETURN: values}, forecast_step=240)
    moved = forecast(tmp_path, {RETURN: 100 * values - 5000}, forecast_step=240)
    assert found.prior == "wide" and values.max() < 1 < found.score
    assert moved.score == pytest.approx(100 * found.score - 5000, abs=0.1)


def test_a_run_that_has_little_left_is_told_to_stop_by_the_effect(tmp_path):
    solved = {SUCCESS: learning(200, 0.5, 0.98, half_at=10).clip(0, 1)}
    assert forecast(tmp_path, solved).decision == "stop"
    assert forecast(tmp_path, solved, effect=0.002).decision == "go-on"


def test_a_young_run_is_not_stopped_for_what_twice_its_age_would_gain(tmp_path):
    young = {SUCCESS: learning(6, 0.12, 0.93, half_at=100)}
    found = forecast(tmp_path, young)
    assert (found.step, found.horizon, found.decision) == (10, 305, "go-on")
    assert forecast(tmp_path, young, forecast_step=7).decision == "stop"


def test_success_is_forecast_as_a_share_whatever_its_name_unit_and_company(tmp_path):
    share = forecast(tmp_path, {SUCCESS: learning(60)})
    falling = {"eval/return": learning(60, 100, 0, half_at=5), "reward": learning(60, 3, 9)}
    percent = forecast(tmp_path, {"success_rate": 100 * learning(60)} | falling)
    assert (percent.metric, percent.score) == ("success_rate", pytest.approx(share.score))
    with pytest.raises(InputError, match="effect"):
        audited(tmp_path, {SUCCESS: learning(60)}, effect=5)


def test_a_log_that_begins_in_mid_run_is_not_set_among_new_runs(tmp_path):
    found = forecast(tmp_path, {"step": np.arange(300, 340), SUCCESS: learning(40)})
    assert (found.prior, found.published) == ("wide", None)


def test_a_score_that_has_yet_to_gain_an_effect_is_not_told_to_stop(tmp_path):
    levelled = {RETURN: learning(200, 5, 10, half_at=8)}
    decisions = [
        forecast(tmp_path, levelled, effect=each, forecast_step=240).decision
        for each in (0.05, 3, 500)
    ]
    assert decisions == ["go-on", "stop", "unsure"]


def test_a_success_rate_may_waver_for_a_hundred_iterations(tmp_path):
    def stalled(count):
        return {
            SUCCESS: np.minimum(learning(count, 0.3, 1.0, noise=0), 0.6) + learning(count, 0, 0)
        }

    assert not audited(tmp_path, stalled(140)).remarks
    assert forecast(tmp_path, stalled(140), forecast_step=500).decision == "go-on"
    assert [remark.name for remark in audited(tmp_path, stalled(900)).remarks] == ["plateau"]
    assert forecast(tmp_path, stalled(900)).decision == "stop"


@pytest.mark.parametrize(
    ("columns", "settings", "code"),
    [
        ({SUCCESS: [0.3, 0.32, 0.31]}, {}, "no-forecast-yet"),
        ({SUCCESS: np.r_[learning(50), learning(30, 0.1, 0.1)]}, {}, "no-forecast-after-a-fault"),
        ({SUCCESS: np.zeros(30)}, {}, "no-forecast-after-a-fault"),
        ({SUCCESS: learning(50)}, {"forecast_step": 49}, "no-forecast-of-the-past"),
        ({RETURN: learning(50, 7, 7)}, {}, "no-forecast-without-a-rise"),
        ({"actor/grad_norm": learning(50)}, {}, "no-forecast-without-a-score"),
    ],
)
def test_it_says_why_there_is_no_forecast(tmp_path, columns, settings, code):
    assert refusal(tmp_path, columns, **settings) == code


def test_a_run_is_set_among_the_published_ones_that_began_as_low(tmp_path):
    like = [c for c in published_curves() if abs(c.success[0] - 0.5) <= 0.15]
    like = [each for each in like if each.iterations[-1] >= 30]
    flat = forecast(tmp_path, {SUCCESS: np.full(31, 0.5)}).published
    fast = forecast(tmp_path, {SUCCESS: np.minimum(np.linspace(0.5, 1.4, 31), 0.99)}).published
    assert flat.runs == fast.runs == len(like) and fast.behind == 0 < len(like) / 2 < flat.behind


def test_the_hours_come_from_the_logs_own_clock_without_its_pauses(tmp_path):
    with SummaryWriter(tmp_path / "board") as writer:
        for step, value in enumerate(learning(41)):
            seconds = 1.7e9 + 900 * step + 86_400 * (step > 20)
            writer.add_scalar(SUCCESS, value, step, walltime=seconds)
    (found,) = grpo_probe.audit(tmp_path / "board").forecast.values()
    assert (found.hours, found.enough_hours) == pytest.approx((10, (found.enough_step - 40) / 4))
    assert forecast(tmp_path, {SUCCESS: learning(41), "time/step": 1800.0}).hours == 20
    assert forecast(tmp_path, {SUCCESS: learning(41), "time/step": "0:30:00"}).hours is None
    by_ticks = {SUCCESS: learning(41), "time/step": 1800.0, "ticks": 10**6 * np.arange(41)}
    assert forecast(tmp_path, by_ticks, step_metric="ticks").hours is None


def test_beside_a_probes_folder_it_says_whether_the_run_is_inside_that_forecast(tmp_path):
    plan = {"policy": f"{TOYS}/goal_heads.py:blind", "env": f"{TOYS}/known_gains.py:Wall"}
    plan |= {"std_scales": [1.0], "workers": 1, "skip_oracles": True, "reward": "success"}
    reads = grpo_probe.run(**plan, trainer="rlinf", train_episodes=512 * 40, out=tmp_path / "run")
    probed = reads.forecast["gaussian-std1.0"]["grpo"]
    for end, expected in (probed.end, "inside"), (probed.start, "below"):
        log = {SUCCESS: np.linspace(probed.start, end, 41)}
        found = forecast(tmp_path, log, tmp_path / "run")
        assert (found.prior, found.probe.run_is) == ("probe", expected)
        assert found.probe.now.score == pytest.approx(probed.end, abs=0.01)
    with pytest.raises(InputError, match="run"):
        grpo_probe.audit(tmp_path / "run")


def test_a_reward_that_rises_is_set_against_success(tmp_path):
    reward = learning(60, 10, 55, half_at=10, noise=0.5)
    for name in "eval/success_rate", SUCCESS, "rollout/success_rate", "success_rate":
        result = audited(tmp_path, {RETURN: reward, name: 0})
        (zero,) = result.remarks
        risen = zero.figures["reward"]
        assert zero.name == "always-zero" and not result.forecast
        assert risen["end"]["mean"] > risen["start"]["mean"] + 20
    for falls_by in 1, 30:
        success = np.interp(np.arange(60), [0, 20, 30, 30 + falls_by], [0.2, 0.7, 0.7, 0.45])
        result = audited(tmp_path, {RETURN: reward, SUCCESS: success + learning(60, 0, 0)})
        assert result.remarks[0].name == "reward-against-success" and not result.forecast
    assert not audited(tmp_path, {RETURN: reward, SUCCESS: learning(60)}).remarks


@pytest.mark.parametrize(("offset", "noise"), [(0, 1), (1000, 1), (-1000, 1), (1000, 4)])
def test_losing_all_that_was_gained_is_a_collapse_at_any_offset(tmp_path, offset, noise):
    values = offset + np.r_[np.arange(70), np.zeros(30)] + learning(100, 0, 0, noise=noise)
    (remark,) = audited(tmp_path, {"reward": values}).remarks
    assert (remark.name, remark.steps[0]) == ("collapse", 70)


@pytest.mark.parametrize(("separator", "thousands", "decimal"), [(";", ".", ","), (",", ",", ".")])
def test_steps_may_mark_their_thousands(tmp_path, separator, thousands, decimal):
    values = np.r_[learning(40, 0.5, 0.9), learning(20, 0.1, 0.1)]
    lines = [f"step{separator}reward"]
    for number, value in enumerate(values):
        step = f"{100 * number:,}".replace(",", thousands)
        lines.append(f'"{step}"{separator}' + f"{value:.4f}".replace(".", decimal))
    (tmp_path / "run.csv").write_text("\n".join(lines) + "\n")
    (remark,) = grpo_probe.audit(tmp_path / "run.csv").remarks
    assert remark.steps[0] == 4000


def test_steps_that_are_fractions_are_refused_with_a_fix_that_works(tmp_path):
    columns = {"step": [f"1.{n:03}" for n in range(1, 41)], SUCCESS: learning(40)}
    with pytest.raises(InputError, match="--decimal"):
        audited(tmp_path, columns)
    columns[SUCCESS] = [f"{value:.3f}".replace(".", ",") for value in columns[SUCCESS]]
    assert forecast(tmp_path, columns, decimal="comma").now.step == 1040
