"""The guards and quick oracles of every run, on whole runs with a planted fault."""

import pytest

import grpo_probe
from tests.helpers import by_code, faulty_env, faulty_policy, read_rows, rows_of, stored_rows, toy


@pytest.fixture
def run(tmp_path):
    return lambda settings, **more: grpo_probe.run(**settings, **more, out=tmp_path)


def failed(reads):
    return {guard.name for guard in reads.guards if guard.status == "failed"}


@pytest.mark.parametrize(
    ("settings", "guard", "cause"),
    [
        (toy(env=faulty_env("StartsFromACounter")), "group-start", "such as a counter"),
        (toy("Tokens", faulty_env("StartsFromACounter")), "paired-start", "cannot be paired"),
        (
            toy(faulty_policy("SeesACamera"), faulty_env("FlickeringCamera")),
            "group-start",
            "pixels",
        ),
        (toy(faulty_policy("FlowIgnoresItsSample")), "noise-reaches-policy", "does not reach"),
        (toy(faulty_policy("StudentIgnoresItsSample")), "noise-reaches-policy", "does not reach"),
        (toy(faulty_policy("GaussianIgnoresItsSample")), "noise-reaches-policy", "does not reach"),
        (toy(faulty_policy("TokensIgnoreTheirSample")), "noise-reaches-policy", "does not reach"),
        (
            toy(faulty_policy("CachesItsActions"), faulty_env("ForgetsItsStart")),
            "no-replays",
            "forgets",
        ),
        (
            toy(faulty_policy("CachesItsActions"), episode_seconds=1),
            "no-replays",
            "replays actions",
        ),
        (toy("Deterministic", faulty_env("NoisyReward")), "env-repeats", "pass for spread"),
        (toy(env=faulty_env("TakesRadians")), "action-units", "degrees"),
    ],
)
def test_a_failed_guard_makes_the_run_invalid(run, settings, guard, cause):
    reads = run(settings, skip_oracles=True)
    assert reads.verdict.decision == "invalid" and guard in failed(reads)
    assert cause in " ".join(note.text for note in reads.verdict.reasons)


@pytest.mark.parametrize("policy", ["Deterministic", faulty_policy("SharpTokens")])
def test_a_policy_that_rightly_repeats_itself_parks(run, policy):
    verdict = run(toy(policy)).verdict
    assert (verdict.decision, verdict.reasons[0].code) == ("park", "draws-alike")


@pytest.mark.parametrize(
    "head", ["GaussianOfNoStd", "ClampedGaussian", "RoundedGaussian", "RoundedFlow"]
)
def test_noise_that_is_absent_or_too_small_to_act_is_no_fault(run, tmp_path, head):
    reads = run(toy(faulty_policy(head), std_scales=1, learnability="off"), skip_oracles=True)
    assert len({(row["seed"], row["action_digest"]) for row in stored_rows(tmp_path).values()}) == 5
    assert reads.verdict.decision == "park" and not failed(reads)


def test_a_saturated_policy_parks_with_a_warning(run):
    reads = run(toy(faulty_policy("Saturated")))
    assert reads.verdict.decision == "park" and reads.warnings[0].code == "saturated"


def test_a_plan_can_allow_actions_out_of_range(run):
    assert (
        run(toy(env=faulty_env("TakesRadians")), allow_out_of_range=True).verdict.decision
        == "train"
    )


def test_seeds_that_share_a_start_are_named_and_not_counted_twice(run):
    reads = run(toy(env=faulty_env("FewStarts")))
    assert reads.cells["sampled"].groups == 2 and not failed(reads)
    alike = by_code(reads.advice.cautions)["duplicate-starts"].figures["seeds"]
    assert alike == [[0, 2, 4], [1, 3]]


def test_an_env_that_resets_itself_still_pairs(run, tmp_path):
    reads = run(toy("Tokens", faulty_env("ResetsItselfOnSuccess")))
    solved = [row for row in stored_rows(tmp_path).values() if row["success"]]
    assert solved and all(row["distance"] < 0.9 for row in solved)
    assert reads.cells["ar-t1.0"].cost is not None and not failed(reads)


def test_a_guard_without_its_columns_is_skipped():
    statuses = {guard.name: guard.status for guard in read_rows(rows_of([[1, 2, 4]])).guards}
    assert statuses.pop("failures") == "passed" and set(statuses.values()) == {"skipped"}


def test_a_quick_oracle_stops_the_run_before_its_first_episode(run, tmp_path):
    reads = run(toy(faulty_policy("GlobalNumpy")))
    assert reads.verdict.decision == "invalid"
    assert "global generator" in reads.verdict.reasons[1].figures["detail"]
    assert not stored_rows(tmp_path) and grpo_probe.read(tmp_path) == reads
    assert run(toy()).verdict.decision == "train"  # the mended plan may use the same folder


def test_no_cell_clears_on_the_noise_floor_alone(run):
    reads = run(
        toy("Deterministic", faulty_env("NoisyPhysics"), seeds="0-14", draws=8),
        accept_noise_floor=True,
    )
    cell = reads.cells["sampled"]
    assert cell.median_std > 3 * reads.thresholds.bar and not cell.clears
    assert cell.noise_floor == pytest.approx(cell.median_std, rel=0.6)
    assert reads.verdict.decision != "train" and reads.paired_only


def test_spread_well_above_the_floor_clears_and_shows_the_floor(run, cli, tmp_path):
    reads = run(toy(env=faulty_env("FaintlyNoisyPhysics")), accept_noise_floor=True)
    assert 0 < reads.cells["sampled"].noise_floor < 0.01 and reads.verdict.order == ["sampled"]
    out = cli("read", tmp_path).out
    assert "noise floor" in out and "paired-only" in out


def test_a_noise_floor_excuses_pixels_but_not_another_start(run):
    flickering = toy(faulty_policy("SeesACamera"), faulty_env("FlickeringCamera"))
    counter = toy(env=faulty_env("StartsFromACounter"))
    assert run(counter, accept_noise_floor=True).verdict.decision == "invalid"
    assert run(flickering, accept_noise_floor=True).verdict.decision == "train"
