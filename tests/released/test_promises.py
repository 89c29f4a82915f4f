"""What each release offered still works, and what it stored still opens.

Commit 1d6369a wrote the data files beside this one. `run` is the command in RUN below, `training`
is TRAIN on it, and `pick-place` is `run --seeds 0-3 --draws 4 --episode-seconds 9 --cells ar-t1.6`.
Commit 7d17d5f wrote those in the folder of that name, by WITH_VECTORS, SUITE and FPO below.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import grpo_probe
from grpo_probe.probe.analysis.signal import agreement, learnability
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.store.reading import load_runs
from tests.helpers import codes, flags, stored_rows, stored_vectors

HERE = Path(__file__).parent
RUN = {"policy": "tests.released.stack:Steps", "env": "tests.released.stack:Walk", "seeds": "0-3"}
RUN |= {"draws": 4, "effect": 0.1, "batch_width": 4, "temperatures": 1.0, "workers": 1}
TRAIN = {"groups": 4, "learning_rate": 0.1, "held_out_seeds": 10, "workers": 1}
SECOND = HERE / "7d17d5f"
WITH_VECTORS = RUN | {"until_sure": True, "max_seeds": 16}
FLOW = {key: value for key, value in RUN.items() if key != "temperatures"} | {"flow_steps": 3}
FLOW |= {"policy": "tests.released.flow_stack:Drift", "env": "tests.released.flow_stack:Slope"}
SUITE = FLOW | {"seeds": "0-9", "cells": "flow-sde0.5", "suite": "ground=steep,flat"}
FPO = FLOW | TRAIN | {"cell": "flow-sde0.5", "method": "fpo"}
MACHINE = ("cpu", "system", "python", "torch", "numpy", "mujoco", "gymnasium")
WORDING = {"reasons", "text", "detail", "findings"}


def load(path):
    return json.loads(path.read_text())


def corrected(released):
    """A stored result without its wrong figures: narrow intervals, and a forecast of seeds."""
    for cell in released.get("cells", {}).values():
        cell["cost"]["registered_ci95"] = cell["cost"].pop("ci95")
    for gains in released.get("held_out", {}).values():
        for gain in gains.values():
            del gain["ci95"]
    if "verdict" in released:
        del released["verdict"]["stability"]["seeds_to_settle"]
    return released


def assert_keeps(released, present, where="top"):
    """Every field is still there with its value. Fields may be added, and sentences reworded."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in present, f"{where}.{key}"
            if key not in WORDING:
                assert_keeps(value, present[key], f"{where}.{key}")
    elif isinstance(released, list):
        for index, pair in enumerate(zip(released, present, strict=True)):
            assert_keeps(*pair, f"{where}[{index}]")
    elif isinstance(released, float):  # another CPU may round differently
        assert present == pytest.approx(released, rel=1e-4, abs=1e-6), where
    else:
        assert present == released, where


def without_new_cautions(reads):
    """One follows the corrected interval, and the other is an addition."""
    cautions = reads["verdict"]["cautions"]
    cautions[:] = [
        each for each in cautions if each["code"] not in ("wide-cost", "anchor-at-ceiling")
    ]
    return reads


@pytest.fixture(scope="module")
def this_machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fresh")
    grpo_probe.run(**RUN, out=folder)
    return {key: load(folder / "plan.json")["provenance"][key] for key in MACHINE}


@pytest.fixture
def restored(tmp_path, this_machine):
    """Copy a fixture as if it had been written here, since other hardware is rightly refused."""

    def copy(name, destination):
        folder = shutil.copytree(HERE / name, tmp_path / destination)
        path = folder / ("training.json" if "training" in name else "plan.json")
        stored = load(path)
        path.write_text(json.dumps(stored | {"provenance": stored["provenance"] | this_machine}))
        return folder

    return copy


@pytest.mark.parametrize("name", ["run", "pick-place"])
def test_a_run_folder_reads_the_same_and_keeps_every_field(cli, name):
    released = load(HERE / name / "reads.json")
    assert_keeps(released, grpo_probe.Reads.model_validate(released).model_dump(mode="json"))
    present = json.loads(cli("read", HERE / name, "--json", "--report", "r.html").out)
    assert_keeps(corrected(released), without_new_cautions(present))
    assert grpo_probe.read(HERE / name).advice.basis == "spread"
    assert grpo_probe.Verification.load(HERE / name).passed


def test_a_run_folder_resumes_under_the_name_that_it_was_given(cli, restored):
    folder = restored("run", "runs/bf25a40793")
    lines = (folder / "rows.jsonl").read_text().splitlines(keepends=True)
    (folder / "rows.jsonl").write_text("".join(lines[:9]))
    status, _, err = cli("run", *flags(RUN))
    assert status == 0 and "which holds 9 episodes" in err
    assert_keeps(stored_rows(HERE / "run"), stored_rows(folder))
    released, present = load(HERE / "run/reads.json"), load(folder / "reads.json")
    assert_keeps(corrected(released), without_new_cautions(present))


def test_a_training_folder_resumes_to_the_result_of_an_unbroken_training(cli, restored):
    folder = restored("training", "runs/train-bf25a40793-97e3c5")
    status, _, err = cli("train", HERE / "run", *flags(TRAIN), "--steps", 4)
    assert "after step 2" in err
    present = load(folder / "result.json")
    # The env has only 16 starts, so its held-out seeds repeat those that were trained on.
    assert (status, present["checks"].pop()["status"]) == (1, "failed")
    assert_keeps(corrected(load(HERE / "result-after-4-steps.json")), present)


