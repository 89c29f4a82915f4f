import math

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import grpo_probe
from grpo_probe.decoders.noise import NoiseKey, as_keys
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies.chunk import Calls
from grpo_probe.policies.sampling import SampledHead, sample_chunks
from grpo_probe.probe.methods import METHODS
from grpo_probe.training.grpo.trust_region import kl_meter, rows_to_meter, stretch_to_target
from tests.toys.learnable import LearnsFlow, LearnsTokens
from tests.toys.trainable import Scaled, in_bfloat16
from tests.training.helpers import FLOW, aim, with_live_head


def meter_of(policy, decoder, method="grpo"):
    keys, observations = [NoiseKey(0, n, 0, 0) for n in range(64)], np.ones((64, 2), np.float32)
    chunks = sample_chunks(policy, decoder, observations, keys)
    calls = [Calls(observations, as_keys(keys), chunks)]
    head, rng = SampledHead(policy, decoder), np.random.default_rng(0)
    return kl_meter(head, METHODS[method], calls, rows_to_meter(calls, 256, rng), 256)


def test_the_kl_of_a_gaussian_and_of_tokens_is_the_closed_form():
    kl = meter_of(head := Scaled(), Decoder("gaussian", noise_level=1.0))
    assert kl() == 0
    head.centre.data += 0.05
    assert kl() == pytest.approx(2 * 0.05**2 / (2 * 0.25**2), rel=0.25)
    kl = meter_of(head := LearnsTokens(), Decoder("temperature", temperature=1.0))
    head.logits.data[:, 0] = 0.5
    assert kl() == pytest.approx(2 * (math.log((4 + math.exp(0.5)) / 5) - 0.1), rel=0.25)


def test_fpos_kl_tends_to_that_of_the_flows_two_gaussians():
    kl = meter_of(head := LearnsFlow(), Decoder("euler", steps=200), "fpo")
    head.mean.bias.data += 0.03
    assert kl() == pytest.approx(2 * 0.03**2 / (2 * head.data_std**2), rel=0.1)


@pytest.mark.parametrize("std", [0.05, 0.5])
def test_a_one_step_heads_kl_goes_by_the_spread_of_its_own_samples(std):
    head = LearnsFlow()
    shift = torch.zeros(())
    head.velocity = lambda context, x, t: x - (std * x + shift)
    kl = meter_of(head, Decoder("euler", steps=1), "fpo")
    shift += 0.03
    assert kl() == pytest.approx(2 * 0.03**2 / (2 * std**2), rel=0.25)


@pytest.mark.parametrize(
    ("kl_at", "most", "stretch"),
    [
        (lambda s: 1e-8 * s**2, 1e7, 1e3),
        (lambda s: 1e-8 * s**2, 2, 2),
        (lambda s: 100 * s**2, 2, 0.01),
        (lambda s: 0.04 * s**2 if s < 0.6 else math.inf, 2, 0.5),
        (lambda s: 0 if s < 1.5 else 1, 2, 1.5),  # a jump, as when weights round
        (lambda s: 1, 2, 0),
    ],
)
def test_a_step_is_stretched_to_its_target_and_never_far_beyond(kl_at, most, stretch):
    found, kl = stretch_to_target(kl_at, 0.01, most)
    assert found == pytest.approx(stretch, rel=0.12) and kl <= 0.0125


@pytest.mark.slow
def test_heads_whose_weights_differ_a_hundredfold_gain_alike(tmp_path):
    small, large = (
        grpo_probe.train(**with_live_head(Scaled(scale)), steps=8, out=tmp_path / str(scale))
        for scale in (0.1, 10.0)
    )
    gains = [each.held_out["gaussian-mean"]["reward"].gain for each in (small, large)]
    assert small.outcome == large.outcome == "gained" and gains[0] == pytest.approx(gains[1], 0.1)
    assert small.target_kl == 2 * 0.005
    assert large.curve[0]["actor/lr"] == pytest.approx(100 * small.curve[0]["actor/lr"], rel=0.3)
    assert all(0.3 < each["step_kl"] / 0.01 <= 1.25 for each in small.curve + large.curve)


def test_fpo_keeps_to_its_trust_region_and_a_learning_rate_overrides_it(tmp_path):
    settings = aim(**FLOW, method="fpo", target_kl=0.3, steps=4) | {"learning_rate": None}
    held = grpo_probe.train(**settings, out=tmp_path / "held")
    assert held.outcome == "gained" and all(0.2 < each["step_kl"] < 0.38 for each in held.curve)
    fixed = grpo_probe.train(**settings | {"learning_rate": 1e-4}, out=tmp_path / "fixed")
    assert fixed.target_kl is None and {each["actor/lr"] for each in fixed.curve} == {1e-4}


def test_updates_too_small_for_bfloat16_add_up_in_the_master_weights(tmp_path):
    # Just under 0.25, bfloat16 moves in steps of 0.001, so each update alone would round away.
    settings = with_live_head(in_bfloat16()) | {"learning_rate": 2e-4}
    grpo_probe.train(**settings, steps=2, out=tmp_path / "t")
    resumed = grpo_probe.train(**settings, steps=4, out=tmp_path / "t")
    assert resumed == grpo_probe.train(**settings, steps=4, out=tmp_path / "whole")
    masters = load_file(tmp_path / "t/head.safetensors")["centre"]
    exported = load_file(tmp_path / "t/export/last/policy.safetensors")["centre"]
    assert masters.dtype == torch.float32 and (masters < 0.2485).all()
    assert exported.dtype == torch.bfloat16 and torch.equal(exported, masters.bfloat16())
