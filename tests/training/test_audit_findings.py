"""What is a fault, what is only worth a remark, and what is healthy."""

import json
import pprint
from pathlib import Path

import numpy as np
import pytest

import grpo_probe

STEPS = 30
CLIP, KL, SCORE = "actor/pg_clipfrac", "rollout_corr/kl", "critic/score/mean"
GAP, TRL_WEIGHT = (
    "sampling/sampling_logp_difference/mean",
    "sampling/importance_sampling_ratio/mean",
)
DRIFT = np.geomspace(3e-4, 3, STEPS)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(columns):
    values = zip(*(np.broadcast_to(each, STEPS).tolist() for each in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in values]


def write(name, columns):
    Path(name).write_text(json.dumps([{"step": n} | r for n, r in enumerate(rows(columns), 1)]))
    return name


def verl(name, columns, seed=None, rate=1e-6, replaced=None, **correction):
    config = {
        "actor_rollout_ref": {"actor": {"optim": {"lr": rate}}},
        "algorithm": {"rollout_correction": {"rollout_is": None} | correction},
        "data": {"seed": seed},
        "trainer": {"experiment_name": name},
    } | (replaced or {})
    lines = pprint.pformat(config).splitlines() + [
        " - ".join([f"step:{step}", *(f"{key}:{value}" for key, value in row.items())])
        for step, row in enumerate(rows(columns), 1)
    ]
    lines = [f"\x1b[36m(TaskRunner pid=7)\x1b[0m {line}" for line in lines]
    lines.insert(2, "(Worker pid=8)   warnings.warn({")
    Path(name).write_text("\n".join(lines))
    return name


def check(name, *paths, **options):
    return next(each for each in grpo_probe.audit(*paths, **options).checks if each.name == name)


def remarks(*paths):
    audit = grpo_probe.audit(*paths)
    assert audit.passed and not audit.warnings
    return {remark.name: remark.text for remark in audit.remarks}


def noise(seed, mean=90.0, spread=5.0):
    return np.random.default_rng(seed).normal(mean, spread, STEPS)


@pytest.mark.parametrize(
    ("columns", "status"),
    [
        ({KL: DRIFT}, "found"),
        ({KL: 0.3}, "found"),
        ({KL: DRIFT, "rollout_corr/rollout_is_mean": 0.9}, "clear"),
        ({"mismatch/mismatch_kl": DRIFT}, "found"),
        ({KL: DRIFT, "mismatch/rollout_is_mean": 0.9}, "clear"),
        ({GAP: np.geomspace(0.009, 0.22, STEPS)}, "cannot tell"),  # TRL's shows a correction
        ({"training/rollout_probs_diff_mean": np.geomspace(0.009, 0.22, STEPS)}, "found"),
        ({GAP: np.geomspace(0.007, 0.03, STEPS)}, "clear"),
        ({GAP: np.geomspace(0.009, 0.22, STEPS), TRL_WEIGHT: 0.99}, "clear"),
        (
            {GAP: np.geomspace(0.009, 0.22, STEPS), TRL_WEIGHT: np.geomspace(1, 0.01, STEPS)},
            "found",
        ),
        ({KL: np.linspace(0, 0.004, STEPS).round(3) * (np.arange(STEPS) > 5)}, "clear"),
    ],
)
def test_an_idle_clip_is_a_fault_only_under_uncorrected_drift(columns, status):
    assert check("ratio-denominator", write("a.json", {CLIP: 0} | columns)).status == status


def test_a_config_can_show_the_correction():
    log = {CLIP: 0, KL: DRIFT}
    assert check("ratio-denominator", verl("a.log", log)).status == "found"
    assert check("ratio-denominator", verl("a.log", log, rollout_is="token")).status == "clear"
    write("log.jsonl", log)
    for cap, status in (None, "found"), (2.0, "clear"):
        Path("training.json").write_text(json.dumps({"plan": {}, "settings": {"tis_cap": cap}}))
        assert check("ratio-denominator", ".").status == status


@pytest.mark.parametrize(
    ("config", "columns", "status"),
    [
        ({"actor_rollout_ref": {"actor": {"tis_imp_ratio_cap": 2.0}}}, {}, "clear"),
        ({"actor_rollout_ref": {"actor": {"tis_imp_ratio_cap": -1}}}, {}, "found"),
        ({"algorithm": {"rollout_is": True}}, {}, "clear"),
        ({"algorithm": {"rollout_is": False}}, {"mismatch/rollout_is_mean": 0.9}, "found"),
    ],
)
def test_earlier_spellings_of_verls_correction_count_only_if_it_is_on(config, columns, status):
    path = verl("a.log", {CLIP: 0, KL: DRIFT} | columns, replaced=config)
    assert check("ratio-denominator", path).status == status


@pytest.mark.parametrize("broken", [np.nan, np.inf])
def test_a_run_that_diverged_is_not_cleared(broken):
    steps = np.arange(1, STEPS + 1)
    log = {CLIP: 0, KL: np.where(steps < 20, 3e-4, broken)}
    for path in verl("a.log", log), write("a.json", log):
        assert check("ratio-denominator", path).status == "cannot tell"
        (warning,) = grpo_probe.audit(path).warnings
        assert (warning.code, warning.figures) == ("log-diverged", {"names": [KL], "step": 20})
    seldom_logged = write("b.json", {CLIP: 0, KL: np.where(steps % 5 == 1, 3e-4, np.nan)})
    assert check("ratio-denominator", seldom_logged).status == "clear"


def test_steps_in_which_every_episode_earns_the_same_are_not_taken_for_reuse():
    is_flat = np.arange(STEPS) > 12
    log = {
        "reward": np.where(is_flat, 0.25, noise(0, 0.15, 0.03)),
        "completions/mean_length": np.where(is_flat, 256, noise(1, 220)),
    }
    for std, status in (0, "cannot tell"), (0.07, "found"):
        log["reward_std"] = np.where(is_flat, std, noise(2, 0.06, 0.01))
        assert check("batch-reuse", write("a.json", log)).status == status


@pytest.mark.parametrize(("end", "is_collapse"), [(-103, False), (-400, True)])
def test_a_negative_return_collapses_only_if_it_falls_far(end, is_collapse):
    returns = np.where(np.arange(STEPS) < 20, -100, end) + noise(0, 0, 0.3)
    assert ("collapse" in remarks(write("a.json", {"env/return": returns}))) == is_collapse


def test_a_damaged_config_is_left_out_with_a_warning():
    path = Path(verl("a.log", {CLIP: 0, KL: DRIFT}))
    path.write_text(path.read_text().replace("'data'", "data"))
    audit = grpo_probe.audit(path)
    assert audit.warnings[0].code == "log-config-damaged" and not audit.passed


def test_a_rounded_or_reweighted_loss_is_not_blamed_on_the_normaliser():
    advantage = noise(0, 0, 0.002)
    rounded = {
        "actor/pg_loss": (-advantage / 32).round(3),
        "critic/advantages/mean": advantage.round(3),
    }
    weighted = {"actor/pg_loss": -advantage, "critic/advantages/mean": advantage}
    weighted["rollout_corr/rollout_is_mean"] = 0.9
    for log, said in (rounded, "token-mean"), (weighted, "episode-mean"):
        path = write("a.json", log | {CLIP: 0})
        assert check("loss-normaliser", path, normaliser=said).status == "cannot tell"


def trl(name, seed, prompts):
    completions = np.random.default_rng(seed).integers(5000, 9000, STEPS)
    lengths = (completions / 48).astype(np.float32)
    return write(
        name, {"num_tokens": np.cumsum(prompts + completions), "completions/mean_length": lengths}
    )


def test_trls_prompts_are_recovered_from_its_token_count():
    prompts, others = noise(0, 4500, 100).round(), noise(1, 4500, 100).round()
    first = trl("seed1.json", 1, prompts)
    found = check("data-seed", first, trl("seed2.json", 2, prompts))
    assert (found.status, found.steps) == ("found", [1, 30])
    assert f"at first {prompts[0]:.0f})" in found.detail
    assert check("data-seed", first, trl("seed2.json", 2, others)).status == "clear"
    of_one_length = trl("seed1.json", 1, 4500), trl("seed2.json", 2, 4500)
    assert check("data-seed", *of_one_length).status == "cannot tell"


def test_arms_that_share_a_seed_get_a_remark(cli):
    data = {"prompt_length/mean": noise(0)}
    status, out, _ = cli("audit", write("grpo.json", data), write("gspo.json", data))
    assert status == 0 and "shared-seed" in out
    assert (
        "on purpose"
        in remarks(write("a-seed1.json", data), write("b-seed1.json", data))["shared-seed"]
    )
    other = write("b-seed1.json", {"prompt_length/mean": noise(1)})
    assert "something else" in remarks("a-seed1.json", other)["shared-seed"]


def test_a_seed_that_missed_the_config_is_found():
    paths = [verl(f"a-seed{n}.log", {SCORE: noise(n)}, seed=1) for n in (1, 2)]
    assert "both log seed 1" in check("data-seed", *paths).detail
    assert not grpo_probe.audit(*paths).passed


def test_runs_that_agree_at_the_ceiling_do_not_share_data():
    shared = [0.5, 0.6, 0.7, 0.8, *[1.0] * (STEPS - 6)]
    paths = [write(f"seed{n}.json", {SCORE: [n / 10, n / 9, *shared]}) for n in (1, 2)]
    assert check("data-seed", *paths).status == "cannot tell"


def test_batches_that_return_in_no_order_are_found():
    drawn = np.array([*range(20), 3, 11, 7, 3, 15, 0, 9, 18, 5, 12])
    log = {"data/fingerprint": [f"{n:02x}fe" for n in drawn], SCORE: noise(0)[drawn]}
    found = check("batch-reuse", write("a.json", log))
    assert found.status == "found" and "30 steps used only 20 distinct" in found.detail
    assert check("batch-reuse", "a.json", epochs=3).status == "clear"
    assert check("batch-reuse", write("a.json", log | {SCORE: noise(0)})).status == "clear"


def test_configs_are_compared():
    def run(name, seed, **config):
        return verl(name, {CLIP: 0}, seed, **config)

    first = run("a-1.log", 1)
    assert remarks(first, run("a-2.log", 2)) == {}
    slip = "yet their configs differ in actor_rollout_ref.actor.optim.lr (1e-06 against 0.1)."
    assert remarks(first, run("a-2.log", 2, rate=0.1))["config"].endswith(slip)
    varied = remarks(first, run("b-1.log", 1, rollout_is="token"))["config"]
    assert "differ in algorithm.rollout_correction.rollout_is (None against token)." in varied
    assert list(remarks(first, run("b-1.log", 1))) == ["same-config"]


def test_a_collapse_is_told_from_noise():
    fall = np.r_[np.linspace(0.5, 0.7, 15), 0.8, 0.8, 0.8, np.linspace(0.7, 0.2, 9), 0.1, 0.1, 0.1]
    said = remarks(write("a.json", {SCORE: fall}))["collapse"]
    assert "0.8 over steps 16-18 to 0.1 over steps 28-30" in said
    for seed in range(10):
        assert remarks(write("a.json", {SCORE: noise(seed, 0.1, 0.1)})) == {}


def test_arms_are_paired_by_seed():
    scores = {"a-seed1": 0.7, "a-seed2": 0.76, "a-seed3": 0.9, "b-seed1": 0.74, "b-seed2": 0.75}
    name = "val-core/gsm8k/acc/mean@1"
    said = remarks(*(write(f"{run}.json", {name: score}) for run, score in scores.items()))
    assert said["paired-seeds"].endswith(
        "at step 30, the second less the first is +0.04 for seed 1, -0.01 for seed 2. "
        "The mean is +0.015. The sign changes with the seed."
    )
    assert said["unpaired-seeds"].endswith(": 3.")


def test_a_few_coarse_repeats_are_not_a_routine_of_reuse():
    coarse = np.repeat([0.75, 0.875, 1.0, 0.875, 0.9375, 1.0], [2, 2, 2, 1, 2, 21])
    assert check("batch-reuse", write("a.json", {"env/success_once": coarse})).status != "found"
    twice = write("a.json", {"env/success_once": np.repeat(np.arange(17, 32) / 32, 2)})
    assert check("batch-reuse", twice).status == "found"
    assert check("batch-reuse", twice, epochs=2).status == "clear"


def test_a_value_that_is_common_nearby_may_repeat():
    climb = np.random.default_rng(0).permutation(np.arange(8, 60).repeat(2))
    counts = [*climb, *[63, 63, 64, 63, 62] * 2, *[63] * 6, *[64, 63, 63, 62, 63] * 2]
    log = [{"step": step, "env/success_once": n / 64} for step, n in enumerate(counts)]
    Path("a.json").write_text(json.dumps(log, default=float))
    assert check("batch-reuse", "a.json").status == "clear"
