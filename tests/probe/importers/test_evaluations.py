"""Files that each hold one episode a start are compared."""

import json

import numpy as np
import polars as pl
import pytest

import grpo_probe
from grpo_probe.errors import InputError
from grpo_probe.probe.importers import evaluations

RNG = np.random.default_rng(0)
# Of 100 starts, the second evaluation loses 2 and wins 22.
BASE, TUNED = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [48, 2, 22, 28], axis=1)
SEEDS = np.arange(100)


@pytest.fixture
def save(tmp_path):
    def save_columns(name, **columns):
        path, frame = tmp_path / name, pl.DataFrame(columns)
        path.parent.mkdir(parents=True, exist_ok=True)
        writers = {".csv": frame.write_csv, ".jsonl": frame.write_ndjson}
        writers.get(path.suffix, frame.write_parquet)(path)
        return path

    return save_columns


@pytest.fixture
def pair(save):
    return save("base.csv", seed=SEEDS, success=BASE), save("tuned.csv", seed=SEEDS, success=TUNED)


def compared(*paths, **settings):
    found = grpo_probe.read(*paths, **settings).evaluations
    (only,) = found.comparisons
    assert all(note.text for note in found.notes)
    return only, [note.code for note in found.notes]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_starts_pair_in_any_order_and_format(save, pair, suffix):
    order = RNG.permutation(100)
    other = save(f"b/tuned.{suffix}", SEED=SEEDS[order] * 1.0, is_success=TUNED[order] > 0)
    only, notes = compared(pair[0], other)
    assert (only.baseline, only.evaluation, only.design, notes) == ("base", "tuned", "paired", [])
    assert (only.overall.difference, only.overall.finding) == (pytest.approx(0.2), "higher")
    assert only.overall.ci95 == pytest.approx((0.105, 0.287), abs=0.002)


def test_evaluations_that_differ_give_no_advice_on_training(pair):
    result = grpo_probe.read(*pair)
    assert result.model_dump(exclude_none=True).keys() == {"format", "reward", "evaluations"}
    assert result.evaluations.command.endswith("success --until-sure")
    assert grpo_probe.read(*pair, train_episodes=25_000).cells["sampled"].mixed_fraction == 0.24


def test_repeats_keep_their_advice_and_a_training_flag_asks_for_it_alone(save):
    paths = [save(f"{n}.csv", seed=np.arange(400), success=np.arange(400) != n) for n in (0, 1)]
    result, alone = grpo_probe.read(*paths), grpo_probe.read(*paths, train_episodes=25_000)
    assert result.evaluations.comparisons[0].overall.finding == "same"
    assert result.as_repeats.advice.decision == alone.advice.decision == "park"
    assert isinstance(alone, grpo_probe.Reads)


@pytest.mark.parametrize(
    ("shift", "design", "counts", "notes"),
    [
        (10, "paired", (90, 90, 90), ["starts-not-shared"]),
        (60, "partly-paired", (100, 100, 40), []),
        (100, "unpaired", (100, 100, 0), []),
    ],
)
def test_starts_that_do_not_all_match(save, pair, shift, design, counts, notes):
    only, found = compared(pair[0], save("other.csv", seed=SEEDS + shift, success=TUNED))
    change = only.overall
    assert (only.design, found) == (design, notes)
    assert (change.baseline_episodes, change.episodes, change.paired_starts) == counts
    kept = TUNED[:90].mean() - BASE[10:].mean() if design == "paired" else 0.2
    assert change.difference == pytest.approx(kept)


def test_an_unclear_difference_says_how_many_episodes_would_settle_it(save):
    paths = [save(f"{n}.csv", seed=SEEDS + 100 * n, success=50 + 10 * n > SEEDS) for n in (0, 1)]
    change = compared(*paths)[0].overall
    assert (change.finding, change.cause) == ("unclear", "few-episodes")
    assert change.episodes_to_settle == pytest.approx(388, rel=0.08)
    assert compared(*paths, effect=0.3)[0].overall.finding == "same"


def test_tasks_that_cancel_are_each_found(save):
    starts = {"task": ["lift"] * 100 + ["push"] * 100, "seed": np.tile(SEEDS, 2)}
    first = save("a.csv", **starts, success=np.append(BASE, TUNED))
    only, _ = compared(first, save("b.csv", **starts, success=np.append(TUNED, BASE)))
    assert only.overall.difference == pytest.approx(0)
    assert {name: each.finding for name, each in only.tasks.items()} == {
        "lift": "higher",
        "push": "lower",
    }


