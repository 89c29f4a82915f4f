"""A training folder is data: the code that it names runs only for its maker, or with consent."""

import json
import shutil
from pathlib import Path

import pytest

import grpo_probe
from grpo_probe.probe.plan.plan_file import load_settings, settings_over
from grpo_probe.probe.plan.settings import Plan
from tests.training.helpers import gaussian

MARKS = """
open("ran", "w").close()
from tests.toys.envs import Aim
from tests.toys.trainable import Scaled
"""
QUICK = "--workers", 1


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own") / "t"
    grpo_probe.train(**gaussian(steps=1, eval_every=0), skip_oracles=True, out=folder)
    return folder


@pytest.fixture
def tampered(own, tmp_path, cli):
    """A copy of a signed folder with another plan, and with code in it and beside it."""

    def copy(name="t", **plan):
        folder = shutil.copytree(own, tmp_path / name)
        for place in folder, tmp_path:
            (place / "marks.py").write_text(MARKS)
        stored = json.loads((folder / "training.json").read_text())
        stored["plan"] |= json.loads(json.dumps(plan).replace("HERE", str(tmp_path)))
        (folder / "training.json").write_text(json.dumps(stored))
        return folder

    return copy


@pytest.mark.parametrize(
    "plan",
    [
        {"policy": ["HERE/t/marks.py:Scaled"]},
        {"policy": ["/gone/marks.py:Scaled"]},  # it would be found as a file that has moved
        {"policy": ["marks:Scaled"]},
        {"policy": ["marks:Scaled"], "trust_remote_code": True},
        {"env": "HERE/marks.py:Aim"},
        {"env": "marks:Aim-v0"},
        {"reward": "marks:Aim"},
        {"success": "marks:Aim"},
    ],
)
def test_code_that_a_folder_names_is_refused_before_it_runs(cli, tampered, plan):
    folder = tampered(**plan)
    status, _, err = cli("train", folder, *QUICK)
    assert status == 2 and "--trust-remote-code" in err and not Path("ran").exists()
    Path("plan.toml").write_text('policy = "t"')
    for command in (
        ("run", "plan.toml"),
        *[(c, "--policy", "t") for c in ("run", "verify", "train")],
    ):
        status, _, err = cli(*command, *QUICK)
        assert status == 2 and "--trust-remote-code" in err and not Path("ran").exists()
    with pytest.raises(grpo_probe.InputError, match="--trust-remote-code"):
        settings_over(Plan(), {"policy": "t"})


def test_a_folders_plan_file_and_its_run_import_its_code_and_say_so(cli, tampered, monkeypatch):
    folder = tampered()
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("other-user").absolute()))
    quick = *QUICK, "--skip-oracles", "--learnability", "off"
    for command in (folder / "probe.toml", "--out", "r"), ("r",):
        status, _, err = cli("run", *command, *quick)
        assert status == 0 and "trainable.py:Scaled" in err.splitlines()[0]
    assert load_settings(None, {"policy": folder, "trust_remote_code": True})[0].policy


@pytest.mark.parametrize("policy", ["marks:Scaled", ["ar", "marks:Scaled"], ["HERE/t"], [3]])
def test_a_folder_whose_policy_is_malformed_or_itself_is_bad_input(cli, tampered, policy):
    status, _, err = cli("train", tampered(policy=policy), *QUICK)
    assert status == 2 and "training.json" in err and not Path("ran").exists()


def test_a_folder_cannot_give_itself_a_flag(cli, tampered):
    path = tampered(policy=["marks:Scaled"]) / "training.json"
    granted = {"kept_flags": {"trust_remote_code": True}}
    path.write_text(json.dumps(json.loads(path.read_text()) | granted))
    assert cli("train", path.parent, *QUICK).status == 2 and not Path("ran").exists()


def test_a_chain_of_trainings_is_as_trusted_as_the_folder_that_names_the_code(cli, own, tampered):
    tampered("first", policy=["marks:Scaled"])
    second = tampered("second", policy=["HERE/first"], env="Pendulum-v1")
    assert "first/training.json would run marks:Scaled" in cli("train", second, *QUICK).err
    on_own = tampered("on-own", policy=[str(own)])
    assert load_settings(None, {"policy": on_own})[0].policy == (str(on_own),)


def test_another_users_folder_needs_consent_in_each_command(cli, tampered, tmp_path, monkeypatch):
    folder = tampered()
    status, _, err = cli("train", folder, *QUICK)  # a plain copy is still its maker's
    assert status == 0 and "trainable.py:Scaled" in err.splitlines()[0]
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other-user"))
    assert cli("train", folder, *QUICK).status == 2
    assert cli("train", folder, *QUICK, "--trust-remote-code").status == 0
    assert cli("train", folder, *QUICK).status == 2


def test_needless_consent_leaves_ones_own_training_signed(cli, tampered):
    folder = tampered()
    assert cli("train", folder, *QUICK, "--trust-remote-code").status == 0
    assert cli("train", folder, *QUICK).status == 0


@pytest.mark.parametrize("command", ["run", "read"])
def test_a_training_folder_is_not_taken_for_a_run(cli, own, command):
    status, _, err = cli(command, own)
    assert status == 2 and "holds a training" in err


def test_a_training_goes_on_unsigned_where_no_key_can_be_kept(cli, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    assert grpo_probe.train(**gaussian(steps=1, eval_every=0), skip_oracles=True, out="t").passed
    assert cli("train", "t", *QUICK).status == 2
