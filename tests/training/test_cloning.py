import pytest
import torch

from grpo_probe.policies.bundled import features
from grpo_probe.policies.bundled.flow_head import BundledFlowHead, BundledStudent
from grpo_probe.policies.bundled.token_head import BundledTokenHead
from grpo_probe.policies.bundled.weights import load_head, save_head
from grpo_probe.policies.devices import torch_settings
from grpo_probe.policies.loading import load_policy
from grpo_probe.training import cloning
from grpo_probe.training.demonstrations import collect_demonstrations


@pytest.mark.parametrize("kind", [BundledTokenHead, BundledFlowHead, BundledStudent])
@pytest.mark.slow
def test_training_halves_the_loss_stops_when_told_and_saves(kind, tmp_path):
    demos = collect_demonstrations(4)
    states, origin = (
        features.state_features(demos.observations),
        features.chunk_origin(demos.observations),
    )
    chunks = features.normalise(torch.from_numpy(demos.actions), origin)
    torch.manual_seed(0)
    head = kind()
    if kind is BundledStudent:
        loss = cloning.distillation_loss(head, load_policy("flow").policy, states)
    else:
        make_loss = cloning.token_loss if kind is BundledTokenHead else cloning.flow_matching_loss
        loss = make_loss(head, states, chunks)
    rows = torch.arange(len(chunks))
    before = loss(rows).item()
    with torch_settings(1):
        assert cloning.fit(head, loss, len(chunks), steps=1000, is_done=lambda: True) == 50
    assert loss(rows).item() < before / 2

    save_head(head, tmp_path / "head.safetensors", {})
    loaded = load_head(tmp_path / "head.safetensors")
    assert type(loaded) is kind
    torch.testing.assert_close(loaded.state_dict(), head.state_dict(), rtol=0, atol=0)
