"""A LeRobot env config that has processors of its own: it hides half of the state from a policy."""

from dataclasses import dataclass

from lerobot.envs.configs import EnvConfig
from lerobot.processor import ActionProcessorStep, ObservationProcessorStep, PolicyProcessorPipeline

from grpo_probe.sim.lerobot_plugin.config import PickPlaceConfig


class HalfTheState(ObservationProcessorStep):
    def observation(self, observation):
        return observation | {"observation.state": observation["observation.state"][:, :3]}

    def transform_features(self, features):
        return features


class EachActionTwice(ActionProcessorStep):
    def action(self, action):
        return action.repeat(1, 2)

    def transform_features(self, features):
        return features


@EnvConfig.register_subclass("mirrored")
@dataclass
class Mirrored(PickPlaceConfig):
    def get_env_processors(self):
        return tuple(PolicyProcessorPipeline([step()]) for step in (HalfTheState, EachActionTwice))
