"""The episodes of a wave share their backward passes, and each still gets its own vector."""

import numpy as np
import pytest
import torch

from grpo_probe.policies.episode_gradients import EpisodeGradients, UnsuitedHeadError
from grpo_probe.policies.gradients import GradientSample
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.rollout.engine import LocalEngine, Wanted
from grpo_probe.probe.rollout.episode import jobs_of
from grpo_probe.probe.rollout.recipes import recipes_for
from grpo_probe.probe.rollout.stack import open_stack
from tests.helpers import TOYS, toy


def vectors_and_passes(monkeypatch, head, env="synced", episodes_at_once=32, seeds="0-7"):
    settings = toy(f"{TOYS}/batched_heads.py:{head}", f"{TOYS}/batched.py:{env}", seeds=seeds)
    settings |= {"cells": "flow-sde0.5" if head == "Flow" else "gaussian-std1.0", "flow_steps": 3}
    settings |= {"draws": 8, "batch_width": 64, "gradient_batch": 10, "max_ticks": 13}
    plan, execution = load_settings(None, settings)
    passes, run_backward = [], torch.autograd._engine_run_backward
    with open_stack(plan, execution) as stack, monkeypatch.context() as patch:
        patch.setattr(
            torch.autograd,
            "_engine_run_backward",
            lambda *given, **named: passes.append(1) or run_backward(*given, **named),
        )
        ((cell, recipe),) = recipes_for(stack, execution).items()
        assert recipe.episodes_at_once == 32
        wanted = Wanted({cell: recipe._replace(episodes_at_once=episodes_at_once)})
        results = LocalEngine(stack).results(jobs_of(stack.frozen.cells[-1:], plan.starts), wanted)
        found = {(each.job.key, n): v for each in results for n, v in each.vectors.items()}
    return found, len(passes)


@pytest.mark.parametrize(
    ("head", "shares"), [("Mlp", True), ("Flow", True), ("Reorders", False), ("Recurrent", False)]
)
def test_each_episode_gets_its_own_gradient(monkeypatch, head, shares):
    together, few = vectors_and_passes(monkeypatch, head)
    alone, many = vectors_and_passes(monkeypatch, head, episodes_at_once=1)
    assert together.keys() == alone.keys() and len(alone) == 64 * (2 if head == "Flow" else 1)
    for key, vector in alone.items():
        assert np.linalg.norm(together[key] - vector) < 1e-4 * np.linalg.norm(vector)
    assert (few < many / 3) == shares


def test_a_vector_does_not_depend_on_the_episodes_that_share_its_pass(monkeypatch):
    many, _ = vectors_and_passes(monkeypatch, "Mlp")
    few, _ = vectors_and_passes(monkeypatch, "Mlp", seeds="5")
    assert len(few) == 8 and all(np.array_equal(few[key], many[key]) for key in few)


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4, 5], [1, 0, 2, 3, 5, 4], [0, 1, 2, 4, 3, 5]])
def test_any_pass_in_which_a_row_moves_to_another_episode_is_refused(order):
    layer, rows = torch.nn.Linear(1, 1), torch.arange(6.0)[:, None]
    sample = GradientSample(dict(layer.named_parameters()), {"weight": [0], "bias": [0]})
    with EpisodeGradients(sample, np.ones((3, 2), bool)) as gradients:
        scores = layer(rows[order])[np.argsort(order), 0]
        if order[3] == 4:
            with pytest.raises(UnsuitedHeadError):
                gradients.of_sums([scores])
        else:
            assert gradients.of_sums([scores]).tolist() == [[1, 2], [5, 2], [9, 2]]
