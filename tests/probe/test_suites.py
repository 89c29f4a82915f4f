import json

import numpy as np
import pytest

import grpo_probe
from grpo_probe import InputError, api
from grpo_probe.cli.main import main
from grpo_probe.probe.plan.plan_file import load_settings, plan_as_toml
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.episode import jobs_of
from grpo_probe.probe.rollout.stack import open_stack
from tests.helpers import TOYS, flags, roll_out, stored_rows, stored_vectors, toy, verify

HERE = f"{TOYS}/suite_envs.py"
LEVELS = "level=easy,fair,hard"


def suite(env="Levels", policy="Noise", **settings):
    return toy(f"{HERE}:{policy}", f"{HERE}:{env}", **{"suite": LEVELS} | settings)


@pytest.mark.parametrize(
    ("given", "values"),
    [
        ("id=0-2,7", [0, 1, 2, 7]),
        (" id = a, b ,a,", ["a", "b"]),
        ("id=-1,0.5,true,007,pick-v3", [-1, 0.5, True, "007", "pick-v3"]),
        ('id=[[1, 2], "a,b", "3"]', [[1, 2], "a,b", "3"]),
        ({"id": "1-2"}, [1, 2]),
        ({"id": range(2)}, [0, 1]),
        ({"id": 4}, [4]),
    ],
)
def test_a_suite_is_read_as_people_write_it_and_survives_a_plan_file(given, values, tmp_path):
    plan, _ = load_settings(None, {"suite": given})
    assert json.dumps(plan.suite) == json.dumps({"id": values})
    (tmp_path / "plan.toml").write_text(plan_as_toml(plan))
    assert load_settings(tmp_path / "plan.toml", {})[0].tasks == plan.tasks


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"suite": "0-9"}, "task_id=0-9"),
        ({"suite": "id="}, "lacks a value"),
        ({"suite": "id=a,,b"}, "lacks a value"),
        ({"suite": "id=9-0"}, "empty"),
        ({"suite": "id=0-99999999999"}, "at most 1,000"),
        ({"suite": "a=1,b=2"}, "no plain list"),
        ({"suite": {"a": [1], "b": [2]}}, "one env argument"),
        ({"suite": "id=1,2", "env_kwargs": {"id": 1}}, "env-kwargs too"),
        (suite(suite="level=easy,brutal"), "in the task brutal.*KeyError"),
        (suite("Wider", suite="joints=2,3"), "tasks 2 and 3 differ in their size of action"),
    ],
)
def test_a_bad_suite_is_refused_before_any_episode(settings, message, tmp_path):
    with pytest.raises(InputError, match=f"suite: .*{message}"):
        grpo_probe.run(**settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_libero_suite_without_a_task_means_all_of_its_tasks():
    def tasks(**env_kwargs):
        return load_settings(None, {"env": "lerobot:libero", "env_kwargs": env_kwargs})[0].tasks

    assert tasks(task="libero_90") == list(map(str, range(90)))
    assert tasks(task="libero_goal", task_ids=[2, 5]) == ["2", "5"]
    assert tasks(task="libero_goal", task_id=2) == [None]


@pytest.mark.real_figures
def test_each_task_gets_a_decision_and_the_run_reads_and_resumes_as_a_suite(tmp_path, capsys):
    settings = suite(seeds="0-11", draws=8, out=tmp_path)
    assert main(["run", *flags(settings), "--until-sure"]) == 0
    printed = capsys.readouterr()
    assert "Levels: 3 tasks, seeds 0-11, 8 draws, 4 ticks a replan." in printed.err
    reads = grpo_probe.read(tmp_path)
    decisions = {name: task.decision for name, task in reads.tasks.items()}
    assert decisions == {"easy": "solved", "fair": "train", "hard": "never-solved"}
    assert (reads.advice.decision, reads.tasks_to_train) == ("train", ["fair"])
    assert (tmp_path / "figures/tasks-against-cells.png").stat().st_size

    rows, vectors = stored_rows(tmp_path), stored_vectors(tmp_path)
    lines = (tmp_path / "rows.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "rows.jsonl").write_text("".join(lines[::2]))
    assert grpo_probe.run(tmp_path, workers=2, max_envs=3, until_sure=True) == reads
    assert (stored_rows(tmp_path), stored_vectors(tmp_path)) == (rows, vectors)
    with pytest.raises(InputError, match="suite is"):
        grpo_probe.run(tmp_path, suite="level=easy,fair")


def test_one_learnable_task_is_found_among_nine_of_luck_and_only_it_is_trained(tmp_path):
    settings = suite("OneInTen", suite="level=0-9", seeds="0-49", batch_width=64)
    reads = grpo_probe.run(**settings, out=tmp_path)
    assert (reads.advice.decision, reads.tasks_to_train) == ("train", ["0"])
    assert reads.learnability["sampled"]["actions"].learnable_tasks == ["0"]


def test_many_tasks_of_few_stored_starts_rule_nothing_out(tmp_path):
    settings = suite("Stored", suite="level=0-23", env_kwargs={"stored_starts": 5}, draws=2)
    reads = grpo_probe.run(**settings, reward=f"{HERE}:coin", max_ticks=1, out=tmp_path)
    assert reads.advice.decision == "unsure" and reads.advice.command is None


def test_until_sure_adds_seeds_to_every_task_and_stops_at_the_stored_starts(tmp_path):
    settings = suite("Stored", suite="level=0,1", seeds="2,8", draws=2, reward="ticks")
    reads = grpo_probe.run(**settings, until_sure=True, out=tmp_path)
    starts = {(task, seed % 10) for _, seed, _, task in stored_rows(tmp_path)}
    assert len(stored_rows(tmp_path)) == 2 * len(starts) and len(starts) > 4
    assert reads.learnability["sampled"]["actions"].most_seeds == 10
    assert reads.advice.command is None


def test_a_tasks_rows_depend_on_no_other_task_worker_count_or_env_limit():
    rows = roll_out(**suite("Stored", suite="level=0-2"))
    assert len({row["action_digest"] for row in rows.values()}) == len(rows) == 60
    assert roll_out(**suite("Stored", suite="level=2,0,1", workers=3, max_envs=4)) == rows
    alone = roll_out(**suite("Stored", suite="level=1", max_envs=1))
    assert alone == {key: row for key, row in rows.items() if key[3] == "1"}


def test_verify_and_the_estimate_cover_every_task():
    settings = suite("Stored", suite="level=0-2", max_envs=2)
    oracles = {each.name: each for each in verify(**settings).oracles}
    assert "failed" not in {each.status for each in oracles.values()}
    assert "2 other tasks" in oracles["reset-again"].detail
    assert api.estimate(None, settings, Progress()).cells["sampled"].episodes == 60


def test_a_policy_that_asks_gets_each_episodes_instruction_as_it_is_after_the_reset():
    plan, execution = load_settings(
        None, suite(policy="SpellsItsInstruction", suite="level=easy,also fair", seeds="9-10")
    )
    with open_stack(plan, execution) as stack:
        for each in stack.runner.run(jobs_of(stack.frozen.cells, plan.starts), keep_traces=True):
            seed, task = each.job.start
            assert each.chunks[0].actions[0, 0] == len(f"aim {task} from {seed}") / 100


def test_seeds_that_wrap_onto_one_stored_start_are_refused_in_a_run_and_across_runs(tmp_path):
    settings = suite("Stored", suite=None, learnability="off", skip_oracles=True)
    with pytest.raises(InputError, match=r"stores 10 starts, so seed 13 would repeat .* seed 3"):
        grpo_probe.run(**settings | {"seeds": "3,13"}, out=tmp_path / "a")
    for name, seeds in ("a", "3"), ("b", "13"):
        grpo_probe.run(**settings | {"seeds": seeds}, out=tmp_path / name)
    with pytest.raises(InputError, match="seed 13 would repeat"):
        grpo_probe.read(tmp_path / "a", tmp_path / "b")


def test_training_covers_the_tasks_and_holds_out_stored_starts_that_it_never_sees(tmp_path):
    log = tmp_path / "resets"
    settings = toy("Flow", f"{HERE}:Stored", suite="level=0,1", env_kwargs={"log": str(log)})
    settings |= {"policy": f"{TOYS}/learnable.py:LearnsFlow", "skip_oracles": True}
    result = grpo_probe.train(
        **settings, cell="flow-sde0.5", steps=2, groups=8, held_out_seeds=10, out=tmp_path / "t"
    )
    resets = np.loadtxt(log, int)
    trained = resets[resets[:, 1] >= 2_000_000]
    held_out = resets[(resets[:, 1] >= 1_000_000) & (resets[:, 1] < 1_500_000)]
    validation = resets[(resets[:, 1] >= 1_500_000) & (resets[:, 1] < 2_000_000)]
    assert {(t, s % 10) for t, s in validation} == {(0, 7), (1, 7)}
    assert {(t, s % 10) for t, s in trained} == {(t, s) for t in (0, 1) for s in range(7)}
    assert {(t, s % 10) for t, s in held_out} == {(t, s) for t in (0, 1) for s in (8, 9)}
    assert all(check.status != "failed" for check in result.checks)
    assert load_settings(tmp_path / "t/probe.toml", {})[0].seeds == (8, 9)
    assert ("few-held-out-starts", {"starts": 4}) in [(n.code, n.figures) for n in result.findings]


@pytest.mark.slow
def test_the_next_command_keeps_a_solved_task_beside_those_worth_training(tmp_path):
    settings = suite(suite="level=easy,fair,also fair", seeds="0-19", draws=8, cells="flow-sde0.5")
    settings |= {"policy": f"{TOYS}/learnable.py:LearnsFlow"}
    reads = grpo_probe.run(**settings, until_sure=True, out=tmp_path)
    assert [task.decision for task in reads.tasks.values()] == ["solved", "train", "train"]
    assert reads.advice.next_step.verb == "train" and "--suite" not in reads.advice.command


def test_ticks_per_replan_cuts_each_chunk_and_cannot_exceed_it():
    rows = roll_out(**suite("Stored", suite=None, ticks_per_replan=3))
    assert all(row["replans"] == -(-row["ticks"] // 3) for row in rows.values())
    with pytest.raises(InputError, match="chunks have 4 ticks, fewer than 5"):
        roll_out(**suite("Stored", suite=None, ticks_per_replan=5))


def test_an_oracle_notices_that_closing_one_env_spoils_anothers_pictures(tmp_path):
    reads = grpo_probe.run(**suite("SharesAContext", suite=None), out=tmp_path)
    oracle = next(each for each in reads.oracles if each.name == "env-closing")
    assert (reads.advice.decision, oracle.status) == ("invalid", "failed")
    assert "graphics context" in oracle.detail
