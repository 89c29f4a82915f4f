"""A stored row is reused only if it would come out the same today, wherever its project is."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import grpo_probe
from grpo_probe import live
from tests.helpers import TESTS, flags, stored_rows, toy, verify
from tests.toys import policies as toy_policies

FILES = {
    "scale.py": "SCALE = 1\n",
    "parts/limit.py": "LIMIT = 0.9\n",
    "bias.txt": "0.0\n",
    "bonus.txt": "0.0\n",
    "score.py": """
def reward(info):
    from scale import SCALE
    return SCALE * info["return"] + float(open("bonus.txt").read())
""",
    "solved.py": """
from parts import limit
def success(info):
    return info["distance"] < limit.LIMIT
""",
    "head.py": """
from pathlib import Path
import numpy as np
from safetensors.numpy import load_file
from tests.toys.learnable import LearnsTokens

BIAS = float(Path(__file__).with_name("bias.txt").read_text())

class Head(LearnsTokens):
    def __init__(self):
        super().__init__()
        path = Path(__file__).with_name("gain.safetensors")
        self.gains = [{"first": load_file(path)}]

    def to_actions(self, context, tokens):
        actions, decoded = super().to_actions(context, tokens)
        return actions.numpy() * self.gains[0]["first"]["gain"] + BIAS, decoded
""",
}
EDITS = {
    "scale.py": lambda path: path.write_text("SCALE = 100\n"),
    "parts/limit.py": lambda path: path.write_text("LIMIT = 9\n"),
    "bias.txt": lambda path: path.write_text("-0.25\n"),
    "bonus.txt": lambda path: path.write_text("50\n"),
    "gain.safetensors": lambda path: save_file({"gain": np.full(2, 0.5)}, path),
}
PLAN = toy("head.py:Head", reward="score.py:reward", success="solved.py:success", cells="ar-t1.0")
PLAN |= {"seeds": "0-1", "learnability": "off"}
TRAIN = {key: value for key, value in PLAN.items() if key not in ("cells", "learnability")}
TRAIN |= {"cell": "ar-t1.0", "groups": 2, "held_out_seeds": 10}


def write_project(folder):
    (folder / "parts").mkdir(parents=True)
    for name, text in FILES.items():
        (folder / name).write_text(text)
    save_file({"gain": np.ones(2)}, folder / "gain.safetensors")
    return folder


@pytest.fixture
def project(cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(TESTS.parent)
    monkeypatch.chdir(write_project(tmp_path / "project"))
    return tmp_path / "project"


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_refused_in_the_old_folder_and_takes_effect_in_a_new_one(project, name):
    # Under a noise floor no row is recomputed, so only the hashes can tell. Data files have none.
    is_hashed = not name.endswith(".txt")
    settings = PLAN | {"accept_noise_floor": is_hashed, "skip_oracles": True}
    cause = f"{name.split('.')[0]}.* has changed" if is_hashed else "no longer gives its row"
    grpo_probe.run(**settings, out="old")
    EDITS[name](project / name)
    with pytest.raises(grpo_probe.InputError, match=cause):
        grpo_probe.run(**settings, out="old")
    grpo_probe.run(**settings, out="new")
    assert stored_rows(project / "new") != stored_rows(project / "old")


def test_a_reward_that_changed_in_a_way_that_no_hash_covers_is_refused(project, monkeypatch):
    (project / "scale.py").write_text("import os\nSCALE = float(os.environ.get('SCALE', 1))")
    grpo_probe.run(**PLAN)
    monkeypatch.setenv("SCALE", "2")
    with pytest.raises(grpo_probe.InputError, match="no longer gives its row"):
        grpo_probe.run(**PLAN)


def test_the_hash_of_a_data_file_that_a_release_stored_refuses_no_resume(project):
    reads = grpo_probe.run(**PLAN, out="old")
    stored = json.loads((project / "old/plan.json").read_text())
    stored["files"]["bias.txt (used by head.py:Head)"] = "0" * 24
    del stored["files"]["scale.py (used by score.py:reward)"]
    (project / "old/plan.json").write_text(json.dumps(stored))
    assert grpo_probe.run(**PLAN, out="old") == reads


def test_two_projects_in_one_process_each_use_their_own_helper(project, monkeypatch):
    first = grpo_probe.run(**PLAN).cells["ar-t1.0"].mean_reward
    monkeypatch.chdir(write_project(project.with_name("other")))
    EDITS["scale.py"](project.with_name("other") / "scale.py")
    assert grpo_probe.run(**PLAN).cells["ar-t1.0"].mean_reward == pytest.approx(100 * first)


def test_a_training_does_not_resume_after_an_edit(project):
    grpo_probe.train(**TRAIN, steps=1)
    EDITS["scale.py"](project / "scale.py")
    with pytest.raises(grpo_probe.InputError, match=r"scale\.py .* has changed"):
        grpo_probe.train(**TRAIN, steps=2)


@pytest.mark.slow
def test_runs_and_trainings_resume_after_their_project_has_moved(cli, project, monkeypatch):
    grpo_probe.run(**PLAN)
    (run,) = (project / "runs").iterdir()
    grpo_probe.train(**TRAIN, steps=1)
    monkeypatch.chdir(project.rename(project.with_name("moved")))
    for arguments in [f"runs/{run.name}", "--workers", 1], flags(PLAN):
        status, _, err = cli("run", *arguments)
        assert status == 0 and f"Resuming runs/{run.name}" in err
    assert "after step 1" in cli("train", *flags(TRAIN), "--steps", 2).err
    (stored_plan,) = Path().glob("runs/train-*/probe.toml")
    assert (
        cli("run", stored_plan, "--workers", 1, "--cells", "ar-t1.0", "--out", "again").status == 0
    )
    monkeypatch.chdir(shutil.copytree(project.with_name("moved"), project.with_name("copy")))
    assert "Resuming" in cli("run", *flags(PLAN), "--out", f"runs/{run.name}").err


@pytest.mark.slow
def test_a_live_policy_runs_and_says_what_it_cannot_do(tmp_path):
    settings = toy(out=tmp_path / "live") | {"policy": toy_policies.Plain()}
    reads = grpo_probe.run(**settings)
    grpo_probe.run(**toy(out=tmp_path / "named"))
    assert stored_rows(tmp_path / "live") == stored_rows(tmp_path / "named")
    assert reads.warnings[0].text == live.LIMITS
    assert grpo_probe.run(**settings) == reads
    with pytest.raises(grpo_probe.InputError, match="live Python object"):
        grpo_probe.run(tmp_path / "live")
    with pytest.raises(grpo_probe.InputError, match="call Plain, and give the object"):
        grpo_probe.run(policy=toy_policies.Plain)
    statuses = {each.name: each.status for each in verify(**settings).oracles}
    assert statuses["fresh-process"] == "skipped" and "failed" not in statuses.values()
