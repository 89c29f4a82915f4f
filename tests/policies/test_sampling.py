import numpy as np
import pytest
import torch

from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.decoders.settings import Decoder
from grpo_probe.errors import InputError
from grpo_probe.policies.families import checked_kind
from grpo_probe.policies.sampling import sample_chunks
from tests.toys.policies import Flow, Plain, Tokens


def sample(policy, decoder, draws):
    keys = [NoiseKey(0, 0, 0, draw) for draw in draws]
    return sample_chunks(policy, decoder, np.ones((len(keys), 2), np.float32), keys)


@pytest.mark.parametrize(
    ("policy", "decoder"),
    [
        (Plain(), Decoder("plain")),
        (Tokens(), Decoder("temperature", temperature=5)),
        (Flow(), Decoder("heun", steps=3)),
        *((Flow(), Decoder(name, steps=4, noise_level=0.5)) for name in ("sde", "onestep", "cps")),
    ],
)
def test_a_rows_noise_follows_its_key_and_no_global_generator(policy, decoder):
    state = torch.get_rng_state()
    forward, backward = sample(policy, decoder, range(6)), sample(policy, decoder, range(5, -1, -1))
    for ours, theirs in zip(forward, reversed(backward), strict=True):
        assert np.array_equal(ours.noise, theirs.noise)
        assert ours.actions == pytest.approx(theirs.actions, abs=1e-5)  # slots may round apart
    assert len({chunk.actions.tobytes() for chunk in forward}) > 1
    assert torch.equal(state, torch.get_rng_state())


def test_cells_share_their_initial_noise():
    (ode,) = sample(Flow(), Decoder("euler", steps=10), [3])
    (sde,) = sample(Flow(), Decoder("sde", steps=10, noise_level=0.5), [3])
    assert np.array_equal(ode.sample[0], sde.sample[0]) and ode.log_prob is None


def test_the_one_step_sde_chooses_its_step_uniformly():
    chunks = sample(Flow(), Decoder("onestep", steps=4, noise_level=0.5), range(2000))
    drawn = np.array([chunk.drawn for chunk in chunks])
    assert (drawn.sum(axis=1) == 1).all()
    assert drawn.mean(axis=0) == pytest.approx([0.25] * 4, abs=0.03)


def test_nan_logits_give_nan_actions():
    head = Tokens()
    head.sharpness = torch.nan
    assert np.isnan(sample(head, Decoder("greedy"), [0])[0].actions).all()


def test_an_incomplete_head_is_told_what_it_lacks():
    half = type("Half", (), {"velocity": None, "encode": None})()
    with pytest.raises(InputError, match="Half lacks noise_shape, to_actions"):
        checked_kind(half)


def test_members_may_come_through_getattr_as_in_a_wrapper():
    class Wrapper:
        def __getattr__(self, name):
            return getattr(Flow(), name)

    assert checked_kind(Wrapper()) == "flow"


def test_members_that_come_through_getattr_are_found():
    class Net(torch.nn.Module):
        """A torch module keeps the modules that it holds out of its __dict__."""

        noise_shape, one_step = (4, 2), True
        velocity, to_actions = Flow.velocity, Flow.to_actions

        def __init__(self):
            super().__init__()
            self.encode = torch.nn.Identity()

    class Proxy:
        def __getattr__(self, name):
            return getattr(Net(), name)

    assert checked_kind(Net()) == checked_kind(Proxy()) == "student"
