"""How a cell is trained."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from grpo_probe.errors import InputError
from grpo_probe.probe.settings import first_problem

Normaliser: TypeAlias = Literal["token-mean", "episode-mean", "episode-sum"]
PresetName: TypeAlias = Literal["verl", "trl", "simplevla", "rlinf", "flow-grpo"]
DEFAULT_LEARNING_RATES = {"ar": 2e-4, "flow": 2e-5}  # for heads as small as the bundled ones
LARGE_HEAD_LEARNING_RATE = 5e-6
_Count = Annotated[int, Field(ge=1, le=100_000)]


class TrainSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    cell: str | None = None
    steps: _Count = 30
    groups: _Count = 16
    learning_rate: Annotated[float, Field(ge=0)] | None = None
    epochs: _Count = 1
    minibatches: _Count = 4
    micro_batch: _Count | None = None
    preset: PresetName = "verl"
    rlpr_filter: bool = False
    normaliser: Normaliser = "token-mean"
    clip_low: Annotated[float, Field(gt=0, lt=1)] = 0.2
    clip_high: Annotated[float, Field(gt=0)] = 0.28
    lag: Annotated[int, Field(ge=0, le=1000)] = 0
    tis_cap: Annotated[float, Field(gt=1)] | None = None
    shuffle_advantages: bool = False
    data_seed: Annotated[int, Field(ge=0, le=2**32)] = 0
    held_out_seeds: Annotated[int, Field(ge=10, le=100_000)] = 200
    skip_anchor: bool = False

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.steps * self.groups > 10_000_000:
            raise ValueError("steps times groups must be at most 10,000,000")
        return self

    @classmethod
    def take_from(cls, given: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        """These settings, and the rest, which are a plan's."""
        values = {key.replace("-", "_"): each for key, each in given.items() if each is not None}
        ours = {key: values.pop(key) for key in cls.model_fields if key in values}
        try:
            return cls.model_validate(ours), values
        except ValidationError as error:
            raise InputError(first_problem(error)[1]) from None
