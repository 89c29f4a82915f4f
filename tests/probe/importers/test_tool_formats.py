import json

import numpy as np
import polars as pl
import pytest

import grpo_probe

REWARDS = np.array([[0.0, 1, 5], [2, 2, 3], [4, 0, 9]])  # (starts, draws)
SPREAD = np.median(REWARDS.std(axis=1))


def read_documents(folder, documents, **options):
    for number, document in enumerate(documents):
        (folder / f"{number}.json").write_text(json.dumps(document))
    return grpo_probe.read(folder, train_episodes=25_000, **options)


def only_cell(reads):
    (cell,) = reads.cells.values()
    return cell


def test_old_lerobot_eval_files_pair_by_seed(tmp_path):
    def document(draw):
        episodes = [
            {"episode_ix": place, "sum_reward": REWARDS[start, draw], "seed": 1000 + start}
            for place, start in enumerate(np.roll(range(3), draw).tolist())
        ]
        return {"per_episode": episodes}

    reads = read_documents(tmp_path, map(document, range(3)))
    assert only_cell(reads).median_std == pytest.approx(SPREAD)
    assert ["from one policy" in note.text for note in reads.advice.notes_at("warning")] == [True]


def test_lerobot_eval_files_without_seeds_cannot_prove_their_starts(tmp_path):
    metrics = [{"sum_rewards": list(draw), "successes": [False] * 3} for draw in REWARDS.T]
    documents = [{"per_task": [{"task_group": "g", "task_id": 0, "metrics": m}]} for m in metrics]
    reads = read_documents(tmp_path, documents)
    assert only_cell(reads).median_std == pytest.approx(SPREAD)
    assert "cannot prove that the starts match" in reads.warnings[0].text


def test_vla_eval_needs_repeats_and_pairs_by_episode_id(tmp_path):
    new = [{"episode_id": n, "metrics": {"success": n == 0}} for n in (0, 1, 2)]
    old = [{"episode_id": n, "success": n < 2} for n in (2, 1, 0)]
    documents = [{"tasks": [{"task": "t", "episodes": each}]} for each in (new, old)]
    with pytest.raises(grpo_probe.InputError, match="repeats of the same starts"):
        read_documents(tmp_path, documents[:1])
    assert only_cell(read_documents(tmp_path, documents)).mixed_fraction == pytest.approx(1 / 3)


def test_verl_and_trl_group_by_step_and_prompt(tmp_path):
    keys = [(1, "a"), (1, "b"), (2, "a")]
    rows = [(*keys[start], REWARDS[start, draw]) for draw, start in np.ndindex(3, 3)]
    verl = pl.DataFrame(rows, ["step", "input", "score"], orient="row")
    verl.write_ndjson(tmp_path / "1.jsonl")
    half = pl.col("score") / 2
    trl = verl.select("step", prompt="input", advantage=pl.lit(0.0), style=half, facts=half)
    trl.write_parquet(tmp_path / "completions_1.parquet")
    for name in "1.jsonl", "completions_1.parquet":
        assert only_cell(grpo_probe.read(tmp_path / name)).median_std == pytest.approx(SPREAD)


def test_another_probes_distances_become_progress(tmp_path):
    for name, finals in ("warm", 10 - REWARDS), ("greedy", np.full((3, 1), 8.0)):
        rows = [
            {"seed": seed, "draw": draw, "initial_cm": 10, "final_cm": cm, "success_tick": None}
            for (seed, draw), cm in np.ndenumerate(finals)
        ]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    cell = only_cell(grpo_probe.read(tmp_path, anchor="greedy"))
    assert (cell.median_std, cell.cost.mean) == pytest.approx((SPREAD, REWARDS.mean() - 2))
    assert cell.success_rate == 0
