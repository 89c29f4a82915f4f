"""A folder goes on as it was asked to run, keeps a user's files, and names the code it runs."""

import json

import pytest

import grpo_probe
from grpo_probe.api import run_with_progress
from grpo_probe.probe.plan.execution import Execution
from grpo_probe.probe.plan.imports import announce_imports
from grpo_probe.probe.plan.plan_file import plan_as_toml
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.run.request import request_for
from grpo_probe.probe.store.files import HowItRan, load_plan
from tests.helpers import TOYS, stored_rows, stored_vectors, toy

PLAN = toy(f"{TOYS}/learnable.py:LopsidedTokens", f"{TOYS}/luck_envs.py:Luck", temperatures=1.0)
ASKED = {"until_sure": True, "max_seeds": 10, "learnability": "all", "gradient_batch": 3}
ASKED |= {"skip_oracles": True, "train_episodes": 777}


class KilledBeforeAnyRow(Progress):
    def add_work(self, episodes):
        raise KeyboardInterrupt


@pytest.fixture
def killed(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_with_progress(None, PLAN | ASKED | {"out": tmp_path / "run"}, KilledBeforeAnyRow())
    return tmp_path / "run"


def asked_of(source, **flags):
    return HowItRan.of(request_for(source, flags).execution).asked


def test_a_run_that_was_killed_goes_on_as_it_was_asked(killed, tmp_path):
    unbroken = grpo_probe.run(**PLAN, **ASKED, out=tmp_path / "unbroken")
    assert grpo_probe.run(killed, workers=1) == unbroken
    assert stored_rows(killed) == stored_rows(tmp_path / "unbroken")
    assert stored_vectors(killed) == stored_vectors(tmp_path / "unbroken")
    assert unbroken.learnability["ar-t1.0"]["actions"].seeds == 10
    grown = grpo_probe.run(**PLAN | {"seeds": "0-11"}, out=killed)  # and with fewer flags
    assert grown.learnability["ar-t1.0"]["actions"].seeds == 12


def test_what_is_given_now_wins_and_the_machines_settings_are_not_kept(killed, tmp_path):
    assert asked_of(killed) == asked_of(None, **PLAN, out=killed) == ASKED
    assert asked_of(killed, reward="luck", out=tmp_path / "another") == ASKED
    assert request_for(killed, {}).execution.model_fields_set == {*ASKED, "out"}
    now = {"max_seeds": 20, "until_sure": False}
    assert asked_of(killed, **now) == ASKED | now
    assert not request_for(killed, {"learnability": "off"}).execution.until_sure
    assert asked_of(None, **PLAN | {"draws": 6}, out=killed) == {}  # another plan takes its place


def test_a_remembered_flag_can_be_turned_off(cli, killed):
    assert cli("run", killed, "--workers", 1, "--no-until-sure").status == 0
    assert not request_for(killed, {}).execution.until_sure


def test_an_edit_of_a_plan_file_counts_but_does_not_undo_a_flag(killed, tmp_path):
    path, plan = tmp_path / "plan.toml", plan_as_toml(load_plan(killed).plan)
    path.write_text(f'{plan}\nout = "other"\nlearnability = "auto"\nmax-seeds = 50')
    with pytest.raises(KeyboardInterrupt):
        flags = {"learnability": "all", "skip_oracles": True, "workers": 1}
        run_with_progress(path, flags, KilledBeforeAnyRow())
    path.write_text(path.read_text().replace("max-seeds = 50", "max-seeds = 60"))
    assert asked_of(path) == {"learnability": "all", "skip_oracles": True, "max_seeds": 60}


def test_a_folder_cannot_choose_a_cluster_or_where_to_write(killed):
    stored = json.loads((killed / "execution.json").read_text())
    stored["asked"] |= {"ray": "local", "out": "elsewhere"}
    (killed / "execution.json").write_text(json.dumps(stored))
    assert request_for(killed, {}).execution == Execution(**ASKED, out=killed)


@pytest.mark.real_figures
def test_a_users_files_in_a_run_folder_stay(killed):
    names = "vectors/mine.bin", "vectors/mine.0123abcd.grpo.bin", "figures/mine.png", "todo.txt"
    for name in names:
        (killed / name).parent.mkdir(exist_ok=True)
        (killed / name).write_text("mine")
    grpo_probe.run(killed, workers=1, until_sure=False)
    assert [(killed / name).read_text() for name in names] == ["mine"] * len(names)


def test_a_folders_code_is_named_before_it_runs_and_never_runs_for_a_read(cli, tmp_path):
    grpo_probe.run(**toy(out="run", skip_oracles=True))
    (tmp_path / "theirs.py").write_text("open('ran', 'w')\nraise SystemExit('it ran')")
    path, theirs = tmp_path / "run/plan.json", f"{tmp_path}/theirs.py:make"
    path.write_text(path.read_text().replace(toy()["policy"], theirs))
    assert cli("read", "run").status == 0 and not (tmp_path / "ran").exists()
    for command in "run", "verify":
        lines = cli(command, "run", "--workers", 1).err.splitlines()
        assert theirs in lines[0] and "it ran" in lines[-1]


@pytest.mark.parametrize(
    ("settings", "flags", "is_named"),
    [
        ({"env": "theirs:Task-v0"}, (), True),
        ({"success": "theirs.py:solved"}, ("policy",), True),
        ({"trust_remote_code": True}, (), True),
        ({"policy": "mine.py:make"}, ("policy",), False),
        ({"policy": "ws://host:8000", "env": "lerobot:pusht"}, (), False),
    ],
)
def test_only_code_that_came_from_a_file_is_named(capsys, settings, flags, is_named):
    announce_imports(Plan(**settings), flags)
    assert bool(capsys.readouterr().err) == is_named
