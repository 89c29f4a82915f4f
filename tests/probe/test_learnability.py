"""Whole runs: their findings, their advice, and the seeds that --until-sure adds."""

import json
import shlex
import shutil
from collections import Counter

import pytest

import grpo_probe
from grpo_probe.api import run_with_progress
from grpo_probe.probe.analysis.analyse import analyse
from grpo_probe.probe.analysis.signal.learnability import looks_at
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.store.reading import load_runs
from tests.helpers import TOYS, codes, flags, stored_rows, stored_vectors, toy

LUCK = f"{TOYS}/luck_envs.py:Luck"


def plan(head="LearnsTokens", env="Aim", **settings):
    small = {"seeds": "0-14", "draws": 8, "batch_width": 32, "temperatures": 1.0, "flow_steps": 3}
    policy = f"{TOYS}/learnable.py:{head}"
    return toy(policy, env) | small | {"skip_oracles": True} | settings


def findings(reads):
    return {
        (cell, method): read.finding
        for cell, of_cell in reads.learnability.items()
        for method, read in of_cell.items()
    }


def seeds_by_cell(folder):
    return Counter(cell for cell, _, draw in stored_rows(folder) if draw == 0)


def test_a_signal_with_room_to_gain_is_train_and_its_command_confirms_it(cli, tmp_path):
    command = plan(env="AimWithLuck", out="my run")
    del command["skip_oracles"]
    status, out, _ = cli("run", *flags(command))
    following = next(line for line in out.splitlines() if line.startswith("Next:"))
    stored = json.loads((tmp_path / "my run/reads.json").read_text())
    assert (status, stored["advice"]["decision"]) == (0, "train")
    reasons = [each["code"] for each in stored["advice"]["coded_reasons"]]
    assert reasons[:2] == ["train", "signal"]
    assert list(stored)[:2] == ["format", "advice"] and stored["advice"]["basis"] == "learnability"
    assert stored["advice"]["order"] == [{"cell": "ar-t1.0", "method": "grpo"}]
    out = cli(*shlex.split(following)[2:], "--steps", 3, "--learning-rate", 0.1, "--json").out
    assert (json.loads(out)["cell"], json.loads(out)["outcome"]) == ("ar-t1.0", "gained")


@pytest.mark.slow
def test_a_wide_spread_of_luck_stays_unsure_and_is_parked_only_below_the_effect(cli, tmp_path):
    first = grpo_probe.run(**plan("LopsidedTokens", LUCK, out="run"))
    assert (first.advice.decision, first.verdict.decision) == ("unsure", "train")
    assert set(findings(first).values()) == {"unsure"}
    (following,) = [line for line in cli("read", "run").out.splitlines() if line[:5] == "Next:"]
    assert cli(*shlex.split(following)[2:]).status == 0
    last = grpo_probe.read("run")
    assert last.advice.decision == "unsure"
    assert codes(last.advice)[:2] == ["no-signal", "draws-disagree"]
    assert codes(grpo_probe.read("run", effect=10).advice)[:2] == ["park", "gain-under-effect"]
    assert set(findings(last).values()) == {"not-detected"}
    assert last.verdict == first.verdict
    assert last.cells["ar-t1.0"].median_std == first.cells["ar-t1.0"].median_std
    assert last.learnability_level == first.learnability_level == pytest.approx(0.025 / 4)
    assert seeds_by_cell(tmp_path / "run") == {"ar-greedy": 120, "ar-t1.0": 120}
    analysis = analyse(load_runs(tmp_path / "run"))
    groups, vectors = (
        analysis.evidence.measured.all_groups["ar-t1.0"],
        analysis.table.vectors["ar-t1.0"]["grpo"],
    )
    looks = looks_at(analysis.table, groups, vectors)
    assert [look.seeds for look in looks] == [15, 30, 60]
    assert looks[0].z == first.learnability["ar-t1.0"]["grpo"].z


@pytest.mark.slow
def test_until_sure_spends_no_more_on_a_cell_that_is_settled(tmp_path):
    settings = plan(temperatures=[1.0], out=tmp_path / "run", until_sure=True, max_seeds=70)
    policies = [settings["policy"], f"{TOYS}/learnable.py:LearnsElsewhere"]
    reads = grpo_probe.run(**settings | {"policy": policies}, learnability="all")
    seeds, settled = seeds_by_cell(tmp_path / "run"), reads.learnability["LearnsTokens/ar-t1.0"]
    settled_at = settled["grpo"].seeds
    assert settled_at <= 30 and settled["grpo"].finding == "learnable"
    assert (seeds["LearnsTokens/ar-t1.0"], seeds["LearnsElsewhere/ar-t1.0"]) == (settled_at, 70)
    assert findings(reads)["LearnsElsewhere/ar-t1.0", "grpo"] == "not-detected"
    assert findings(reads)["LearnsElsewhere/ar-t1.0", "actions"] == "learnable"
    assert reads.advice.order[0].cell == "LearnsTokens/ar-t1.0"


