"""How a cell is trained."""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field, model_validator

from grpo_probe.probe.methods import DEFAULT_METHOD, MethodName
from grpo_probe.probe.plan.env_kwargs import parse_suite
from grpo_probe.probe.trainers import PresetName
from grpo_probe.settings import OneOrSeveral, Settings, setting

Normaliser: TypeAlias = Literal["token-mean", "episode-mean", "episode-sum"]
TARGET_KL_A_VALUE = 0.005
_Count = Annotated[int, Field(ge=1, le=100_000)]


def _as_suites(texts: tuple[str, ...]) -> tuple[str, ...]:
    for text in texts:
        parse_suite(text)
    return tuple(dict.fromkeys(texts))


class UpdateSettings(Settings):
    """What is trained, and how it is updated."""

    cell: str | None = setting(
        None, "The cell to train. By default, the first that the run advises.", metavar="NAME"
    )
    method: MethodName = setting(
        DEFAULT_METHOD,
        "grpo needs a log-prob, and fpo trains any flow cell. By default, the method that the run "
        "advises if --cell is left out too, and otherwise grpo.",
        example="fpo",
    )
    steps: _Count = setting(30, "Batches to collect and learn from.", "may change")
    groups: _Count = setting(
        16, "Groups in a batch. By default, as many as the run's recipe has, or else 16."
    )
    learning_rate: Annotated[float, Field(ge=0)] | None = setting(
        None, "Fix Adam's learning rate. By default, it follows --target-kl."
    )
    target_kl: Annotated[float, Field(gt=0, le=100)] | None = setting(
        None,
        "How far each step moves the policy, as the KL of one policy call in nats. By default, "
        f"{TARGET_KL_A_VALUE:g} for each token or value of a call that acts. --learning-rate "
        "overrides it.",
    )
    epochs: _Count = setting(1, "Passes over each batch.")
    minibatches: _Count = setting(4, "Optimiser steps in a pass.")
    micro_batch: _Count | None = setting(
        None,
        "The most policy calls that are scored at once. A large head takes fewer if those would "
        "not fit, and it is halved if memory runs out.",
    )
    preset: PresetName = setting(
        "verl",
        "The trainer whose advantages and group filter to use. By default, the plan's trainer if "
        "it has one, and otherwise verl. rlinf and simplevla bring their loss and clips too.",
        example="trl",
    )
    rlpr_filter: bool = setting(False, "Drop groups whose std is under half of the running mean.")
    normaliser: Normaliser = setting("token-mean", "How the terms add up to the loss.")
    clip_low: Annotated[float, Field(gt=0, lt=1)] = setting(
        0.2, "How far the probability ratio may fall below 1."
    )
    clip_high: Annotated[float, Field(gt=0)] = setting(0.28, "How far it may rise above 1.")
    ratio_of: Literal["term", "call"] = setting(
        "term", "Whether each sampled token or step has its own ratio, or each policy call."
    )
    lag: Annotated[int, Field(ge=0, le=1000)] = setting(
        0, "Sample with the weights of this many steps ago."
    )
    tis_cap: Annotated[float, Field(gt=1)] | None = setting(
        None, "Correct for lag by truncated importance sampling, with this cap; 2 is usual."
    )
    data_seed: Annotated[int, Field(ge=0, le=2**32)] = setting(
        0, "Chooses the training starts, and with them the noise."
    )


class EvaluationSettings(Settings):
    """How the gain is measured."""

    held_out_seeds: Annotated[int, Field(ge=10, le=100_000)] = setting(
        200, "How many starts the gain is measured on.", "may change"
    )
    eval_every: Annotated[int, Field(ge=0, le=100_000)] = setting(
        5,
        "Steps between the points of the curve, which also chooses the best weights by the goal. "
        "Each point takes half as many starts as --held-out-seeds, and other ones. 0 turns it off.",
        "may change",
    )
    watch: Annotated[tuple[str, ...], OneOrSeveral, AfterValidator(_as_suites)] = setting(
        (),
        "More tasks or changed scenes, to evaluate but not to train on. Write them as for --suite, "
        "and repeat the flag for another env argument.",
        "repeated",
        "may change",
        metavar="KEY=VALUES",
    )
    control: bool = setting(
        False,
        "Run a control too, which shuffles the advantages within each group, and give the gain "
        "over it.",
        "may change",
    )
    shuffle_advantages: bool = setting(False, "Run only the control.")
    skip_anchor: bool = setting(
        False,
        "Measure the gain under the cell's sampler alone, and not under greedy or Euler too.",
        "may change",
        "negatable",
    )


class TrainSettings(EvaluationSettings, UpdateSettings):
    """The settings of `train` that a plan does not have."""

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.steps * self.groups > 10_000_000:
            raise ValueError("steps times groups must be at most 10,000,000")
        if self.control and self.shuffle_advantages:
            raise ValueError("control: it adds what --shuffle-advantages runs alone; give only one")
        return self

    @property
    def validation_seeds(self) -> int:
        return max(10, self.held_out_seeds // 2)
