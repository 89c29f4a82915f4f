import numpy as np
import pytest
import torch
from torch import nn

from grpo_probe.policies.gradients import GradientSample, choose_coordinates


def test_a_sample_holds_the_gradient_of_one_tensor_at_a_time_and_is_copied_once(monkeypatch):
    layers = nn.Sequential(*(nn.Linear(30, 30) for _ in range(6)))
    parameters, inputs, held, copies = dict(layers.named_parameters()), torch.ones(2, 30), [], []
    coordinates = choose_coordinates(parameters, [layers(inputs).sum()], 500)
    for parameter in parameters.values():
        parameter.register_hook(
            lambda _: held.append(sum(p.grad is not None for p in parameters.values()))
        )
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: copies.append(1) or tensor)
    sampled = GradientSample(parameters, coordinates).of_sum(layers(row).sum() for row in inputs)
    assert len(held) == 24 and max(held) == 0 and len(copies) == 1
    whole = dict(
        zip(parameters, torch.autograd.grad(layers(inputs).sum(), layers.parameters()), strict=True)
    )
    expected = np.concatenate([whole[name].flatten()[at] for name, at in coordinates.items()])
    assert len(sampled) == 500 and sampled == pytest.approx(expected, abs=1e-5)


def test_the_coordinates_go_to_what_gets_a_gradient_however_small_its_share():
    sizes = {
        "unreached": 500_000,
        "times_zero": 500_000,
        "table": 500_000,
        "wide": 500_000,
        "head": 9,
    }
    weights = {name: nn.Parameter(torch.ones(size)) for name, size in sizes.items()}
    scalar = (0 * weights["times_zero"] + weights["wide"]).sum() + weights["head"].sum()
    chosen = choose_coordinates(weights, [scalar + weights["table"][[5, 70_000]].sum()], 1600)
    assert chosen["head"] == list(range(9)) and {5, 70_000} <= set(chosen["table"])
    assert len(chosen["wide"]) == 1600 - 100 - 9 - 2 and sum(map(len, chosen.values())) == 1600
    assert chosen["unreached"]  # another task might reach it


def test_a_gradient_that_is_zero_everywhere_spreads_the_coordinates_over_everything():
    weights = {"only": nn.Parameter(torch.ones(100))}
    assert len(choose_coordinates(weights, [(0 * weights["only"]).sum()], 10)["only"]) == 10
