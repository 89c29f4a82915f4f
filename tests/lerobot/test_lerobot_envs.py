import dataclasses

import numpy as np
import pytest
from lerobot.envs.configs import EnvConfig

from grpo_probe import InputError
from grpo_probe.arrays import concatenate, stack
from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies.loading import load_policy
from grpo_probe.policies.sampling import sample_chunks
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.rollout.stack import open_stack
from grpo_probe.sim.env_facts import IMAGE_SIZE_FIELDS
from grpo_probe.sim.lerobot_envs import lerobot_config
from grpo_probe.sim.rendering import working_backend
from grpo_probe.sim.start import Start
from grpo_probe.sim.view import with_instruction
from tests.helpers import needs

pytestmark = [pytest.mark.xdist_group("lerobot"), needs(working_backend, "OpenGL")]


def test_an_envs_image_size_follows_the_checkpoints_unless_it_is_given(checkpoint):
    lerobot_config("pick_place", {})  # this registers it
    for kind, fields in IMAGE_SIZE_FIELDS.items():
        assert set(fields) <= {f.name for f in dataclasses.fields(EnvConfig.get_choice_class(kind))}
    settings = {"policy": checkpoint("smolvla"), "env": "lerobot:libero"}
    plan, _ = load_settings(None, settings | {"env_kwargs": {"observation_width": 48}})
    assert plan.env_kwargs == {"observation_height": 32, "observation_width": 48}


def test_a_row_does_not_feel_the_length_of_its_neighbours_instruction(checkpoint):
    head = load_policy(str(checkpoint("smolvla"))).policy
    image = np.zeros((32, 32, 3), np.uint8)
    seen = {"agent_pos": np.zeros(6), "pixels": {"top": image, "wrist": image}}
    head.fit_env(
        {"agent_pos": (6,), "pixels.top": (32, 32, 3), "pixels.wrist": (32, 32, 3)}, 6, None
    )

    def first_row(*instructions):
        batch = concatenate([with_instruction(stack([seen]), text) for text in instructions])
        tokens = head.processing.batch(batch)["observation.language.tokens"]
        chunks = sample_chunks(head, Decoder("euler", steps=2), batch, [NoiseKey(0, 0, 0, 0)] * 2)
        return tokens[0].tolist(), chunks[0].actions.tobytes()

    assert first_row("Pick up", "Pick up") == first_row("Pick up", "place it on the wooden disk")
    assert first_row("Pick up", "Pick up")[1] != first_row("place it", "Pick up")[1]


@pytest.mark.slow
def test_the_envs_own_processors_and_ticks_per_replan_are_applied(checkpoint):
    env_kwargs = {"discover_packages_path": "tests.lerobot.mirrored_env", "image_size": 32}
    settings = {"policy": checkpoint("smolvla", joints=3), "env": "lerobot:mirrored"}
    settings |= {"env_kwargs": env_kwargs, "max_ticks": 6, "batch_width": 1, "max_envs": 1}
    with open_stack(*load_settings(None, settings | {"ticks_per_replan": 6})) as loaded:
        (episode,) = loaded.runner.run([Job(loaded.frozen.cells[0], Start(0), 0)], keep_traces=True)
        assert loaded.frozen.header().endswith("6 ticks a replan.")  # it was saved with 5
    (actions,) = [chunk.actions for chunk in episode.chunks]
    assert actions.shape == (6, 6) and np.array_equal(actions[:, :3], actions[:, 3:])
    with pytest.raises(InputError, match="predicts 6 ticks, fewer than 7"):
        load_policy(settings["policy"].as_posix(), load_settings(None, {"ticks_per_replan": 7})[0])
