"""Rounding that depends on the slot, as some CPUs have, must never pass for spread."""

import pytest

import grpo_probe
from grpo_probe.probe.rollout.trial import Trial
from grpo_probe.probe.store.files import load_plan
from tests.helpers import faulty_policy, roll_out, stored_rows, toy, verify


def run(policy, folder):
    return grpo_probe.run(**toy(policy, "Chaotic", out=folder, seeds="0-5"))


@pytest.mark.parametrize("policy", ["RoundsBySlot", "SharpTokensRoundBySlot"])
def test_a_policy_that_noise_does_not_move_reads_as_deterministic(tmp_path, policy):
    reads = run(policy, tmp_path)
    assert (reads.verdict.decision, reads.verdict.reasons[0].code) == ("park", "draws-alike")
    assert {cell.max_std for cell in reads.cells.values()} == {0}
    digests = {
        (cell, seed, row["digest"]) for (cell, seed, _), row in stored_rows(tmp_path).items()
    }
    assert len(digests) == 6 * (len(reads.cells) + len(reads.anchors))


def test_the_planted_rounding_would_otherwise_be_advised_for_training(tmp_path, monkeypatch):
    real = Trial._trial_chunk
    monkeypatch.setattr(Trial, "_trial_chunk", lambda *arguments: (real(*arguments)[0], False))
    assert run("RoundsBySlot", tmp_path).verdict.decision == "train"


def test_rounding_does_not_hide_a_head_that_ignores_its_sample(tmp_path):
    reads = run(faulty_policy("IgnoresItsSampleAndRoundsBySlot"), tmp_path)
    assert reads.verdict.decision == "invalid" and "does not reach" in reads.verdict.reasons[1].text


@pytest.mark.slow
def test_its_rows_still_depend_on_nothing_but_their_key():
    many = roll_out(**toy("RoundsBySlot", "Chaotic", seeds="0-9", draws=5, workers=3))
    assert roll_out(**toy("RoundsBySlot", "Chaotic", seeds="7", draws=2)).items() <= many.items()
    assert verify(**toy("RoundsBySlot", "Chaotic")).passed


def test_a_policy_that_draws_noise_only_later_keeps_its_spread(tmp_path):
    reads = grpo_probe.run(**toy("NoisyAfterItsFirstCall", out=tmp_path))
    assert reads.verdict.decision == "train"
    assert not load_plan(tmp_path).cells[0].shares_slot