def test_rare_tokens_do_not_make_lucky_short_episodes_look_learnable(tmp_path):
    reads = grpo_probe.run(**plan("RareTokens", f"{LUCK}EndsEarly", seeds="0-39", out=tmp_path))
    assert abs(reads.learnability["ar-t1.0"]["grpo"].z) < 3 and reads.advice.decision == "park"


def test_each_cell_gets_the_reads_that_could_train_it(tmp_path):
    reads = grpo_probe.run(**plan("LearnsFlow", out=tmp_path / "all", effect=0.02, goal="return"))
    assert {cell: list(each) for cell, each in reads.learnability.items()} == {
        "flow-heun30": ["fpo"],
        "flow-sde0.5": ["grpo", "fpo"],
    }
    assert {choice.cell: choice.method for choice in reads.advice.order}["flow-heun30"] == "fpo"
    some = grpo_probe.run(**plan("LearnsFlow", out=tmp_path / "some", learnability="actions"))
    assert {method for _, method in findings(some)} == {"actions"}
    none = grpo_probe.run(**plan("LearnsFlow", out=tmp_path / "none", learnability="off"))
    assert not none.learnability and none.advice.basis == "spread"
    assert stored_rows(tmp_path / "all") == stored_rows(tmp_path / "none")


@pytest.mark.slow
def test_a_head_that_cannot_be_differentiated_keeps_its_rows_and_says_why(tmp_path):
    settings = plan("FlowWithoutAGradient", cells="flow-sde0.5", out=tmp_path, until_sure=True)
    reads = grpo_probe.run(**settings)
    cause = reads.learnability["flow-sde0.5"]["grpo"].cause
    assert (reads.advice.decision, cause.code) == ("unsure", "read-failed")
    assert cause.figures["episodes"] == 8 * reads.cells["flow-sde0.5"].all_groups
    assert cause.figures["error"].startswith("RuntimeError") and not reads.not_run
    assert grpo_probe.run(**settings) == reads


def test_a_student_is_never_told_to_train_by_grpo(cli):
    small = "--seeds", "0-5", "--episode-seconds", 8, "--learnability", "off"
    reads = json.loads(cli("run", "--policy", "student", *small, "--json").out)
    assert reads["advice"]["leading"] == {"cell": "student-euler1", "method": "fpo"}


def test_another_reward_is_read_from_the_same_vectors(tmp_path):
    grpo_probe.run(**plan(env="AimWithLuck", out=tmp_path))
    assert grpo_probe.read(tmp_path).advice.decision == "train"
    assert grpo_probe.read(tmp_path, reward="luck").advice.decision == "unsure"


def test_seeds_that_share_one_start_give_no_finding(tmp_path):
    reads = grpo_probe.run(**plan(env="AimFromOneStart", out=tmp_path, until_sure=True))
    assert not reads.learnability and reads.advice.basis == "spread"


def test_a_deterministic_policy_is_parked_without_more_seeds(tmp_path):
    reads = grpo_probe.run(**toy("Deterministic", out=tmp_path, until_sure=True))
    assert reads.advice.decision == "park" and seeds_by_cell(tmp_path) == {"sampled": 5}


def test_a_fault_on_an_added_seed_makes_the_advice_invalid(cli):
    settings = toy(env="Spills", env_kwargs="cracked_at=7", reward="cracked", out="run")
    status, out, _ = cli("run", *flags(settings), "--until-sure", "--json")
    reads = json.loads(out)
    assert (status, reads["advice"]["decision"]) == (1, "invalid")
    assert reads["verdict"]["decision"] == "park"


def test_a_table_is_advised_on_its_spread_and_says_how_weak_that_is(tmp_path):
    (tmp_path / "t.csv").write_text(
        "seed,reward\n" + "".join(f"{n},0\n{n},{n + 3}\n" for n in range(6))
    )
    advice = grpo_probe.read(tmp_path / "t.csv", effect=1).advice
    assert (advice.decision, advice.basis, advice.order) == ("unsure", "spread", [])
    assert codes(advice) == ["signal-not-measured", "table-has-no-samples", "probe-helps"]


