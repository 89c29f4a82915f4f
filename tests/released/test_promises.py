"""What each release offered still works, and what it stored still opens.

Commit 1d6369a wrote the data files beside this one. `run` is the command in helpers.RUN, `training`
is TRAIN on it, and `pick-place` is `run --seeds 0-3 --draws 4 --episode-seconds 9 --cells ar-t1.6`.
Commit 7d17d5f wrote those in the folder of that name, by WITH_VECTORS, SUITE and FPO there.
"""

import json
import subprocess
import sys

import pytest

import grpo_probe
from grpo_probe.probe.analysis.signal import agreement, learnability
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.store.reading import load_runs
from tests.helpers import codes, flags, stored_rows, stored_vectors
from tests.released.helpers import (
    HERE,
    RUN,
    SECOND,
    SUITE,
    WITH_VECTORS,
    assert_keeps,
    corrected,
    load,
)


def without_new_cautions(reads):
    """One follows the corrected interval, and the other is an addition."""
    cautions = reads["verdict"]["cautions"]
    cautions[:] = [
        each for each in cautions if each["code"] not in ("wide-cost", "anchor-at-ceiling")
    ]
    return reads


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