def test_another_mix_of_tasks_is_no_difference(save):
    def mix(name, easy, offset, extra=()):
        tasks = ["easy"] * easy + ["hard"] * (100 - easy) + [*extra]
        wins = [task == "easy" for task in tasks]
        return save(name, task=tasks, seed=np.arange(len(tasks)) + offset, success=wins)

    only, notes = compared(mix("a.csv", 20, 0), mix("b.csv", 80, 500, extra=["new"] * 9))
    assert (only.overall.difference, list(only.tasks)) == (0, ["easy", "hard"])
    assert notes == ["tasks-left-out", "tasks-reweighted"]


@pytest.mark.parametrize(("crashes", "cause"), [(1, None), (25, "missing-rewards")])
def test_episodes_without_a_reward_never_decide(save, pair, crashes, cause):
    rewards = np.where(crashes > SEEDS, np.nan, TUNED)
    only, notes = compared(pair[0], save("b.csv", seed=SEEDS, success=rewards))
    assert (only.overall.cause, only.overall.finding) == (cause, "unclear" if cause else "higher")
    assert notes == ["no-reward"]


def test_a_continuous_reward_is_compared_beside_success(save):
    starts, noise = 10 * RNG.normal(size=100), RNG.normal(size=100)
    first = save("a.csv", seed=SEEDS, reward=starts, success=BASE)
    second = save("b.csv", seed=SEEDS, reward=starts + 1 + noise, success=TUNED)
    only, _ = compared(first, second)
    assert only.reward.difference == pytest.approx(1 + noise.mean())
    assert np.ptp(only.reward.ci95) < 0.5 and only.success.difference == pytest.approx(0.2)
    assert compared(first, second, reward="is_success")[0].overall == only.success


@pytest.mark.parametrize("rewards", [([2.5], [4.5]), ([3.0] * 9, [3.0] * 9)])
def test_too_little_to_go_on_is_unclear(save, rewards):
    paths = [save(f"{n}.csv", seed=range(len(x)), reward=x) for n, x in enumerate(rewards)]
    assert compared(*paths, effect=1)[0].overall.finding == "unclear"


def test_a_copy_is_pointed_out(save, pair):
    assert compared(pair[0], save("copy.csv", seed=SEEDS, success=BASE))[1] == ["identical"]


def test_each_is_set_against_the_first_or_the_anchor(save, pair):
    paths = *pair, save("worse.csv", seed=SEEDS, success=SEEDS < 20)

    def findings(**settings):
        found = grpo_probe.read(*paths, **settings).evaluations.comparisons
        return {each.evaluation: each.overall.finding for each in found}

    assert findings() == {"tuned": "higher", "worse": "lower"}
    assert findings(anchor="worse") == {"base": "higher", "tuned": "higher"}


def test_policies_named_in_a_column_are_compared(save, pair):
    expected = compared(*pair)[0].overall
    apart = [
        save(f"{n}.csv", policy=n, seed=SEEDS, success=x) for n, x in (("a", BASE), ("b", TUNED))
    ]
    assert compared(*apart)[0].overall == expected and not grpo_probe.read(*apart).as_repeats
    both = {"seed": np.tile(SEEDS, 2), "success": np.append(BASE, TUNED)}
    one = save("both.csv", policy=["a"] * 100 + ["b"] * 100, **both)
    assert compared(one, cell_column="policy")[0].overall == expected


@pytest.mark.parametrize(
    ("columns", "design", "note"),
    [
        ({"episode": SEEDS}, "paired", "paired-by-number"),
        ({"seed": 7, "trial": SEEDS}, "paired", "fixed-seed"),
        ({"seed": 7, "init_state_id": SEEDS}, "paired", "fixed-seed"),
        ({}, "unpaired", "no-start-column"),
    ],
)
def test_files_without_a_seed_for_each_start(save, columns, design, note):
    paths = save("a.csv", **columns, success=BASE), save("b.csv", **columns, success=TUNED)
    only, notes = compared(*paths)
    assert (only.design, notes, only.overall.difference) == (design, [note], pytest.approx(0.2))


