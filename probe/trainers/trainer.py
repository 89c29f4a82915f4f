"""What a trainer owns: its sampler, its update, its pace, its keys, its limits and its metrics."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from grpo_probe.decoders.settings import Decoder
from grpo_probe.errors import InputError
from grpo_probe.policies.layouts import OPENVLA, SERVER
from grpo_probe.policies.model_settings import ModelSettings
from grpo_probe.probe.trainers.config import TrainerConfig
from grpo_probe.probe.trainers.pace import Pace

SUCCESS_BAND = (0.1, 0.9)
_NO_SAMPLER = {
    "student": "it is a one-step flow head, with no log-prob for {} to train through",
    "plain": "it gives only actions, so the probe cannot run {}'s sampler on it",
}


class Preset(NamedTuple):
    """How a trainer turns groups of rewards into advantages, and whether it drops some."""

    epsilon: float
    std_over_batch: bool = False  # at ddof 0; otherwise each group's own, at ddof 1
    success_band: bool = False


class LiberoSetup(NamedTuple):
    """How the episodes of a LIBERO suite are run."""

    suite: str
    episode_length: int | None
    settling_ticks: int = 10
    opens_gripper: bool = True  # while the objects settle
    ticks_per_replan: int | None = None
    task_ids: Sequence[int] = ()  # that were probed
    furniture_seed: int | None = None  # if the furniture stands alike in every episode


class Model(NamedTuple):
    """A checkpoint that the trainer loads as it is."""

    type: str
    folder: str
    settings: Mapping[str, Any]


class Sampled(NamedTuple):
    """How a cell's rows came about. What they do not say is None, and gets no override."""

    decoder: Decoder | None
    draws: int | None
    ticks: int | None
    is_filtered: bool
    task_ids: Sequence[int]
    episode_ticks: int | None = None
    libero: LiberoSetup | None = None
    model: Model | None = None
    config: TrainerConfig | None = None  # the user's own, which the overrides are added to


class MetricNames(NamedTuple):
    """What its log calls the things that an audit needs, the most telling first."""

    clip: tuple[str, ...] = ()
    reward: tuple[str, ...] = ()
    length: tuple[str, ...] = ()
    evaluation: tuple[str, ...] = ()


def hydra_value(value: object) -> str:
    """As an override spells it. Text that Hydra might read as anything else is quoted."""
    if isinstance(value, str) and not re.fullmatch(r"[A-Za-z_/][\w/.-]*", value, re.ASCII):
        return "'" + value.replace("'", "\\'").replace("${", "\\${") + "'"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{hydra_value(each)}" for key, each in value.items()) + "}"
    if value is None:
        return "null"
    return json.dumps(value, separators=(",", ":")) if isinstance(value, list) else str(value)


class Trainer(Protocol):
    name: str
    title: str  # as its makers spell it
    method: str = "grpo"  # what its overrides train by
    plan: Mapping[str, Any]  # its usual values, under the plan's keys
    ticks: Mapping[str, int | None]  # a replan, for each kind that it trains; None is the chunk
    checkpoints: tuple[str, ...] = ()  # the types of checkpoint that it loads
    other_models: tuple[str, ...] = ()  # those whose model it has, but whose weights it cannot take
    preset: Preset
    pace: Pace
    borrows_pace_of: str | None = None  # a trainer's title, if it has no curves of its own
    # Its filter keeps the groups whose mean of this lies in SUCCESS_BAND.
    filters_on: Literal["success", "return"]
    resamples: bool  # it replaces the groups that its filter drops, where others only mask them
    metrics: MetricNames = MetricNames()
    where_to_paste: str
    own_reward: str  # a clause on what it pays for
    task_filter: str | None = None  # how its filter of LIBERO's task ids works, if it has one
    size_rules: str | None = None  # what its overrides assume, without the user's config

    def overrides(self, sampled: Sampled) -> list[str]:
        """Hydra overrides. A key has a `+` if the trainer's usual configs lack it."""

    def update_settings(self, family: str | None) -> dict[str, Any]:
        """Its loss and clips for a head of this family, as settings of `train`."""
        return {}

    def usual_batch(self, family: str | None) -> int:
        """The episodes of an iteration."""
        return self.pace.batch

    def read_config(self, path: Path) -> TrainerConfig:
        raise InputError(f"trainer-config: it takes a config of RLinf, and not of {self.title}.")

    def on_libero(self, kind: str, suite: str) -> LiberoSetup | None:
        """How it usually runs a suite with this kind of head, if it has an env for LIBERO."""
        return None

    def is_filtered(self, reward_is_success: bool) -> bool:
        """Whether to leave its filter on. Bounds on a return suit only a reward of 0 or 1."""
        return reward_is_success or self.filters_on == "success"

    def why_not(self, kind: str, checkpoint: str | None = None) -> str | None:
        """The reason that a head cannot be probed for this trainer, if there is one."""
        if checkpoint not in (None, *self.checkpoints, *self.other_models):
            return f"{self.title} has no {'openpi' if checkpoint == SERVER else checkpoint} model"
        if kind in self.ticks or checkpoint == SERVER:
            return None
        if len(self.ticks) > 1 and kind in _NO_SAMPLER:
            return _NO_SAMPLER[kind].format(self.title)
        return f"{self.title} trains only {' and '.join(self.ticks)} heads"

    def why_not_weights(self, checkpoint: str | None) -> str | None:
        """The reason that it cannot train the very weights of a head that can be probed for it."""
        if checkpoint == SERVER:
            return (
                f"a server samples by its own ODE and shows no gradient, so it cannot show what "
                f"{self.title}'s sampler would find, nor that it holds the weights that you would "
                "train; give its checkpoint's folder as --policy"
            )
        if checkpoint in self.other_models:
            return (
                f"{self.title} cannot load this LeRobot checkpoint, and may train random weights "
                "without a word; probe a checkpoint in the layout that it takes"
            )
        return None

    def why_not_as_sampled(self, sampled: Sampled) -> str | None:
        """The reason that no overrides would make it load and run a checkpoint as it was probed."""
        if sampled.model is None or sampled.model.type != OPENVLA:
            return None
        chunk = ModelSettings(**sampled.model.settings).num_action_chunks
        if sampled.ticks in (None, chunk):
            return None
        return f"{self.title} runs the whole chunk of {chunk} ticks, and these ran {sampled.ticks}"

    def why_not_sampler(self, decoder: Decoder) -> str | None:
        """The reason that it cannot sample in this way from a head that it trains."""
        if not decoder.has_log_prob:
            return f"its sampler is an ODE, with no log-prob for {self.title} to train through"
        return None
