"""Steps with no gradient, collapses and plateaus, and the score in which they are sought."""

import json

import numpy as np
import polars as pl
import pytest

import grpo_probe

STEPS = 60
NORM, HIGH, LOW = "actor/grad_norm", "critic/advantages/max", "critic/advantages/min"
TRUE_RATE, SCORE = "train_verify_score/all", "critic/score/mean"


@pytest.fixture
def audit(tmp_path):
    def of(columns, **settings):
        pl.DataFrame(columns).with_row_index("step").write_csv(tmp_path / "run.csv")
        return grpo_probe.audit(tmp_path / "run.csv", **settings)

    return of


def said(audit):
    assert audit.passed and all(remark.text for remark in audit.remarks)
    return [(remark.name, remark.reason, remark.steps) for remark in audit.remarks]


def score_status(audit):
    return [check.status for check in audit.checks if check.name == "score"]


def curve(steps, levels, noise, count=STEPS, seed=0):
    jitter = np.random.default_rng(seed).normal(0, noise, count)
    return np.interp(np.arange(count), steps, levels) + jitter


def idle(value, otherwise):
    """One value in steps 20-39, and another elsewhere."""
    return np.where(np.arange(STEPS) // 20 == 1, value, otherwise).astype(float)


FLAT = {NORM: idle(0, 1.3), HIGH: idle(0, 1.5), LOW: idle(0, -0.5)}


def rewards(value):
    return {"critic/score/max": idle(value, 5), "critic/score/min": idle(value, 0)}


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        (FLAT | {TRUE_RATE: idle(1, 0.8)}, "all-succeed"),
        (FLAT | {TRUE_RATE: idle(0, 0.1)}, "all-fail"),
        (FLAT | {TRUE_RATE: 0.5}, "flat-groups"),
        (FLAT | rewards(5), "all-succeed"),
        (FLAT | rewards(0), "all-fail"),
        (FLAT | rewards(2), "same-reward"),
        (FLAT | rewards(0) | {TRUE_RATE: 0.5}, "same-reward"),
        (FLAT | {HIGH: 1.5, LOW: -0.5}, "detached"),
        (FLAT | {HIGH: 1.5, LOW: -0.5, "actor/pg_clipfrac": idle(1, 0.1)}, "clipped"),
        ({NORM: idle(np.nan, 1.3), "actor/pg_loss": 0.1}, "not-finite"),
        ({NORM: idle(0, 1.3)}, "unknown"),
        # TRL's KL penalty keeps the norm above 0.
        ({"grad_norm": 0.01, "frac_reward_zero_std": idle(1, 0.2)}, "flat-groups"),
        ({"reward": idle(1, 0.8), "reward_std": idle(0, 0.3)}, "all-succeed"),
        ({f"train/{NORM}": idle(0, 2), "rollout/advantages_max": idle(np.nan, 2)}, "filtered"),
        ({"groups_kept": idle(0, 1), "flat_groups": 0.5}, "filtered"),
        ({"flat_groups": idle(1, 0.5), "success": idle(0, 0.1)}, "all-fail"),
    ],
)
def test_steps_with_no_gradient_are_found_with_their_cause(audit, columns, reason):
    assert said(audit(columns))[0] == ("no-gradient", reason, [20, 39])


def test_a_few_lucky_batches_or_a_critics_norm_draw_no_remark(audit):
    assert said(audit({NORM: 1.0 * (np.arange(STEPS) % 15 > 0)})) == []
    assert said(audit({NORM: np.ones(STEPS), "critic_grad_norm": 0.0})) == []


@pytest.mark.parametrize(
    ("scores", "reason", "steps"),
    [
        (curve([0, 1, 20], [3000, -250, 700], 20), "lasting", [1, 59]),
        (curve([1, 2], [3000, 100], 20), "lasting", [2, 59]),
        (curve([0, 1], [-150, -900], 20), "lasting", [1, 59]),
        (curve([29, 30], [800, 100], 20), "lasting", [30, 59]),
        (curve([0, 20, 29, 30], [-200, -145, -145, -200], 2), "lasting", [30, 59]),
        (curve([1996, 1997], [800, 100], 20, 2000), "lasting", [1997, 1999]),
        ([0.9, 0.04, 0.1, 0.06, 0.02], "lasting", [1, 4]),
        (curve([0, 1, 6, 30, 59], [800, 50, 50, 800, 1200], 10), "recovered", [1, 6]),
        (curve([10, 11, 13, 14], [800, 50, 50, 800], 10, 30), "recovered", [11, 13]),
    ],
)
def test_a_collapse_is_found_at_any_point(audit, scores, reason, steps):
    assert said(audit({"eval/reward": scores})) == [("collapse", reason, steps)]


@pytest.mark.parametrize(
    "scores",
    [
        curve([0, 59], [100, 900], 40),
        curve([0, 59], [100, 900], 40) - 5000 * (np.arange(STEPS) == 30),
        curve([0, 59], [100, 900], 40) - 5000 * (np.arange(STEPS) == 59),
        curve([0, 2, 5, 59], [20, 2, 2, 900], 1),  # a dip that is nothing beside the later gain
        curve([0, 10], [0.5, 0.99], 0.004).clip(0, 1),  # done, not stalled
        curve([0, 59], [500, 600], 400),  # too noisy to call flat
        [0.1, *[0.0] * 20],  # one lucky episode
    ],
)
def test_a_healthy_or_unclear_score_draws_no_remark(audit, scores):
    result = audit({"eval/reward": scores})
    assert said(result) == [] and score_status(result) == ["clear"]


