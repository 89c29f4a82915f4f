"""Each oracle passes on a sound stack, and catches the fault that is planted for it."""

import json
import re
from dataclasses import replace

import pytest

from grpo_probe.decoders import flow, noise, tokens
from grpo_probe.oracles import suite
from grpo_probe.oracles.subject import StackUnderTest
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.rollout import episode, runner
from grpo_probe.probe.rollout.stack import open_stack
from grpo_probe.text import counted
from tests.helpers import TOYS, faulty_env, faulty_policy, flags, toy, verify

ORACLES = {
    each.__name__.replace("_", "-"): each for each in suite.QUICK_ORACLES + suite.SLOW_ORACLES
}


def consult(name, settings):
    plan, execution = load_settings(None, settings)
    with open_stack(plan, execution) as stack:
        return suite.run_oracle(ORACLES[name], StackUnderTest(stack, quick=False))[0]


def assert_caught(name, settings, diagnosis):
    check = consult(name, settings)
    assert check.status == "failed", check.detail
    assert re.search(diagnosis, check.detail), check.detail


@pytest.mark.slow
def test_the_bundled_stack_passes(cli):
    status, out, _ = cli("verify", "--json", "--episode-seconds", 9)
    statuses = {oracle["name"]: oracle["status"] for oracle in json.loads(out)["oracles"]}
    assert status == 0
    checks = *ORACLES, "gradient", "update"
    assert statuses == dict.fromkeys(checks, "passed") | {"own-sampler": "skipped"}


def test_what_does_not_apply_is_skipped_with_a_reason():
    verification = verify(**toy(batch_width=1))
    skipped = {each.name: each.detail for each in verification.oracles if each.status == "skipped"}
    assert verification.passed and verification.noise_floor is None
    assert set(skipped) == {
        "neighbours",
        "sde-without-noise",
        "cold-tokens",
        "own-sampler",
        "log-probs",
        "gradient",
        "update",
    }
    assert "no token head" in skipped["cold-tokens"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("cold-tokens", toy(faulty_policy("TiedTokens"))),
        ("own-sampler", toy(faulty_policy("HasItsOwnSampler"))),
        ("log-probs", toy("Flow", solver="cps")),
        ("log-probs", toy("Flow", solver="onestep", flow_steps=4)),
        ("log-probs", toy("Flow", noise_levels=0.01, flow_steps=1)),
        ("env-reuse", toy(env=faulty_env("ResetsItselfOnSuccess"))),
    ],
)
def test_sound_oddities_pass(name, settings):
    check = consult(name, settings)
    assert check.status == "passed", check.detail


@pytest.mark.parametrize(
    ("name", "env", "diagnosis"),
    [
        (
            "reset-again",
            "StartsFromACounter",
            "then seed 0: at replan 0, the state differs by.*counter",
        ),
        ("env-reuse", "NoisyPhysics", r"seed \d, draw \d: at replan 1, the state differs by up to"),
        ("env-reuse", "NoisyReward", "at replan 1, the reward differs"),
        ("worker-count", "DependsOnTheProcess", "seed 0, draw 0: at replan 1, .* 1 and 3 workers"),
        ("env-isolation", "SeedsTheGlobalGenerator", "share a global generator"),
        ("guards", "TakesRadians", "degrees"),
    ],
)
def test_a_faulty_env_is_diagnosed(name, env, diagnosis):
    assert_caught(name, toy(env=faulty_env(env)), diagnosis)


@pytest.mark.parametrize(
    ("name", "policy", "diagnosis"),
    [
        ("fresh-process", "GlobalNumpy", "replan 0, the action differs.*global generator of NumPy"),
        ("fresh-process", "DependsOnTheProcess", "replan 0, the action differs.*on the process"),
        ("fresh-process", "RandomWeights", "other weights"),
        ("policy-repeats", "Dropout", "global generator of torch"),
        ("policy-repeats", "KeepsState", r"policy\.calls.*initial_state"),
        ("neighbours", "CentresTheBatch", "the policy mixes rows"),
        ("neighbours", "UsesOneGenerator", "the policy mixes rows"),
        ("worker-count", "CentresTheBatch", "batch neighbours"),
        ("draw-zero", "CentresTheBatch", "draw 0: .* a single evaluation and K ="),
        ("own-sampler", "OwnSamplerHasAnotherGrid", "the head's own sampler"),
        ("guards", "FlowIgnoresItsSample", "noise does not reach the policy"),
    ],
)
def test_a_faulty_policy_is_diagnosed(name, policy, diagnosis):
    assert_caught(name, toy(faulty_policy(policy)), diagnosis)


def test_pixels_observations_and_state_are_told_apart():
    flickering = toy(faulty_policy("SeesACamera"), faulty_env("FlickeringCamera"))
    assert_caught(
        "reset-again", flickering, r"observation \(pixels\) differs by up to 1\. .*renderer"
    )
    sensor = {"env": f"{TOYS}/faulty_arms.py:NoisySensor", "policy": "student", "workers": 1}
    assert_caught("reset-again", sensor, "the observation differs.*adds noise")