class TestResuming:
    SETTINGS = plan("LopsidedFlow", LUCK, cells="flow-sde0.5", until_sure=True, max_seeds=40)

    @pytest.fixture(scope="class")
    @classmethod
    def unbroken(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("unbroken")
        return folder, grpo_probe.run(**cls.SETTINGS, out=folder)

    def assert_same(self, folder, unbroken):
        assert stored_rows(folder) == stored_rows(unbroken[0])
        assert stored_vectors(folder) == stored_vectors(unbroken[0])
        assert grpo_probe.read(folder) == unbroken[1]

    @pytest.mark.slow
    def test_after_stops_and_a_cut_off_vector_at_another_worker_count(self, tmp_path, unbroken):
        class Stops(Progress):
            left = 100

            def episode_ended(self, cell):
                self.left -= 1
                if not self.left:
                    raise KeyboardInterrupt

        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                run_with_progress(None, self.SETTINGS | {"out": tmp_path}, Stops())
            (path,) = tmp_path.glob("vectors/*.fpo.bin")
            path.write_bytes(path.read_bytes()[:-5])
        assert grpo_probe.read(tmp_path).unfinished_stages == ["flow-sde0.5"]
        grpo_probe.run(**self.SETTINGS | {"workers": 3}, out=tmp_path)
        self.assert_same(tmp_path, unbroken)

    @pytest.mark.slow
    def test_within_a_budget(self, cli, tmp_path, unbroken):
        switches = "until_sure", "skip_oracles"
        command = flags({k: v for k, v in self.SETTINGS.items() if k not in switches})
        command += ["--until-sure", "--skip-oracles", "--budget-hours", 1e-7, "--out", "run"]
        assert [cli("run", *command).status for _ in range(3)] == [3, 3, 0]
        self.assert_same(tmp_path / "run", unbroken)

    @pytest.mark.slow
    def test_from_a_run_that_collected_nothing(self, tmp_path, unbroken):
        plain = self.SETTINGS | {"until_sure": False, "out": tmp_path}
        grpo_probe.run(**plain, learnability="off")
        assert grpo_probe.run(**plain).advice.basis == "spread"
        grpo_probe.run(**self.SETTINGS, out=tmp_path)
        self.assert_same(tmp_path, unbroken)

    def test_a_newer_format_is_refused(self, tmp_path, unbroken):
        path = next(shutil.copytree(unbroken[0], tmp_path / "run").glob("vectors/*"))
        path.write_bytes(path.read_bytes().replace(b'"format":2', b'"format":3', 1))
        with pytest.raises(grpo_probe.InputError, match="upgrade grpo-probe"):
            grpo_probe.read(tmp_path / "run")


def test_the_bundled_heads_store_at_most_16_kb_an_episode_for_each_method(bundled_run):
    sizes = [path.stat().st_size / 9 for path in bundled_run.glob("vectors/*")]
    assert len(sizes) == 6 and 15_000 < max(sizes) <= 16_000


def test_the_commands_follow_the_reward_that_was_read_and_the_reads_that_were_asked_for(tmp_path):
    settings = plan("LearnsFlow", "AimWithLuck", learnability="actions", seeds="0-29")
    settings |= {"cells": "flow-heun30", "effect": 0.02, "out": tmp_path}
    advice = grpo_probe.run(**settings).advice
    assert codes(advice)[:3] == ["train", "signal", "no-gradient-read"]
    command = grpo_probe.read(tmp_path, reward="luck").advice.command
    assert command.endswith("--until-sure --reward luck --out runs/by-luck")


def test_seeds_added_by_hand_never_loosen_the_level(tmp_path):
    before = grpo_probe.run(**plan(out=tmp_path)).learnability_level
    after = grpo_probe.run(**plan(out=tmp_path, seeds="0-64")).learnability_level
    assert after == pytest.approx(before * 4 / 5)


def test_a_reward_that_seldom_varies_is_named_as_the_reason_for_a_miss(tmp_path):
    env = f"{TOYS}/luck_envs.py:RareLuck"
    advice = grpo_probe.run(
        **plan("SharpTokens", env, out=tmp_path, until_sure=True, draws=2)
    ).advice
    assert advice.decision == "unsure" and codes(advice)[1] == "few-groups-vary"