def test_a_training_folders_probe_toml_runs_the_trained_head(tmp_path):
    trained = grpo_probe.run(HERE / "training/probe.toml", out=tmp_path, workers=1)
    before = grpo_probe.read(HERE / "run")
    assert trained.cells["ar-t1.0"].mean_reward > before.cells["ar-t1.0"].mean_reward


def test_the_plan_that_init_wrote_is_still_the_registered_plan(tmp_path):
    assert load_settings(HERE / "plan.toml", {})[0] == Plan()
    # The keys that it only shows in comments, one at a time.
    shown = [line[2:] for line in (HERE / "plan.toml").read_text().splitlines() if line[:2] == "# "]
    shown = [line for line in shown if line.split()[1:2] == ["="]]
    assert len(shown) > 25
    for line in shown:
        (tmp_path / "p.toml").write_text(line + '\nreward = "rlpr"' * line.startswith("reference"))
        load_settings(tmp_path / "p.toml", {})


@pytest.mark.parametrize("name", ["with-vectors", "suite"])
def test_earlier_vectors_give_the_same_reads_and_say_what_they_lack(cli, name):
    released = load(SECOND / name / "reads.json")
    assert_keeps(released, grpo_probe.Reads.model_validate(released).model_dump(mode="json"))
    present = json.loads(cli("read", SECOND / name, "--json", "--report", "r.html").out)
    gradient_reads = sum(len(each) - 1 for each in released["learnability"].values())
    assert len(present["warnings"]) == len(released.pop("warnings")) + gradient_reads
    if name == "suite":  # its one task to train had no evidence but its spread
        released["tasks"]["steep"]["decision"], released["tasks_to_train"] = "unsure", []
    assert_keeps(released, present)


def test_a_miss_in_earlier_vectors_rules_nothing_out(monkeypatch):
    # The fixture is far smaller than a miss needs, so its reads are made to miss on enough seeds.
    monkeypatch.setattr(learnability, "_rules_out", lambda *_, **__: True)
    monkeypatch.setattr(learnability, "ERROR_RATE", 1e-9)
    monkeypatch.setattr(agreement, "SHUFFLES_PER_LEVEL", 0)
    reads = grpo_probe.read(SECOND / "with-vectors")
    assert reads.learnability["ar-t1.0"]["actions"].finding == "not-detected"
    assert reads.advice.decision == "unsure" and "outdated-vectors" in codes(reads.advice)
    assert "--learnability auto" in reads.advice.command


@pytest.mark.parametrize(("name", "settings"), [("with-vectors", WITH_VECTORS), ("suite", SUITE)])
def test_a_resume_never_mixes_earlier_vectors_with_new_ones(restored, tmp_path, name, settings):
    folder = restored(f"7d17d5f/{name}", "old")
    stored = {path: path.read_bytes() for path in folder.glob("vectors/*")}
    grpo_probe.run(folder, workers=1)  # nothing is left to run, so the old ones stay
    assert stored == {path: path.read_bytes() for path in folder.glob("vectors/*")}
    lines = (folder / "rows.jsonl").read_text().splitlines(keepends=True)
    (folder / "rows.jsonl").write_text("".join(lines[:-3]))
    resumed, fresh = (
        grpo_probe.run(folder, workers=1),
        grpo_probe.run(**settings, out=tmp_path / "new"),
    )
    assert_keeps(stored_rows(SECOND / name), stored_rows(folder))
    assert stored_vectors(tmp_path / "new").items() <= stored_vectors(folder).items()
    assert not any(each.is_outdated for each in load_runs(folder).vector_states.values())
    assert (resumed.advice.decision, resumed.warnings) == (fresh.advice.decision, fresh.warnings)


def test_an_fpo_training_resumes_under_its_name_to_the_result_of_an_unbroken_one(cli, restored):
    folder = restored("7d17d5f/fpo-training", "runs/train-d25c2fee83-caf048")
    assert "after step 2" in cli("train", *flags(FPO), "--steps", 4).err
    assert_keeps(load(SECOND / "fpo-result-after-4-steps.json"), load(folder / "result.json"))


@pytest.mark.parametrize(
    ("command", "released"),
    [*load(HERE / "flags.json").items(), *load(SECOND / "flags.json").items()],
)
def test_every_flag_is_still_there(cli, capfd, command, released):
    with pytest.raises(SystemExit, match="0"):
        cli(command, "--help")
    assert set(released.split()) <= set(capfd.readouterr().out.split())


@pytest.mark.parametrize(
    "imports",
    [
        "import gymnasium, grpo_probe.sim.pick_place",
        "import grpo_probe.sim.pick_place, gymnasium",
        "import gymnasium, grpo_probe",
    ],
)
def test_the_documented_imports_register_the_env(imports):
    code = f"{imports}; print(gymnasium.make('grpo_probe/PickPlace-v0').spec.max_episode_steps)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "900\n"


def test_the_public_names_are_still_there():
    names = "FlowHead GaussianHead PlainPolicy TokenHead Reads Verification"
    names += " InputError ProbeError StoppedError"
    for name in [*names.split(), "audit", "read", "run", "train", "verify"]:
        assert name in grpo_probe.__all__ and getattr(grpo_probe, name).__name__ == name