def test_a_fault_that_needs_contact_is_caught():
    worn = {
        "env": f"{TOYS}/faulty_arms.py:WearsOutOnContact",
        "episode_seconds": 9,
        "policy": "student",
    }
    assert consult("reset-again", worn | {"workers": 1}).status == "passed"
    assert_caught("env-reuse", worn | {"workers": 1}, "at replan [3-9], the state differs")


def test_an_sde_with_the_wrong_drift_is_caught(monkeypatch):
    monkeypatch.setitem(flow.STEPS, "sde", lambda x, v, *rest: flow.sde_step(x, 1.0001 * v, *rest))
    assert_caught("sde-without-noise", toy("Flow"), "between Euler and the SDE at a = 0")


def test_a_sampler_that_ignores_the_temperature_is_caught(monkeypatch):
    monkeypatch.setattr(
        tokens, "tempered_log_probs", lambda logits, _: logits.double().log_softmax(-1)
    )
    assert_caught("cold-tokens", toy("Tokens"), "temperature does not reach")
    assert_caught("log-probs", toy("Tokens"), "ar-t1.6.*log-prob differs")


def test_a_log_prob_averaged_over_dimensions_is_caught(monkeypatch):
    summed = flow.gaussian_log_prob
    monkeypatch.setattr(flow, "gaussian_log_prob", lambda *arguments: summed(*arguments) / 8)
    assert_caught("log-probs", toy("Flow"), "flow-sde0.5.*log-prob differs")


def test_rescoring_reports_the_clip_fraction_without_failing():
    sound = consult("log-probs", toy("Tokens"))
    shifted = consult("log-probs", toy(faulty_policy("WidthShiftsLogits")))
    assert sound.status == shifted.status == "passed"
    assert "would clip 0.0%" in sound.detail
    assert float(re.search(r"would clip ([\d.]+)%", shifted.detail)[1]) > 20


def test_slot_and_width_effects_are_reported_without_failing():
    check = consult("neighbours", toy("ShowsItsSlot"))
    by_slot, by_width = map(
        float, re.findall(r"up to (\S+) in another slot and (\S+)", check.detail)[0]
    )
    assert check.status == "passed" and 0.002 <= by_slot <= 0.003 and by_width >= 0.0003


@pytest.mark.parametrize("part", ["draw", "replan"])
def test_a_key_that_loses_a_part_is_caught(monkeypatch, part):
    stream = noise.stream
    monkeypatch.setattr(
        noise, "stream", lambda key, domain: stream(key._replace(**{part: 0}), domain)
    )
    assert_caught("noise-streams", toy("Flow"), "part of the key is dropped")


def test_a_runner_that_sends_the_wrong_key_is_caught(monkeypatch):
    sample_chunks = runner.sample_chunks

    def always_the_first_replan(policy, decoder, observations, keys, *rest):
        keys = keys.copy()
        keys["replan"] = 0
        return sample_chunks(policy, decoder, observations, keys, *rest)

    monkeypatch.setattr(runner, "sample_chunks", always_the_first_replan)
    assert_caught("noise-streams", toy("Flow"), "lacks the draw or the replan")
    assert_caught("worker-count", toy("Flow"), "replan 1, the noise differs.*one-episode loop")


def test_noise_that_depends_on_k_is_caught(monkeypatch):
    key = episode.Episode.key

    def keyed_by_k(self, replan=None):
        return key(replace(self, policy_seed=self.job.cell.draws - 1), replan)

    monkeypatch.setattr(episode.Episode, "key", keyed_by_k)
    assert_caught("draw-zero", toy("Flow"), "replan 0, the noise differs")


def test_a_runner_that_picks_slots_by_arrival_is_caught(monkeypatch):
    arrivals = iter(range(10**6))
    monkeypatch.setattr(episode.Job, "slot", lambda job, width: next(arrivals) % width)
    assert_caught("worker-count", toy("ShowsItsSlot"), "replan 0, the action differs")


@pytest.mark.slow
def test_a_failure_exits_1_with_the_floor_and_the_way_to_accept_it(cli):
    noisy = flags(toy(env=faulty_env("NoisyPhysics"), effect=None))
    status, out, _ = cli("verify", *noisy)
    assert status == 1 and "failed  env-reuse" in out and "--accept-noise-floor" in out
    status, out, _ = cli("verify", *noisy, "--accept-noise-floor", "--json")
    result = json.loads(out)
    assert status == 0 and 0.03 < result["noise_floor"]["sampled"] < 0.4
    assert {each["name"]: each["status"] for each in result["oracles"]}["env-reuse"] == "skipped"


def test_one_call_is_counted_in_the_singular():
    assert [counted(n, "call") for n in (0, 1, 2)] == ["0 calls", "1 call", "2 calls"]
