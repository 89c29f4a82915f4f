"""A decoder's settings, kept apart from the samplers so that naming one loads no torch."""

import math
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

NoisySolver: TypeAlias = Literal["sde", "onestep", "cps"]
# For each axis of a sample, the first tick that the values at each of its indices can change.
FirstTicks: TypeAlias = tuple[tuple[int, ...], ...]
NEVER = 1_000_000  # the first tick of a value that changes none


@dataclass(frozen=True)
class Decoder:
    """How actions are drawn from a head."""

    method: str  # one of its family's `decoders`
    temperature: float = 0.0
    steps: int = 0
    noise_level: float = 0.0  # for a Gaussian head, the multiple of its own std
    ticks: int | None = None  # how much of each chunk runs; by default, all of it
    # The std of the noise that is added to a plain policy's actions, as a share of half the range.
    action_noise: float = 0.0
    action_range: tuple[tuple[float, ...], ...] = ()  # with such noise, the env's lows and highs
    top_k: int = 0  # if set, only so many of the likeliest tokens can be drawn
    # A trial of the policy finds these two. Without first ticks, every sampled value counts.
    first_ticks: FirstTicks = field(default=(), compare=False)
    sample_acts: bool | None = field(default=None, compare=False)  # None if no trial could tell

    @property
    def has_log_prob(self) -> bool:
        """Whether its samples have a density, which a policy gradient needs."""
        return self.temperature > 0 or self.noise_level > 0

    @property
    def draws_tokens(self) -> bool:
        """Whether its samples are discrete, so that a log-prob is the chance of drawing one."""
        return self.temperature > 0

    @property
    def call_surprise_nats(self) -> float:
        """For continuous samples: minus the log of the chance that two calls rightly act alike."""
        if self.sample_acts is not None:
            # If the sample does act, a clamp or a rounding may still give many samples one action.
            return 0.0 if self.sample_acts else math.inf
        # Without a trial, only the noise of a flow's last step is known to reach the actions.
        if self.method == "sde" or (self.method == "onestep" and self.steps == 1):
            return math.inf
        if self.method == "onestep":
            return -math.log1p(-1 / self.steps)
        return 0.0

    def settings(self) -> dict[str, str | int | float]:
        """What a trainer needs in order to sample the same way."""
        return self._sampler_settings() | ({"ticks_per_replan": self.ticks} if self.ticks else {})

    def _sampler_settings(self) -> dict[str, str | int | float]:
        if self.method in ("greedy", "temperature"):
            return {
                "temperature": self.temperature,
                **({"top_k": self.top_k} if self.top_k else {}),
            }
        if self.method == "plain":
            return {"action_noise": self.action_noise} if self.action_noise else {}
        if self.method == "gaussian":
            return {"std_scale": self.noise_level}
        return {"solver": self.method, "steps": self.steps, "noise_level": self.noise_level}
