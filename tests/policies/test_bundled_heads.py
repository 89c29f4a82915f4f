import pytest
import torch

from grpo_probe.arrays import stack
from grpo_probe.errors import InputError
from grpo_probe.policies.bundled import features
from grpo_probe.policies.bundled.token_head import detokenise, tokenise
from grpo_probe.policies.bundled.weights import HEADS, WEIGHTS_FOLDER
from grpo_probe.policies.loading import load_policy
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.sim.pick_place.env import PickPlaceEnv
from grpo_probe.sim.worker_pool import WorkerPool
from grpo_probe.training.cloning import success_rate
from grpo_probe.training.demonstrations import collect_demonstrations


def test_the_weights_are_under_five_megabytes():
    assert sum(path.stat().st_size for path in WEIGHTS_FOLDER.iterdir()) < 5e6


@pytest.mark.parametrize("name", HEADS)
@pytest.mark.slow
def test_each_head_is_half_trained(name):
    with WorkerPool(Plan().env_config, workers=1, timeout_seconds=120) as pool:
        rate = success_rate(load_policy(name).policy, range(3000, 3048), pool)
    assert 0.2 <= rate <= 0.8  # 30-70%, give or take the luck of 48 seeds


def test_tokens_keep_an_expert_chunk_to_within_a_degree_on_average():
    demos = collect_demonstrations(3)
    actions, origin = torch.from_numpy(demos.actions), features.chunk_origin(demos.observations)
    rebuilt = features.unnormalise(
        detokenise(tokenise(features.normalise(actions, origin))), origin
    )
    assert (rebuilt - actions).abs().mean() < 1


def test_the_cache_gives_the_logits_of_a_whole_causal_pass():
    head, env = load_policy("ar").policy, PickPlaceEnv()
    context = head.encode(stack([env.reset(seed=seed)[0] for seed in range(3)]))
    tokens = torch.randint(40, 50, (3, 24), generator=torch.Generator().manual_seed(0))
    cached = torch.stack([head.next_logits(context, tokens[:, :n]) for n in range(24)], dim=1)
    torch.testing.assert_close(cached, head.all_logits(context, tokens), atol=1e-4, rtol=1e-4)
    assert cached.isinf().any()


def test_truncated_weights_are_refused(tmp_path):
    path = tmp_path / "cut.safetensors"
    path.write_bytes((WEIGHTS_FOLDER / "flow.safetensors").read_bytes()[:-100])
    with pytest.raises(InputError, match=r"cut\.safetensors cannot be read"):
        load_policy(str(path))
