import json

import numpy as np
import polars as pl
import pytest

import grpo_probe

STEPS = 60
TRL = {
    "actor/pg_clipfrac": "clip_ratio/region_mean",
    "rollout_corr/kl": "sampling/sampling_logp_difference/mean",
    "weight": "sampling/importance_sampling_ratio/mean",
    "critic/score/mean": "reward",
}


def healthy(seed=0, **changes):
    """On-policy: nothing is clipped, the reward is coarse, and only the reference KL grows."""
    rng = np.random.default_rng(seed)
    advantage = rng.normal(0, 0.05, STEPS)
    return pl.DataFrame(
        {
            "step": np.arange(1, STEPS + 1),
            "actor/pg_clipfrac": np.zeros(STEPS),
            "rollout_corr/kl": rng.lognormal(-7, 0.5, STEPS),
            "kl": np.geomspace(1e-5, 1, STEPS),
            "critic/score/mean": rng.binomial(16, np.linspace(0.5, 1.3, STEPS).clip(0, 1)) / 16,
            "prompt_length/mean": rng.normal(90, 5, STEPS),
            "critic/advantages/mean": advantage,
            "actor/pg_loss": -advantage,
        }
        | changes
    )


def write(path, log):
    if path.name == "trainer_state.json":
        log = log.with_columns(weight=(-5 * pl.col("rollout_corr/kl")).exp())  # drift drops data
        history = log.select("step", "kl", *TRL).rename(TRL).to_dicts()
        path.write_text(json.dumps({"log_history": [*history, {"step": 60, "eval_reward": 1}]}))
    elif path.suffix == ".csv":
        ends = "", "__MIN", "__MAX"
        named = {f"a-run - {name}{end}": name for name in log.columns[1:] for end in ends}
        log.select(Step="step", **named).write_csv(path, quote_style="always")
    else:
        log.select("step", data=pl.struct(pl.exclude("step"))).write_ndjson(path)
    return path


def statuses(*paths, **options):
    return {check.name: check.status for check in grpo_probe.audit(*paths, **options).checks}


@pytest.mark.parametrize("name", ["verl.jsonl", "trainer_state.json", "wandb.csv"])
def test_a_stale_ratio_is_found_and_a_healthy_run_is_not(cli, tmp_path, name):
    path, drift = tmp_path / name, {"rollout_corr/kl": np.geomspace(1e-4, 1, STEPS)}
    assert cli("audit", write(path, healthy())).status == 0
    assert statuses(path)["ratio-denominator"] == "clear"
    assert cli("audit", write(path, healthy(**drift, **{"actor/pg_clipfrac": 0.02}))).status == 0
    status, out, _ = cli("audit", write(path, healthy(**drift)))
    assert status == 1 and "stays 0 over steps 23-60" in out


@pytest.mark.slow
def test_coarse_rewards_are_not_taken_for_reuse(tmp_path):
    for seed in range(40):
        path = write(tmp_path / "a.jsonl", healthy(seed).drop("prompt_length/mean"))
        assert statuses(path)["batch-reuse"] != "found"


def test_a_reused_batch_is_found_with_its_steps(tmp_path):
    rows = [*range(10), *[10] * 33, *range(43, STEPS)]
    path = write(tmp_path / "a.jsonl", healthy()[rows].with_columns(step=healthy()["step"]))
    (found,) = [check for check in grpo_probe.audit(path).checks if check.status == "found"]
    assert (found.name, found.steps) == ("batch-reuse", [11, 43]) and "33 times" in found.detail
    assert statuses(path, epochs=33)["batch-reuse"] == "clear"


def test_seeds_that_see_the_same_data_are_found(tmp_path):
    data = {"prompt_length/mean": healthy()["prompt_length/mean"]}
    first, other = (write(tmp_path / f"a-seed{n}.jsonl", healthy(n)) for n in (0, 2))
    assert statuses(first, other)["data-seed"] == "clear"
    assert (
        statuses(first, write(tmp_path / "a-seed1.jsonl", healthy(1, **data)))["data-seed"]
        == "found"
    )
    same_seed = write(tmp_path / "b-seed0.jsonl", healthy(1, **data))
    assert statuses(first, same_seed, other)["data-seed"] == "clear"


def test_a_normaliser_is_told_from_the_loss(tmp_path):
    by_token = write(tmp_path / "a.jsonl", healthy())
    by_episode = write(tmp_path / "b.jsonl", healthy(**{"actor/pg_loss": 1e-9}))
    found = [
        statuses(path, normaliser=said)["loss-normaliser"]
        for path in (by_token, by_episode)
        for said in ("token-mean", "episode-mean")
    ]
    assert found == ["clear", "found", "found", "clear"]


def test_what_a_log_cannot_show_names_the_metric(cli, tmp_path):
    status, out, _ = cli(
        "audit", write(tmp_path / "a.jsonl", healthy().select("step", "actor/pg_clipfrac"))
    )
    assert status == 0 and "rollout_corr/kl" in out
    assert [c.status for c in grpo_probe.audit("a.jsonl").checks] == ["cannot tell"] * 4
    (tmp_path / "b.csv").write_text("a,b\n1,2\n")
    assert cli("audit", "b.csv").status == 2


def test_a_queue_that_goes_round_is_found(tmp_path):
    log = healthy()[[*range(20), *[20, 21] * 20]].with_columns(step=healthy()["step"])
    (found,) = [c for c in grpo_probe.audit(write(tmp_path / "a.csv", log)).checks if c.steps]
    assert found.steps == [21, 60] and "same 2 batches" in found.detail
