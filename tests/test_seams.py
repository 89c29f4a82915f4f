"""A new family, method or trainer is one file, and one line that registers it."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT, flags, toy

FAMILY = """
from typing import Protocol

import numpy as np
import torch

from grpo_probe.decoders.noise import Domain, streams
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies.chunk import Chunks
from grpo_probe.policies.families.family import Family, Sampler


class LaplaceHead(Protocol):
    def encode(self, observations): ...
    def centre(self, context): ...


class LaplaceFamily(Family):
    name, kinds, noun, decoders = "laplace", ("laplace",), "Laplace head", ("laplace",)
    protocol, telling_member = LaplaceHead, "centre"

    def samplers(self, kind, settings):
        yield Sampler("centre", self.evaluation(kind, settings))
        yield Sampler("laplace", Decoder("laplace", noise_level=0.2), settings.draws, "centre")

    def evaluation(self, kind, settings):
        return Decoder("laplace")

    def sample(self, policy, decoder, context, keys):
        noise = np.stack([rng.laplace(size=(1, 2)) for rng in streams(keys, Domain.PLAIN)])
        x = policy.centre(context).numpy() + decoder.noise_level * noise
        drawn, log_prob = np.ones((len(x), 1), bool), -np.abs(noise).sum(axis=2)
        return Chunks.of(x, sample=torch.tensor(x), drawn=drawn, log_prob=log_prob)

    def log_probs(self, policy, decoder, context, chunks, step):
        offsets = chunks.sample - policy.centre(context)
        return -offsets.abs().sum(dim=2) / decoder.noise_level
"""
METHOD = """
from grpo_probe.probe.methods.method import Method


class Regression(Method):
    name, title, needs = "regression", "regression on the samples", "a Laplace head"
    is_log_prob, most_steps_read = False, None

    def can_train(self, family, has_log_prob):
        return family == "laplace"

    def steps(self, head, calls):
        return calls.chunks.drawn

    trained_steps = steps

    def objective(self, head, context, calls, step):
        centre = head.policy.centre(context)
        return lambda chunks: -(chunks.sample - centre).square().sum(dim=2)
"""
TRAINER = """
from grpo_probe.probe.trainers.pace import Pace
from grpo_probe.probe.trainers.trainer import Preset, Trainer


class Homemade(Trainer):
    name, title, method = "homemade", "Homemade", "regression"
    plan, ticks = {"draws": 6}, {"laplace": None}
    preset, filters_on, resamples = Preset(1e-6), "return", False
    pace = Pace(5, 0.5, 2, 0.2, 96, 0.25, 0.5)
    where_to_paste, own_reward = "Paste them.", "It pays for success"

    def overrides(self, sampled):
        return [f"k={sampled.draws}", f"scale={sampled.decoder.noise_level}"]
"""
HEAD = """
import torch


class Head:
    def __init__(self):
        self.weights = torch.nn.Parameter(torch.zeros(1, 2))

    def encode(self, observations):
        return len(observations)

    def centre(self, batch):
        return self.weights.repeat(batch, 1, 1)
"""
ADDED = {
    "policies/families/laplace": (FAMILY, "plain.PlainFamily(),", "LaplaceFamily"),
    "probe/methods/regression": (METHOD, "fpo.Fpo(),", "Regression"),
    "probe/trainers/homemade": (TRAINER, "simplevla.SimpleVla(),", "Homemade"),
}


@pytest.mark.slow
def test_a_new_family_is_read_and_trained_by_a_new_method_for_a_new_trainer(tmp_path):
    package = shutil.copytree(ROOT / "grpo_probe", tmp_path / "source/grpo_probe")
    for name, (source, last_line, member) in ADDED.items():
        (package / f"{name}.py").write_text(source)
        registry, module = (package / name).with_name("__init__.py"), name.replace("/", ".")
        line = f"__import__('grpo_probe.{module}', fromlist=['_']).{member}(),"
        registry.write_text(registry.read_text().replace(last_line, f"{last_line} {line}"))
    (tmp_path / "head.py").write_text(HEAD)

    def command(*words):
        env = os.environ | {"PYTHONPATH": str(package.parent)}
        line = [sys.executable, "-P", "-m", "grpo_probe", *map(str, words), "--json"]
        return json.loads(subprocess.check_output(line, cwd=tmp_path, env=env))

    settings = toy(
        "head.py:Head", "Aim", seeds="0-19", trainer="homemade", goal="return", out="run"
    )
    settings["effect"] = 0.01
    del settings["draws"]
    reads = command("run", *flags(settings))
    assert list(reads["learnability"]["laplace"]) == ["grpo", "regression"]
    assert reads["advice"]["order"] == [{"cell": "laplace", "method": "regression"}]
    assert reads["trainer_overrides"] == {"laplace": ["k=6", "scale=0.2"]}
    brief = "--steps", 4, "--groups", 4, "--learning-rate", 0.02, "--held-out-seeds", 10
    result = command("train", "run", *brief, "--workers", 1)
    assert result["method"] == "regression" and result["held_out"]["centre"]["reward"]["gain"] > 0.1