@pytest.mark.parametrize(
    ("scores", "name"),
    [
        (curve([29, 30], [0.9, 0.5], 0.01), "decline"),
        (curve([0, 59], [0.9, 0.5], 0.01), "decline"),
        (np.zeros(30), "always-zero"),
    ],
)
def test_a_lesser_fall_or_a_score_of_zero_is_not_cleared(audit, scores, name):
    result = audit({"eval/success_rate": scores})
    assert [each[0] for each in said(result)] == [name] and score_status(result) != ["clear"]


def test_a_score_that_is_short_or_not_finite_is_not_cleared(audit):
    for scores in [0.5, 0.1], [0.5] * 9 + [np.nan] * 3:
        assert score_status(audit({"reward": scores})) == ["cannot tell"]


def test_a_plateau_is_found_unless_another_score_still_rises(audit):
    stalled = {"eval/reward": curve([0, 20], [100, 600], 20)}
    assert said(audit(stalled)) == [("plateau", "stopped-rising", [30, 59])]
    assert said(audit({"env/success_once": np.full(STEPS, 0.2)})) == [
        ("plateau", "never-rose", [0, 59])
    ]
    assert said(audit(stalled | {"reward": curve([0, 59], [100, 600], 20)})) == []


def test_rsl_rls_penalties_may_grow_while_its_first_episodes_lengthen(audit):
    returns = {"Train/mean_reward": curve([0, 20], [-0.2, -6], 0.05, 30)}
    lengthening = curve([0, 20], [24, 500], 1, 30)
    assert said(audit(returns | {"Train/mean_episode_length": lengthening})) == []
    assert said(audit(returns | {"Train/mean_episode_length": 500}))[0][0] == "collapse"


def test_a_return_gives_way_to_a_success_rate_that_moves(audit):
    falling = {"rollout/ep_rew_mean": curve([10, 40], [200, 50], 3)}
    assert said(audit(falling | {"rollout/success_rate": np.linspace(0.1, 0.9, STEPS)})) == []
    assert audit(falling | {"rollout/success_rate": 0.0}).remarks[0].figures["metric"] in falling


def test_simplevlas_true_rate_is_watched_and_not_that_of_its_kept_groups(tmp_path):
    def remarks(true, kept):
        lines = (json.dumps({TRUE_RATE: a, SCORE: 5 * b}) for a, b in zip(true, kept, strict=True))
        text = "".join(f"2025-01-01T10:00\t{n}\t{line}\n" for n, line in enumerate(lines))
        (tmp_path / "run.log").write_text(text)
        found = grpo_probe.audit(tmp_path / "run.log").remarks
        return [(each.name, each.figures["metric"]) for each in found]

    falling, rising = curve([0, 59], [0.57, 0.09], 0.02), curve([0, 59], [0.3, 0.8], 0.02, seed=1)
    assert remarks(falling, rising) == [("collapse", TRUE_RATE)]
    assert remarks(rising, falling) == []


def test_another_trainers_score_is_listed_and_can_be_named(audit, cli):
    name, fall = "Eval/avg episode reward", curve([29, 30], [3000, 100], 40)
    log = {f"ppo_seed0 - {name}": curve([0, 59], [3000, 4000], 40), "ppo_seed0 - lr": 1e-4}
    log |= {f"q_seed0 - {name}{twin}": fall for twin in ("", "__MIN", "__MAX")}
    (warning,) = audit(log).warnings
    assert warning.figures["names"] == [name, "lr"] and f"--score-metric {name!r}" in warning.text
    (remark,) = audit(log, score_metric=name).remarks
    assert (remark.name, remark.cells, remark.figures["metric"]) == ("collapse", ["q_seed0"], name)
    with pytest.raises(grpo_probe.InputError, match=f"run.csv: --score-metric.*{name}"):
        audit(log, score_metric="eval/return")


def test_a_named_score_replaces_the_usual_one(audit):
    log = {"episode_reward": curve([29, 30], [800, 100], 20), "reward": curve([0, 59], [1, 9], 0.2)}
    assert said(audit(log, score_metric="episode_reward")) == [("collapse", "lasting", [30, 59])]
    assert said(audit(log, score_metric="reward")) == []


def test_the_steps_can_be_named(cli, tmp_path):
    log = pl.DataFrame({"Frames": np.arange(STEPS) * 500, "win": curve([29, 30], [8, 1], 0.2)})
    log.with_columns(hours=pl.col("Frames") / 7000).write_csv(tmp_path / "wide.csv")
    long = log.with_row_index("step").unpivot(index="step", variable_name="tag")
    long.write_csv(tmp_path / "long.csv")
    for name in "wide.csv", "long.csv":
        flags = "--score-metric", "win", "--step-metric", "frames", "--json"
        status, out, _ = cli("audit", tmp_path / name, *flags)
        (remark,) = json.loads(out)["remarks"]
        assert status == 0 and remark["steps"] == [15000, 29500]
        assert (remark["name"], remark["reason"]) == ("collapse", "lasting")
    for step, fix in (None, "--step-metric and"), ("frame", "'frames'"), ("hours", "whole numbers"):
        with pytest.raises(grpo_probe.InputError, match=f"wide.csv.*{fix}"):
            grpo_probe.audit(tmp_path / "wide.csv", step_metric=step)
