"""What a trainer owns: its sampler, its group filter, its keys, its limits and its metrics."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from grpo_probe.decoders.settings import Decoder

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


class Sampled(NamedTuple):
    """How a cell's rows came about. What they do not say is None, and gets no override."""

    decoder: Decoder | None
    draws: int | None
    ticks: int | None
    is_filtered: bool
    task_ids: Sequence[int]


class MetricNames(NamedTuple):
    """What its log calls the things that an audit needs, the most telling first."""

    clip: tuple[str, ...] = ()
    reward: tuple[str, ...] = ()
    length: tuple[str, ...] = ()
    evaluation: tuple[str, ...] = ()


class Trainer(Protocol):
    name: str
    title: str  # as its makers spell it
    method: str = "grpo"  # what its overrides train by
    plan: Mapping[str, Any]  # its usual values, under the plan's keys
    ticks: Mapping[str, int | None]  # a replan, for each kind that it trains; None is the chunk
    checkpoints: tuple[str, ...] = ()  # the types of LeRobot policy that it has a model for
    preset: Preset
    # Its filter keeps the groups whose mean of this lies in SUCCESS_BAND.
    filters_on: Literal["success", "return"]
    resamples: bool  # it replaces the groups that its filter drops, where others only mask them
    metrics: MetricNames = MetricNames()
    where_to_paste: str
    own_reward: str  # a clause on what it pays for
    task_filter: str | None = None  # how its filter of LIBERO's task ids works, if it has one
    size_rules: str | None = None  # what must hold if the group size or the chunk is changed

    def overrides(self, sampled: Sampled) -> list[str]:
        """Hydra overrides. A key has a `+` if the trainer's usual configs lack it."""

    def is_filtered(self, reward_is_success: bool) -> bool:
        """Whether to leave its filter on. Bounds on a return suit only a reward of 0 or 1."""
        return reward_is_success or self.filters_on == "success"

    def why_not(self, kind: str, checkpoint: str | None = None) -> str | None:
        """The reason that a head cannot be probed for this trainer, if there is one."""
        if checkpoint is not None and checkpoint not in self.checkpoints:
            return f"{self.title} has no {checkpoint} model"
        if kind in self.ticks:
            return None
        if len(self.ticks) > 1 and kind in _NO_SAMPLER:
            return _NO_SAMPLER[kind].format(self.title)
        return f"{self.title} trains only {' and '.join(self.ticks)} heads"

    def why_not_sampler(self, decoder: Decoder) -> str | None:
        """The reason that it cannot sample in this way from a head that it trains."""
        if not decoder.has_log_prob:
            return f"its sampler is an ODE, with no log-prob for {self.title} to train through"
        return None
