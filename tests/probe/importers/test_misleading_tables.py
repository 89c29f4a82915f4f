import json

import numpy as np
import polars as pl
import pytest

import grpo_probe
from tests.helpers import codes, rows_of

RNG = np.random.default_rng(0)
COINS = (RNG.random((15, 8)) < 0.4).astype(int)
NOISE = RNG.normal(size=(30, 8))


@pytest.fixture
def read(tmp_path):
    def read_rows(rows, ending="", **settings):
        (tmp_path / "t.csv").write_text(pl.DataFrame(rows).write_csv() + ending)
        return grpo_probe.read(tmp_path / "t.csv", **settings)

    return read_rows


def only_cell(reads):
    (cell,) = reads.cells.values()
    return cell


@pytest.mark.parametrize(("gap", "effect"), [(3e-8, 1), (0.01, 1), (3e-8, None)])
def test_two_rewards_that_barely_differ_are_not_success_and_failure(read, gap, effect):
    reads = read(rows_of(5 + gap * COINS), effect=effect)
    # With no ceiling known, only a gain that no pace could bring near the effect is parked.
    assert reads.advice.decision == ("park" if effect and gap < 1e-6 else "unsure")
    assert only_cell(reads).success_rate is None


def test_a_success_column_is_believed_over_a_two_valued_reward(read):
    assert only_cell(read(rows_of(0.27 * COINS, success=0), effect=0.05)).success_rate == 0


def test_wide_groups_are_not_hidden_by_the_median(read):
    reads = read(rows_of(9 * NOISE * (np.arange(30) < 14)[:, None]), effect=1)
    assert reads.advice.decision == "unsure"
    assert "some-groups-spread" in codes(reads.advice) and reads.cells["c"].wide_groups == 14
    assert reads.verdict.reasons[0].code == "few-wide-groups"


def test_a_suite_gets_a_decision_for_each_task(read):
    outcomes = [np.ones_like(COINS)] * 5 + [0 * COINS] * 4 + [COINS]
    reads = read([row for n, each in enumerate(outcomes) for row in rows_of(each, task=f"t{n}")])
    decisions = [task.decision for task in reads.tasks.values()]
    assert decisions == ["solved"] * 5 + ["never-solved"] * 4 + ["train"]
    assert (reads.advice.decision, reads.tasks_to_train) == ("unsure", ["t9"])
    assert reads.tasks["t9"].cells["c"].success_rate == pytest.approx(COINS.mean())
    assert {"tasks", "table-has-no-samples"} <= set(codes(reads.advice))


def test_an_anchor_that_sampling_breaks_is_named(read):
    reads = read(rows_of(0 * COINS) + rows_of([[1]] * 15, "greedy"), anchor="greedy")
    assert (reads.advice.decision, reads.cells["c"].anchor_success_rate) == ("park", 1)
    assert reads.verdict.reasons[0].code == "broken-by-sampling"
    assert "anchor-at-ceiling" in {caution.code for caution in reads.advice.cautions}


def test_one_seed_is_too_few_to_advise_on(read):
    advice = read(rows_of(NOISE[:1]), effect=1).advice
    assert advice.decision == "unsure" and codes(advice)[0] == "too-few-seeds"


def test_a_setting_under_any_name_is_refused_if_it_moves_the_reward(read):
    levels = [["a"] * 4 + ["b"] * 4] * 30
    rows = rows_of(NOISE + [0, 0, 0, 0, 3, 3, 3, 3], variante=levels)  # noqa: RUF005
    crossed = NOISE + np.outer([3, -3] * 15, [0] * 4 + [1] * 4)
    gappy = [row for number, row in enumerate(rows) if number % 25]
    for each in rows, gappy, rows_of(crossed, variante=levels):
        with pytest.raises(grpo_probe.InputError, match="give --cell-column variante"):
            read(each, effect=1)
    assert only_cell(read(rows, effect=1, ignore_column="variante")).groups == 30
    ranks = NOISE.argsort().argsort()
    others = {"grasped": NOISE > 0, "rank": ranks, "is_best": ranks == 7}
    others["step"] = np.arange(240).reshape(30, 8)
    others = {name: each.tolist() for name, each in others.items()}
    assert only_cell(read(rows_of(NOISE, worker=levels, **others), effect=1)).groups == 30


@pytest.mark.parametrize(("name", "stride"), [("step", 1), ("schritt", 5), ("time_s", 0.05)])
def test_a_row_for_each_step_is_refused_or_added_up(read, name, stride):
    rows = [
        {"seed": seed, name: step * stride, "reward": NOISE[seed, draw] / (3 + draw)}
        for seed, draw in np.ndindex(30, 8)
        for step in range(3 + draw)
    ]
    with pytest.raises(grpo_probe.InputError, match=f"give --step-column {name}"):
        read(rows, effect=1)
    cell = only_cell(read(rows, effect=1, step_column=name))
    assert cell.median_std == pytest.approx(np.median(NOISE.std(axis=1)))


