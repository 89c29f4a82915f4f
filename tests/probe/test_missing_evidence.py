"""Missing evidence never decides: the advice stays as it was, or is unsure and gives the cause."""

import json
import shlex
import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import grpo_probe
from grpo_probe.probe.store import vectors
from grpo_probe.probe.store.reading import load_runs
from grpo_probe.probe.store.vector_metadata import save_collection
from tests.helpers import TOYS, codes, stored_rows, stored_vectors, toy

LUCK = f"{TOYS}/luck_envs.py:Luck"
CAUSES = {"read-failed", "read-empty", "vectors-missing", "vectors-damaged", "notes-lost"}


def plan(head="UnpaddedFlow", env="Aim", **more):
    small = {"seeds": "0-14", "draws": 4, "batch_width": 32, "flow_steps": 2, "std_scales": 1.0}
    small |= {"hedge_noise_level": 0.0, "skip_oracles": True, "goal": "return"}
    return toy(f"{TOYS}/vla_shaped.py:{head}", env) | small | more


PLANS = {
    "train": plan(until_sure=True, learnability="all", effect=0.02, draws=8),
    "park": plan("PaddedGaussian", LUCK, until_sure=True, max_seeds=60, effect=5.0),
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    runs = {}
    for decision, each in PLANS.items():
        folder = tmp_path_factory.mktemp(decision)
        runs[decision] = folder, grpo_probe.run(**each, out=folder)
        assert runs[decision][1].advice.decision == decision
    return runs


def parts_of(folder):
    return [*sorted(folder.glob("vectors/*")), folder / "learnability.json"]


def with_vectors(path, change):
    """Store other vectors as the probe itself would, so that no checksum gives them away."""
    header = json.loads(path.read_bytes().partition(b"\n")[0])
    stored = vectors.load_vectors(path.parents[1], header["cell"], header["method"])
    changed = change({key: np.array(each) for key, each in stored.vectors.items()})
    vectors.rewrite_vectors(path.parents[1], stored.header, changed)
    return header["cell"], header["method"]


def fail(path, share):
    collection = load_runs(path.parents[1]).collection
    cell, read = with_vectors(path, lambda v: dict(list(v.items())[1 + int(share * len(v)) :]))
    save_collection(
        path.parents[1], collection.model_copy(update={"errors": {cell: {read: "Oops"}}})
    )


def make_nan(path, share):
    def change(by_key):
        list(by_key.values())[int(share * len(by_key))][0] = 0x7FC0
        return by_key

    with_vectors(path, change)


def edit_bytes(edit):
    def damage(path, share):
        raw = path.read_bytes()
        path.write_bytes(edit(raw, int(share**3 * len(raw))))  # a header gets its share of the harm

    return damage


OF_ANY_FILE = {
    "delete": lambda path, _: path.unlink(),
    "delete all vectors": lambda path, _: shutil.rmtree(
        next(p for p in path.parents if (p / "plan.json").exists()) / "vectors"
    ),
    "cut off": edit_bytes(lambda raw, at: raw[:at]),
    "append zeros": edit_bytes(lambda raw, at: raw + bytes(20_000 + at)),
    "zero": edit_bytes(lambda raw, at: raw[:at] + bytes(len(raw[at : at + 900])) + raw[at + 900 :]),
    "flip a bit": edit_bytes(lambda raw, at: raw[:at] + bytes([raw[at] ^ 2]) + raw[at + 1 :]),
    "lose a byte": edit_bytes(lambda raw, at: raw[:at] + raw[at + 1 :]),
}
OF_VECTORS = {
    "fail": fail,
    "fail once": lambda path, _: fail(path, 0),
    "make NaN": make_nan,
    "empty": lambda path, _: with_vectors(path, lambda v: {key: 0 * x for key, x in v.items()}),
}


@settings(max_examples=30, suppress_health_check=list(HealthCheck))
@given(data=st.data(), decision=st.sampled_from(list(PLANS)), share=st.floats(0, 0.999))
def test_whatever_befalls_a_read(whole, tmp_path_factory, data, decision, share):
    before = whole[decision][1].advice
    folder = shutil.copytree(whole[decision][0], tmp_path_factory.mktemp("harmed") / "run")
    path = data.draw(st.sampled_from(parts_of(folder)))
    harms = OF_ANY_FILE | (OF_VECTORS if path.suffix == ".bin" else {})
    harms[data.draw(st.sampled_from(list(harms)))](path, share)
    after = grpo_probe.read(folder).advice
    if (after.decision, after.order) != (before.decision, before.order):
        assert after.decision == "unsure" and CAUSES & set(codes(after))
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("harm", "part", "cause"),
    [
        ("delete", 0, "vectors-missing"),
        ("delete all vectors", 0, "vectors-missing"),
        ("lose a byte", 0, "vectors-damaged"),
        ("fail once", 0, "read-failed"),
        ("append zeros", 0, None),
        ("delete", -1, "notes-lost"),
        ("cut off", -1, "notes-lost"),
    ],
)
@pytest.mark.slow
def test_the_next_command_repairs_it(whole, cli, tmp_path, harm, part, cause):
    unharmed, before = whole["park"]
    folder = shutil.copytree(unharmed, tmp_path / "RUN")
    (OF_ANY_FILE | OF_VECTORS)[harm](parts_of(folder)[part], 0.6)
    harmed = grpo_probe.read(folder)
    if cause is None:
        assert harmed.advice == before.advice and len(harmed.warnings) == len(before.warnings) + 1
    else:
        assert codes(harmed.advice)[:2] == ["evidence-missing", cause]
    command = shlex.split(harmed.advice.command or "grpo-probe run RUN")[1:]
    assert cli(*command).status == 0
    assert grpo_probe.read(folder) == before
    assert (stored_rows(folder), stored_vectors(folder)) == (
        stored_rows(unharmed),
        stored_vectors(unharmed),
    )


