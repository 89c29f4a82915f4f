import json

import pytest
from filelock import FileLock

import grpo_probe
from grpo_probe.api import run_with_progress
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.store import reading
from grpo_probe.probe.store.files import load_plan
from grpo_probe.probe.store.writing import open_run
from grpo_probe.probe.table import LostEpisode
from tests.helpers import stored_rows, toy


@pytest.mark.parametrize(("head", "hedged"), [("Flow", False), ("FragileFlow", True)])
@pytest.mark.slow
def test_the_hedge_runs_only_when_the_sde_costs_too_much(tmp_path, head, hedged):
    reads = grpo_probe.run(**toy(head, effect=0.3, out=tmp_path))
    assert (reads.cells["flow-sde0.5"].cost.ci95[1] < -0.3) == hedged
    assert ("flow-sde0.3" in {cell for cell, _, _ in stored_rows(tmp_path)}) == hedged
    assert ("flow-sde0.3" in reads.cells) == hedged and not reads.not_run


def test_the_plan_is_frozen_first_and_rows_reach_the_disk_as_they_end(tmp_path):
    seen = []

    class Watcher(Progress):
        def episode_ended(self, cell):
            seen.append(len(stored_rows(tmp_path)))
            assert json.loads((tmp_path / "plan.json").read_text())["format"] == 1

    run_with_progress(None, toy(out=tmp_path), Watcher())
    assert seen == list(range(1, 21))


def test_a_partial_cell_is_never_read_and_resuming_completes_it(tmp_path):
    whole = grpo_probe.run(**toy("Tokens", out=tmp_path))
    expected, path = stored_rows(tmp_path), tmp_path / "rows.jsonl"
    path.write_bytes(path.read_bytes()[:-50])
    partial = grpo_probe.read(tmp_path)
    assert partial.not_run == ["ar-t1.6"] and list(partial.cells) == ["ar-t1.0"]
    assert "cut off" in partial.warnings[0].text
    assert grpo_probe.run(**toy("Tokens", out=tmp_path, workers=2)) == whole
    assert stored_rows(tmp_path) == expected


def test_rows_from_other_libraries_are_not_pooled(tmp_path):
    grpo_probe.run(**toy(out=tmp_path))
    frozen = json.loads((tmp_path / "plan.json").read_text())
    frozen["provenance"]["numpy"] = "0.1"
    (tmp_path / "plan.json").write_text(json.dumps(frozen))
    with pytest.raises(grpo_probe.InputError, match=r"numpy is 0\.1 there"):
        grpo_probe.run(**toy(out=tmp_path))


def test_a_second_writer_is_kept_out(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(grpo_probe.InputError, match="another run"):
        grpo_probe.run(**toy(out=tmp_path))


def test_a_change_that_no_hash_covers_is_still_refused(tmp_path):
    (tmp_path / "gain.txt").write_text("1")
    (tmp_path / "p.py").write_text(
        "import pathlib\n"
        f"GAIN = pathlib.Path('{tmp_path}/gain.txt')\n"
        "class P:\n"
        "    def act(self, seen, rngs):\n"
        "        return seen[:, None] * float(GAIN.read_text())\n"
    )
    settings = toy(f"{tmp_path}/p.py:P", out=tmp_path / "run")
    grpo_probe.run(**settings)
    (tmp_path / "gain.txt").write_text("0.5")
    with pytest.raises(grpo_probe.InputError, match="no longer gives its row"):
        grpo_probe.run(**settings)


def test_an_env_that_signals_only_its_successes_reads_like_any_other(tmp_path):
    def run(env):
        return grpo_probe.run(**toy(env=env, reward="success", out=tmp_path / env))

    assert 0 < run("Reach").cells["sampled"].success_rate < 1
    assert run("SignalsOnlySuccess").cells == run("Reach").cells
    assert run("NoSuccessSignal").verdict.decision == "invalid"


def test_a_resume_parses_the_stored_rows_once(tmp_path, monkeypatch):
    grpo_probe.run(**toy(out=tmp_path))
    parsed, real = [], reading.json_line_frames
    monkeypatch.setattr(reading, "json_line_frames", lambda *a: parsed.append(a) or real(*a))
    with open_run(tmp_path, load_plan(tmp_path)) as run:
        assert (len(parsed), len(run.done)) == (1, 20)


def test_lost_episodes_are_appended_and_are_readable_before_the_run_ends(tmp_path):
    grpo_probe.run(**toy(out=tmp_path))
    lost = [LostEpisode(cell="sampled", seed=seed, draw=0, error="it\nraised") for seed in range(3)]
    with open_run(tmp_path, load_plan(tmp_path)) as run, run.retrying_lost():
        for episode in lost:
            run.append_lost(episode)
        assert grpo_probe.read(tmp_path).lost == lost and not (tmp_path / "lost.json").exists()
    assert grpo_probe.read(tmp_path).lost == lost and (tmp_path / "lost.json").exists()
