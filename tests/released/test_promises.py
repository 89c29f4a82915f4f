"""What release 0.1.0 (commit 1d6369a) offered still works, and what it stored still opens.

That release wrote every data file beside this one. `run` is the command in RUN below, `training`
is TRAIN on it, and `pick-place` is `run --seeds 0-3 --draws 4 --episode-seconds 9 --cells ar-t1.6`.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import grpo_probe
from grpo_probe.probe.plan import Plan
from grpo_probe.probe.plan_file import load_settings
from tests.helpers import flags, stored_rows

HERE = Path(__file__).parent
RUN = {"policy": "tests.released.stack:Steps", "env": "tests.released.stack:Walk", "seeds": "0-3"}
RUN |= {"draws": 4, "effect": 0.1, "batch_width": 4, "temperatures": 1.0, "workers": 1}
TRAIN = {"groups": 4, "learning_rate": 0.1, "held_out_seeds": 10, "workers": 1}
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
        path = folder / ("training.json" if name == "training" else "plan.json")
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
    assert all("vector" in warning for warning in present["warnings"])
    assert_keeps(corrected(released), without_new_cautions(present) | {"warnings": []})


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


@pytest.mark.parametrize(("command", "released"), load(HERE / "flags.json").items())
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
    names = "FlowHead InputError PlainPolicy ProbeError Reads StoppedError TokenHead Verification"
    for name in [*names.split(), "audit", "read", "run", "train", "verify"]:
        assert name in grpo_probe.__all__ and getattr(grpo_probe, name).__name__ == name