@pytest.mark.parametrize("ending", ["Total,61\n", "Mittel,0.4\nSum:,61\n", "120 episodes,61\n"])
def test_summary_rows_under_a_table_are_left_out(read, ending):
    rows = [{"seed": row["seed"], "reward": row["reward"]} for row in rows_of(COINS)]
    reads = read(rows, ending)
    assert reads.cells == read(rows).cells and reads.warnings[0].code == "row-is-a-summary"


def test_huge_seeds_keep_their_last_digits_or_are_refused(tmp_path, read):
    seeds = [0.0, *(2**60 + n for n in range(14))]
    lines = [json.dumps({"seed": seed, "reward": n}) for seed in seeds for n in range(3)]
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    assert only_cell(grpo_probe.read(tmp_path / "t.jsonl")).groups == 15
    with pytest.raises(grpo_probe.InputError, match="lost its last digits"):
        read([{"seed": "1.15292E+18", "reward": n} for n in range(4)])


def lerobot_eval(folder, group, successes, seeds=None):
    for task, of_task in enumerate(successes):
        metrics = {"sum_rewards": of_task, "successes": of_task, "seeds": seeds}
        (folder / f"{task}").mkdir(parents=True)
        document = {"per_task": [{"task_group": group, "task_id": task, "metrics": metrics}]}
        (folder / f"{task}/eval_info.json").write_text(json.dumps(document))


def test_evaluations_read_as_draws_are_shown_side_by_side_before_the_advice(tmp_path):
    lerobot_eval(tmp_path / "base", "g", [[0, 0, 0, 1], [0, 0, 1, 0]])
    lerobot_eval(tmp_path / "tuned", "g", [[1, 1, 0, 1], [1, 0, 1, 1]])
    paths = sorted(tmp_path.glob("*/*/*.json"))
    reads = grpo_probe.read(*paths, train_episodes=25_000)
    premise = reads.advice.coded_reasons[0]
    assert (premise.code, premise.level) == ("files-are-one-policy", "warning")
    assert "base (25% success), tuned (75% success)" in premise.text
    assert grpo_probe.read(*paths).evaluations.comparisons[0].overall.difference == 0.5


def test_libero_evaluations_pair_by_episode_number_whatever_their_seeds(tmp_path):
    lerobot_eval(tmp_path / "a", "libero_10", [[0, 1, 0, 1]], seeds=[0, 1, 2, 3])
    lerobot_eval(tmp_path / "b", "libero_10", [[0, 1, 0, 0]], seeds=[1, 2, 3, 4])
    cell = only_cell(grpo_probe.read(*tmp_path.glob("*/*/*.json"), train_episodes=25_000))
    assert (cell.groups, cell.mixed_fraction) == (4, 0.25)


def test_vla_eval_tasks_that_share_an_instruction_stay_apart(tmp_path):
    tasks = [
        {"task": "open it", "episodes": [{"episode_id": n, "success": each} for n in range(3)]}
        for each in (True, False)
    ]
    for name in "ab":
        (tmp_path / f"{name}.json").write_text(json.dumps({"tasks": tasks}))
    cell = only_cell(grpo_probe.read(tmp_path).as_repeats)
    assert (cell.groups, cell.mixed_fraction) == (6, 0)


def test_verls_uid_names_the_group(read):
    rows = [
        {"step": 1, "input": "pick it up", "uid": f"s-{n}_{draw}_{output}", "score": n * output}
        for n, draw, output in np.ndindex(6, 4, 2)
    ]
    cell = only_cell(read(rows))
    assert (cell.groups, cell.episodes, cell.max_std) == (6, 24, 0)


def test_trls_other_columns_are_not_rewards(read):
    def table(weight):
        style, facts = NOISE[:15], NOISE[15:]
        total = style + weight * facts
        advantages = (total - total.mean(axis=1, keepdims=True)) / total.std(axis=1, keepdims=True)
        columns = {"style": style, "facts": facts, "advantage": advantages, "tokens": 99 * COINS}
        prompts = np.repeat(range(15), 8)
        return {"step": 1, "prompt": prompts, "answer": 7 * prompts} | {
            name: each.ravel() for name, each in columns.items()
        }

    cell, total = only_cell(read(table(1))), NOISE[:15] + NOISE[15:]
    assert cell.median_std == pytest.approx(np.median(total.std(axis=1)))
    assert cell.mean_reward == pytest.approx(total.mean())
    with pytest.raises(grpo_probe.InputError, match="reward_weights"):
        read(table(0.4))


def test_column_names_that_look_like_patterns_are_only_names(tmp_path):
    lines = [json.dumps(row | {"*": 2, "^x$": 3, "^y$": 0.5}) for row in rows_of(NOISE.tolist())]
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    assert only_cell(grpo_probe.read(tmp_path / "t.jsonl")).groups == 30
