"""The runs and plans that each release stored still open, and go on.

Commit 1d6369a wrote the data files beside this one: `run` by helpers.RUN, and `pick-place` by
`run --seeds 0-3 --draws 4 --episode-seconds 9 --cells ar-t1.6`. Each later release wrote those in
the folder that is named after its commit, by the settings in RUNS below.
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
from grpo_probe.probe.store.vector_metadata import save_collection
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

RUNS = {
    "7d17d5f/with-vectors": WITH_VECTORS,
    "7d17d5f/suite": SUITE,
    "9c2df49/suite": SUITE | {"seeds": "0-2", "until_sure": True, "max_seeds": 12},
    "9c2df49/batched": RUN
    | {"env": "tests.released.batched_stack:walks", "seeds": "0-7", "train_episodes": 5000},
}


def figures_and_decisions(released):
    """What a stored result found, without the ways of saying it."""
    if "advice" not in released:  # the first release
        released = corrected(released)
    kept = {key: released[key] for key in ("cells", "anchors") if key in released}
    kept["forecast"] = {  # a new read is by today's model
        cell: {method: {"start": each["start"]} for method, each in own.items()}
        for cell, own in released.get("forecast", {}).items()
    }
    for key in released.keys() & {"advice", "verdict"}:
        kept[key] = {"decision": released[key]["decision"], "order": released[key]["order"]}
    kept["tasks"] = {
        task: {"decision": each["decision"]} for task, each in released.get("tasks", {}).items()
    }
    kept["learnability"] = {
        cell: {
            method: {key: read[key] for key in ("seeds", "episodes", "z", "p", "finding")}
            for method, read in reads.items()
        }
        for cell, reads in released.get("learnability", {}).items()
    }
    return kept


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def keep_first_rows(folder, count):
    lines = (folder / "rows.jsonl").read_text().splitlines(keepends=True)
    (folder / "rows.jsonl").write_text("".join(lines[:count]))


@pytest.mark.parametrize("name", ["run", "pick-place", *RUNS])
def test_a_run_folder_opens_with_the_same_figures_and_decisions(cli, name):
    before, released = contents(HERE / name), load(HERE / name / "reads.json")
    stored = grpo_probe.Reads.model_validate(released)
    assert stored.verdict.decision == released["verdict"]["decision"]
    as_then = "--goal", released["reward"]  # those releases judged by the reward
    present = json.loads(cli("read", HERE / name, *as_then, "--json", "--report", "r.html").out)
    for cell, own in present["cells"].items():
        if own["all_groups"] > own["groups"]:  # its rates now count the added seeds too
            rewards = [
                row["reward"] for (c, *_), row in stored_rows(HERE / name).items() if c == cell
            ]
            assert own["mean_reward"] == pytest.approx(sum(rewards) / len(rewards))
            for key in "mean_reward", "success_rate", "success_ci95":
                del released["cells"][cell][key]
    if name == "7d17d5f/suite":  # its one task to train had no evidence but its spread
        released["tasks"]["steep"]["decision"] = "unsure"
    if name == "9c2df49/batched":  # its usual evaluation already earns the most that there is
        assert present["advice"]["coded_reasons"][0]["code"] == "only-noise-undone"
        released["advice"] |= {"decision": "unsure", "order": []}
    if name == "7d17d5f/with-vectors":  # its sampler is far behind its usual evaluation
        assert present["advice"]["coded_reasons"][0]["code"] == "only-noise-undone"
        released["advice"] |= {"decision": "unsure", "order": []}
    assert_keeps(figures_and_decisions(released), present)
    assert present["advice"]["basis"] == ("learnability" if name in RUNS else "spread")
    assert grpo_probe.Verification.load(HERE / name).passed
    assert contents(HERE / name) == before


@pytest.mark.slow
def test_a_run_folder_resumes_under_the_name_that_it_was_given(cli, restored):
    folder = restored("run", "runs/bf25a40793")
    keep_first_rows(folder, 9)
    status, _, err = cli("run", *flags(RUN))
    assert status == 0 and "which holds 9 episodes" in err
    assert_keeps(stored_rows(HERE / "run"), stored_rows(folder))
    released, present = load(HERE / "run/reads.json"), load(folder / "reads.json")
    assert_keeps(figures_and_decisions(released), present)


def test_the_plan_that_init_wrote_is_still_the_registered_plan(tmp_path):
    assert load_settings(HERE / "plan.toml", {})[0] == Plan()
    # The keys that it only shows in comments, one at a time.
    shown = [line[2:] for line in (HERE / "plan.toml").read_text().splitlines() if line[:2] == "# "]
    shown = [line for line in shown if line.split()[1:2] == ["="]]
    assert len(shown) > 25
    for line in shown:
        (tmp_path / "p.toml").write_text(line + '\nreward = "rlpr"' * line.startswith("reference"))
        load_settings(tmp_path / "p.toml", {})


@pytest.mark.parametrize("name", RUNS)
def test_only_the_gradients_that_count_padding_have_a_blind_spot(name):
    for (_, method), state in load_runs(HERE / name).vector_states.items():
        assert bool(state.blind_spot) == (name.startswith("7d17d5f") and method != "actions")


def test_a_miss_in_earlier_vectors_rules_nothing_out(monkeypatch):
    # The fixture is far smaller than a miss needs, so its reads are made to miss on enough seeds.
    monkeypatch.setattr(learnability, "_rules_out", lambda *_, **__: True)
    monkeypatch.setattr(learnability, "ERROR_RATE", 1e-9)
    monkeypatch.setattr(agreement, "SHUFFLES_PER_LEVEL", 0)
    reads = grpo_probe.read(SECOND / "with-vectors")
    assert reads.learnability["ar-t1.0"]["actions"].finding == "not-detected"
    assert reads.advice.decision == "unsure" and "outdated-vectors" in codes(reads.advice)
    assert "--learnability auto" in reads.advice.command


@pytest.mark.parametrize(
    "name",
    [name if "batched" in name else pytest.param(name, marks=pytest.mark.slow) for name in RUNS],
)
def test_a_run_folder_resumes_to_an_unbroken_run_of_today(restored, tmp_path, name):
    folder = restored(name, "old")
    vectors = contents(folder / "vectors")
    grpo_probe.run(folder, workers=1)  # nothing is left to run, so its vectors stay
    assert contents(folder / "vectors") == vectors
    keep_first_rows(folder, -3)
    resumed = grpo_probe.run(folder, workers=1)
    fresh = grpo_probe.run(**RUNS[name], out=tmp_path / "new")
    assert_keeps(stored_rows(HERE / name), stored_rows(folder))
    assert stored_vectors(tmp_path / "new").items() <= stored_vectors(folder).items()
    assert not any(each.blind_spot for each in load_runs(folder).vector_states.values())
    assert (resumed.advice.decision, resumed.warnings) == (fresh.advice.decision, fresh.warnings)
    assert resumed.learnability_level == fresh.learnability_level
    (actions,) = folder.glob("vectors/*.actions.bin")
    assert actions.read_bytes() == vectors[actions]


@pytest.mark.slow
def test_an_earlier_run_goes_on_with_the_stages_that_it_was_asked_for(restored):
    folder = restored("9c2df49/suite", "old")
    collection = load_runs(folder).collection
    save_collection(folder, collection.model_copy(update={"stages": {}}))
    keep_first_rows(folder, 10)
    grpo_probe.run(folder, workers=1)
    now, then = stored_rows(folder).keys(), stored_rows(HERE / "9c2df49/suite").keys()
    assert then <= now and {cell for cell, *_ in now - then} == {"flow-euler3"}  # the anchor


@pytest.mark.slow
def test_actions_that_were_read_on_a_few_calls_are_read_anew_when_asked_for(restored, tmp_path):
    folder = restored("9c2df49/batched", "old")
    grpo_probe.run(folder, learnability="all")
    grpo_probe.run(**RUNS["9c2df49/batched"], learnability="all", out=tmp_path / "new")
    found, fresh = (grpo_probe.read(each).learnability for each in (folder, tmp_path / "new"))
    assert found["ar-t1.0"]["actions"] == fresh["ar-t1.0"]["actions"]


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