@pytest.mark.parametrize("columns", [{"step": SEEDS}, {"episode": SEEDS // 10}])
def test_rows_that_are_not_episodes_are_not_compared(save, columns):
    with pytest.raises(grpo_probe.InputError, match="--seed-column"):
        grpo_probe.read(*(save(f"{n}.csv", **columns, reward=BASE) for n in "ab"))


def test_a_flawed_evaluation_does_not_pass_for_groups(save, pair):
    resumed = save("resumed.csv", seed=[*SEEDS, 98, 99], success=[*TUNED, 0, 1])
    with pytest.raises(grpo_probe.InputError, match=r"resumed\.csv.*seed 98"):
        grpo_probe.read(pair[0], resumed)
    suite = save("suite.csv", task=SEEDS // 25, seed=SEEDS % 25, success=BASE)
    with pytest.raises(grpo_probe.InputError, match=r"bare\.csv names no tasks"):
        grpo_probe.read(suite, save("bare.csv", seed=SEEDS % 25, success=TUNED))


@pytest.mark.parametrize("mark", [",", ".", "\xa0"])
def test_starts_match_however_a_spreadsheet_spelled_them(save, mark):
    first = save("a.csv", task=["the cup", "a bowl"] * 50, seed=SEEDS + 990, success=BASE)
    seeds = [f"{each:,}".replace(",", mark) for each in SEEDS + 990]
    second = save("b.csv", task=["the\xa0cup", " a bowl"] * 50, seed=seeds, success=TUNED)
    assert compared(first, second)[0].overall.paired_starts == 100


def test_a_seed_that_is_only_the_noise_is_pointed_out(save):
    order = RNG.permutation(100)
    first = save("a.csv", seed=SEEDS, episode_id=SEEDS, success=BASE)
    second = save("b.csv", seed=SEEDS, episode_id=order, success=BASE[order])
    assert compared(first, second)[1] == ["another-start"]
    assert grpo_probe.read(first, second).as_repeats is None
    assert compared(first, second, seed_column="episode_id")[1] == ["identical"]


@pytest.mark.parametrize(
    "layout", ["{name}/{task}/results.csv", "{task}/{name}.csv", "{task}_{name}.csv"]
)
def test_an_evaluation_may_have_a_file_for_each_task(save, layout):
    files = (
        ("base", "lift", BASE),
        ("tuned", "push", TUNED),
        ("tuned", "lift", TUNED),
        ("base", "push", BASE),
    )
    paths = [
        save(layout.format(name=n, task=t), task=t, seed=SEEDS, success=x) for n, t, x in files
    ]
    only, _ = compared(*paths)
    assert (only.baseline, only.evaluation) == ("base", "tuned")
    assert [each.difference for each in only.tasks.values()] == pytest.approx([0.2, 0.2])


def test_a_folder_of_shards_is_one_evaluation(save, tmp_path):
    for name, wins in ("base", BASE), ("tuned", TUNED):
        for shard in 0, 1:
            save(f"{name}/{shard}.csv", seed=SEEDS[shard::2], success=wins[shard::2])
    assert compared(tmp_path / "base", tmp_path / "tuned")[0].overall.paired_starts == 100


def test_both_layouts_of_lerobot_eval_and_of_vla_eval_pair(tmp_path):
    def read_two(*documents):
        for name, document in zip("ab", documents, strict=True):
            (tmp_path / f"{name}.json").write_text(json.dumps(document))
        only, notes = compared(tmp_path, reward="is_success")
        assert (only.design, only.overall.difference) == ("paired", pytest.approx(0.2))
        return notes

    base, tuned = BASE.tolist(), TUNED.tolist()
    old = [
        {"episode_ix": n, "sum_reward": 3, "success": x, "seed": 1000 + n}
        for n, x in enumerate(base)
    ]
    new = {"task_group": "pusht", "task_id": 0, "metrics": {"successes": tuned}}
    assert read_two({"per_episode": old}, {"per_task": [new]}) == ["paired-by-number"]
    old = [{"episode_id": f"open it_ep{n}", "success": x} for n, x in enumerate(base)]
    new = [{"episode_id": n, "metrics": {"success": x}} for n, x in enumerate(tuned)]
    documents = [
        {"tasks": [{"task": "open it", "episodes": each}], "config": {"params": {"wait": n}}}
        for n, each in enumerate([old, new])
    ]
    assert read_two(*documents) == ["settings-differ", "paired-by-number"]


def test_too_many_evaluations_are_refused(save, monkeypatch):
    monkeypatch.setattr(evaluations, "MAX_EVALUATIONS", 2)
    with pytest.raises(grpo_probe.InputError, match="limit of 2"):
        grpo_probe.read(*(save(f"{n}.csv", seed=SEEDS + 100 * n, success=BASE) for n in range(3)))


@pytest.mark.parametrize(("files", "tasks"), [(2, 1), (2, 40), (30, 3)])
def test_the_answer_fits_a_screen_and_names_stay_text(
    cli, save, tmp_path, monkeypatch, files, tasks
):
    monkeypatch.setenv("COLUMNS", "80")
    names = np.repeat([f"<script>[bold]\x1b{n} " + "and so on " * n for n in range(tasks)], 20)
    starts = {"task": names, "episode": np.tile(range(20), tasks)}
    wins = np.where(
        RNG.random((files, len(names))) < 0.05, np.nan, RNG.random((files, len(names))) < 0.5
    )
    paths = [save(f"<b>{n}.jsonl", **starts, success=each) for n, each in enumerate(wins)]
    status, out, _ = cli("read", *paths, "--report", "r.html")
    lines, page = out.splitlines(), (tmp_path / "r.html").read_text()
    assert status == 0 and len(lines) < 30 and max(map(len, lines)) <= 80 and "\x1b" not in out
    assert "grpo-probe run" in out and "<script>" not in page and "<b>0" not in page
    stored = json.loads(cli("read", *paths, "--json").out)
    assert stored == grpo_probe.read(*paths).model_dump(mode="json")


@pytest.mark.parametrize("flag", ["success", "success_once", "solved"])
def test_success_leads_and_a_reward_that_disagrees_is_named(save, flag):
    paths = [
        save(f"{name}.csv", seed=SEEDS, reward=100 - 60 * success + SEEDS % 7, **{flag: success})
        for name, success in (("base", BASE), ("tuned", TUNED))
    ]
    result = grpo_probe.read(*paths)
    (only,) = result.evaluations.comparisons
    assert (result.reward, only.overall.finding, only.do_they_disagree) == (
        "success",
        "higher",
        True,
    )
    assert (only.overall.difference, only.reward.difference) == pytest.approx((0.2, -12))
    named, _ = compared(*paths, reward="reward")
    assert (named.overall.finding, named.success.finding) == ("lower", "higher")


@pytest.mark.parametrize(
    "written",
    [
        lambda k, n: {"successes": k, "episodes": n},
        lambda k, n: {"n_trials": n, "success_rate": k / n},
        lambda k, n: {"Success (%)": 100 * k / n, "N": n},
        lambda k, n: {"n_success": k, "failures": n - k},
        lambda k, n: {"success": [f"{each}/{n}" for each in k]},
    ],
)
def test_rows_of_totals_are_compared_as_so_many_episodes(save, written):
    tasks = ["a", "b", "c"]
    long = save("long.csv", task=tasks, **written(np.array([20, 30, 10]), 100))
    short = save("short.csv", task=tasks, **written(np.array([9, 10, 8]), 10))
    only, notes = compared(long, short)
    assert (only.overall.baseline_episodes, only.overall.episodes) == (300, 30)
    assert (only.overall.difference, only.overall.finding) == (pytest.approx(0.7), "higher")
    assert set(notes) == {"rows-are-totals"}


def test_more_successes_than_episodes_are_refused(save, pair):
    with pytest.raises(InputError, match=r"totals\.csv"):
        grpo_probe.read(pair[0], save("totals.csv", task=["a"], successes=[7], episodes=[5]))


@pytest.mark.parametrize(
    "columns",
    [
        {"successes": [1], "episodes": [60]},
        {"seed": [0, 1, 2], "success_rate": [0.0, 0.05, 0.0], "n_eval_episodes": 20},
        {"task": ["a", "b", "c"], "success": [0, 1, 0], "episodes": 20},
        {"task": ["Total", "a", "b", "All"], "passed": [1, 1, 0, 1], "trials": [60, 20, 40, 60]},
    ],
)
def test_totals_are_counted_once_however_they_are_laid_out(save, columns):
    only, _ = compared(save("a.csv", **columns), save("b.csv", **columns))
    assert (only.overall.episodes, only.overall.baseline_mean) == (60, pytest.approx(1 / 60))


def test_a_rate_of_one_that_may_be_a_percent_is_refused(save, pair):
    with pytest.raises(InputError, match="%"):
        grpo_probe.read(pair[0], save("t.csv", task=["a", "b"], success_rate=[0, 1], episodes=100))


def test_episodes_that_count_something_are_no_totals_and_a_list_is_no_decimal_mark(save):
    others = {"seed": SEEDS, "wins": SEEDS % 3, "attempts": 3, "objects": "3,4"}
    rewards = [[f"{first + n % 7 / 10:.3f}" for n in SEEDS] for first in (2, 3)]
    only, _ = compared(*(save(f"{n}.csv", reward=r, **others) for n, r in enumerate(rewards)))
    assert (only.design, only.overall.difference) == ("paired", pytest.approx(1))