def test_losing_every_trace_of_the_reads_is_not_taken_for_a_run_without_them(whole, tmp_path):
    folder = shutil.copytree(whole["park"][0], tmp_path / "run")
    shutil.rmtree(folder / "vectors")
    (folder / "learnability.json").unlink()
    reads = grpo_probe.read(folder)
    assert (reads.verdict.decision, reads.advice.decision) == ("train", "unsure")
    assert "notes-lost" in codes(reads.advice)


@pytest.mark.parametrize(
    ("head", "cell", "read", "code", "detail"),
    [
        ("NanGradient", "gaussian-std1.0", "grpo", "read-failed", "NaN"),
        ("ZeroGradient", "gaussian-std1.0", "grpo", "read-empty", ""),
        ("SamplesOnlyOnce", "flow-heun30", "fpo", "read-failed", "IndexError"),
    ],
)
def test_a_read_that_cannot_be_made_is_unsure_and_gets_no_more_seeds(
    head, cell, read, code, detail, tmp_path
):
    reads = grpo_probe.run(
        **plan(head, cells=cell, until_sure=True, learnability="all", out=tmp_path)
    )
    found = reads.learnability[cell][read]
    assert (reads.advice.decision, found.finding, found.cause.code) == ("unsure", "unsure", code)
    assert detail in found.cause.text and code in codes(reads.advice)
    assert max(seed for _, seed, _ in stored_rows(tmp_path)) < 30


def test_a_head_that_cannot_be_differentiated_can_go_on_by_its_actions(tmp_path):
    settings = plan("NanGradient", draws=8, out=tmp_path)
    assert grpo_probe.run(**settings).advice.command == "grpo-probe run RUN --learnability actions"
    advice = grpo_probe.run(**settings, learnability="actions").advice
    assert (advice.decision, advice.order[0].method) == ("train", "actions")


def test_going_on_without_a_gradient_that_failed_cannot_park(tmp_path):
    settings = plan("NanGradient", LUCK, until_sure=True, max_seeds=60, out=tmp_path)
    grpo_probe.run(**settings)
    reads = grpo_probe.run(**settings, learnability="actions")
    assert reads.learnability["gaussian-std1.0"]["actions"].finding == "not-detected"
    assert codes(reads.advice)[:2] == ["evidence-missing", "read-set-aside"]


def test_a_resume_tries_again_an_episode_whose_gradient_failed_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CUE", str(cue := tmp_path / "cue"))
    cue.touch()
    settings = plan("FailsOnCue", LUCK, cells="flow-sde0.5", until_sure=True, max_seeds=60)
    first = grpo_probe.run(**settings, out=tmp_path / "run")
    read = first.learnability["flow-sde0.5"]["grpo"]
    assert (first.advice.decision, read.cause.figures["episodes"], read.seeds) == ("unsure", 1, 60)
    again = grpo_probe.run(**settings, out=tmp_path / "run")
    assert again.learnability["flow-sde0.5"]["grpo"].finding == "not-detected"
    assert again == grpo_probe.run(**settings, out=tmp_path / "b")


def test_runs_that_made_their_vectors_in_different_ways_are_not_read_together(tmp_path):
    for seeds, mode in ("0-7", "auto"), ("8-15", "all"):
        grpo_probe.run(
            **plan("BehindAFrozenBackbone", seeds=seeds, learnability=mode, out=tmp_path / mode)
        )
    advice = grpo_probe.read(tmp_path / "auto", tmp_path / "all").advice
    assert advice.decision == "unsure" and "vectors-mixed" in codes(advice)
    grpo_probe.run(tmp_path / "auto", learnability="all", workers=1, skip_oracles=True)
    together = grpo_probe.read(tmp_path / "auto", tmp_path / "all", train_episodes=10**6)
    assert together.advice.decision == "train"  # at a VLA's pace, the usual budget buys little


def test_lost_coordinates_are_chosen_again_and_no_episode_runs_twice(tmp_path):
    settings = plan("BehindAFrozenBackbone", seeds="0-3", out=tmp_path)
    before, stored = grpo_probe.run(**settings), (tmp_path / "coordinates.json").read_bytes()
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("vectors/*")}
    (tmp_path / "coordinates.json").write_bytes(stored[:-40])
    assert grpo_probe.run(**settings) == before
    assert (tmp_path / "coordinates.json").read_bytes() == stored
    assert written == {path: path.stat().st_mtime_ns for path in tmp_path.glob("vectors/*")}
