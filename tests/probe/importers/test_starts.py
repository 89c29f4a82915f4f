"""A column called `seed` is not always the start, and a flag has more than one name."""

import numpy as np
import polars as pl
import pytest

import grpo_probe
from tests.helpers import TESTS, toy

RNG = np.random.default_rng(1)
SEED, PLACE = np.indices((8, 18)).reshape(2, -1)
START = (PLACE + 3 * SEED) % 25
IS_EASY = RNG.random(25) < 0.5
TASK, TRIAL = np.indices((6, 15)).reshape(2, -1)
COINS = RNG.random(90) < 0.5


@pytest.fixture
def read(tmp_path):
    def read_columns(columns, **settings):
        pl.DataFrame(columns).write_csv(tmp_path / "t.csv")
        return grpo_probe.read(tmp_path / "t.csv", **settings)

    return read_columns


@pytest.mark.parametrize("name", ["episode_id", "trial", "init_state_idx"])
@pytest.mark.parametrize("noise", [0, 0.5])
def test_a_column_that_fixes_the_outcome_is_named(read, name, noise):
    reward = IS_EASY[START] + noise * RNG.normal(size=len(START))
    columns = {"seed": SEED, "episode": PLACE, name: START, "reward": reward}
    with pytest.raises(grpo_probe.InputError, match=f"give --seed-column {name},"):
        read(columns)
    assert read(columns, seed_column=name).cells["t"].groups == 25
    assert read(columns, seed_column="seed").cells["t"].groups == 8


@pytest.mark.parametrize("labels", [START, [f"room {each}" for each in START]])
def test_under_any_other_name_it_gets_a_warning(read, labels):
    reads = read({"seed": SEED, "maze": labels, "success": IS_EASY[START]})
    assert "--seed-column maze" in reads.warnings[0].text


def test_words_that_every_start_has_once_may_be_tasks(read):
    columns = {"seed": TRIAL, "success": COINS}
    reads = read(columns | {"world": [["a", "b", "c", "d", "e", "f"][n] for n in TASK]})
    assert "--cell-column world" in reads.warnings[0].text
    assert not read(columns | {"attempt": [f"run {n}" for n in TASK]}).warnings


def test_each_task_has_starts_of_its_own(read):
    seed, task, trial = np.indices((3, 6, 15)).reshape(3, -1)
    columns = {"seed": seed, "task": task, "trial": trial, "success": np.tile(COINS, 3)}
    with pytest.raises(grpo_probe.InputError, match="give --seed-column trial,"):
        read(columns)
    reads = read(columns, seed_column="trial")
    assert (reads.cells["t"].groups, reads.cells["t"].mixed_fraction, len(reads.tasks)) == (
        90,
        0,
        6,
    )


def test_outcomes_and_attempts_are_not_taken_for_starts(read):
    seed, attempt = np.indices((30, 8)).reshape(2, -1)
    for rate in 0.01, 0.5, 0.98:
        success = RNG.random(240) < rate
        steps = np.where(success, RNG.integers(50, 90, 240), 200)
        columns = {"seed": seed, "trial": attempt, "success": success, "steps": steps}
        assert not read(columns).warnings and not read(columns | {"reward": -steps}).warnings


def test_two_rare_failures_in_one_trial_are_chance(read):
    seed, trial = np.indices((3, 60)).reshape(2, -1)
    reads = read({"seed": seed, "trial": trial, "success": (trial != 4) | (seed == 0)})
    note = reads.warnings[0]
    assert (note.code, note.figures["episodes"]) == ("seed-has-many-episodes", 60) and note.text


@pytest.mark.parametrize("tasks", [{"task_id": TASK, "trial": TRIAL}, {"trial": np.arange(90)}])
def test_one_seed_in_every_row_is_not_one_start(read, tasks):
    columns = tasks | {"seed": 7, "success": COINS}
    with pytest.raises(grpo_probe.InputError, match=r"seed is 7 in every row.*--seed-column trial"):
        read(columns)
    assert read(columns, seed_column="seed").cells["t"].episodes == 90


def test_the_task_joins_a_start_that_the_user_names(read):
    with pytest.raises(grpo_probe.InputError, match="every start has one episode"):
        read({"task_id": TASK, "trial": TRIAL, "seed": 7, "success": COINS}, seed_column="trial")


@pytest.mark.parametrize("column", ["success", "is_success"])
@pytest.mark.parametrize("asked", ["success", "is_success", "Is-Success"])
def test_a_tables_flag_is_a_reward_under_either_name(read, column, asked):
    reads = read({"seed": TRIAL, "reward": TASK, column: COINS}, reward=asked)
    assert reads.cells["t"].mean_reward == pytest.approx(COINS.mean())


def test_a_runs_flag_is_a_reward_under_either_name():
    run = TESTS / "released/pick-place"
    assert grpo_probe.read(run, reward="is_success") == grpo_probe.read(run, reward="success")


def test_another_success_is_not_passed_off_as_the_envs_flag(tmp_path):
    (tmp_path / "judge.py").write_text("def always(info):\n    return True\n")
    settings = toy(success=f"{tmp_path}/judge.py:always", out=tmp_path / "run", skip_oracles=True)
    grpo_probe.run(**settings)
    with pytest.raises(grpo_probe.InputError, match="did not keep is_success"):
        grpo_probe.read(tmp_path / "run", reward="is_success")
