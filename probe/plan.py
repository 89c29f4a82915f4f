"""The plan: what a probe runs and how its rows are judged. The defaults are the registered plan."""

import contextlib
import json
import re
from dataclasses import fields
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PlainSerializer,
    model_validator,
)

from grpo_probe.decoders.settings import NoisySolver
from grpo_probe.errors import ProbeError
from grpo_probe.policies.options import LoadOptions
from grpo_probe.sim.config import PICK_PLACE_ID, PICK_PLACE_REWARD, PICK_PLACE_SECONDS, Task

BUNDLED_POLICIES = ("ar", "flow", "student")
RLPR_REWARD = "rlpr"
MAX_EPISODES = 1_000_000
_BUNDLED_WIDTH = 32  # a call to so small a head costs little more when it is wider
_MAX_SEED = 2**63 - 1


def parse_seeds(value: object) -> tuple[int, ...]:
    """Read `0-14`, `0-4, 9`, one number or a list, as sorted seeds without repeats."""
    parts = value if isinstance(value, list | tuple | range) else [value]
    seeds: set[int] = set()
    text = re.sub(r"\s*[-–]\s*", "-", ",".join(map(str, parts)))
    for part in text.replace(",", " ").split():
        if not (match := re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", part)):
            raise ValueError(f"{part!r} is not a seed or a range; write them as 0-14 or 0-4,9")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise ValueError(f"the range {part} is empty; put the lower seed first")
        if last > _MAX_SEED:
            raise ValueError(f"{last} is too large; seeds must be below 2**63")
        if len(seeds) + last - first >= MAX_EPISODES:
            raise ValueError(f"a plan holds at most {MAX_EPISODES:,} episodes; use fewer seeds")
        seeds.update(range(first, last + 1))
    if not seeds:
        raise ValueError("no seed is named; write them as 0-14 or 0-4,9")
    return tuple(sorted(seeds))


def format_seeds(seeds: tuple[int, ...]) -> str:
    """The shortest text that `parse_seeds` reads back."""
    runs: list[list[int]] = []
    for seed in seeds:
        if runs and runs[-1][1] == seed - 1:
            runs[-1][1] = seed
        else:
            runs.append([seed, seed])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def _as_tuple(value: object) -> tuple[object, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _pairs(value: object) -> object:
    """A table as it is, or a flag's list of KEY=VALUE."""
    if not isinstance(value, list | tuple):
        return value
    if wrong := [each for each in value if "=" not in str(each)]:
        raise ValueError(f"write {wrong[0]!r} as KEY=VALUE")
    return dict(str(each).split("=", 1) for each in value)


def _typed_pairs(value: object) -> object:
    """As `_pairs`, with a flag's numbers, lists and true or false read as such."""
    pairs = _pairs(value)
    if pairs is not value and isinstance(pairs, dict):
        for key, text in pairs.items():
            with contextlib.suppress(ValueError):
                pairs[key] = json.loads(text.lower() if text in ("True", "False") else text)
    return pairs


def _at_least_two(draws: int) -> int:
    if draws < 2:
        raise ValueError(f"a spread needs at least 2 draws, not {draws}; the thresholds assume 8")
    return draws


_Several = BeforeValidator(_as_tuple)
_Distinct = AfterValidator(lambda values: tuple(dict.fromkeys(values)))
_Positive = Annotated[float, Field(gt=0)]
_Levels = Annotated[tuple[_Positive, ...], Field(min_length=1), _Several, _Distinct]
Seeds = Annotated[tuple[int, ...], BeforeValidator(parse_seeds), PlainSerializer(format_seeds)]


def flag_spelling(name: str) -> str:
    return name.replace("_", "-")


class Plan(BaseModel):
    """Everything that can change a row or the verdict."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    policy: Annotated[tuple[str, ...], _Several, _Distinct] = ()
    env: str = PICK_PLACE_ID
    env_kwargs: Annotated[dict[str, JsonValue], BeforeValidator(_typed_pairs)] = {}
    seeds: Seeds = tuple(range(15))
    draws: Annotated[int, AfterValidator(_at_least_two)] = 8
    episode_seconds: _Positive | None = None
    cells: Annotated[tuple[str, ...], _Several, _Distinct] = ()

    temperatures: _Levels = (1.0, 1.6)
    solver: NoisySolver = "sde"
    flow_steps: Annotated[int, Field(ge=1, le=10_000)] = 10
    noise_levels: _Levels = (0.5,)
    hedge_noise_level: Annotated[float, Field(ge=0)] = 0.3

    task: str | None = None
    rename_cameras: Annotated[dict[str, str], BeforeValidator(_pairs)] = {}
    missing_cameras: Annotated[tuple[str, ...], _Several, _Distinct] = ()

    reward: str = "return"
    success: str | None = None
    reference: str | None = None
    effect: _Positive | None = None
    bar: _Positive | None = None
    live_threshold: _Positive | None = None
    cost_floor: Annotated[float, Field(le=0)] | None = None
    knock_away: float | None = None

    allow_out_of_range: bool = False
    accept_noise_floor: bool = False

    policy_seed: Annotated[int, Field(ge=0, le=_MAX_SEED)] = 0
    batch_width: Annotated[int, Field(ge=1, le=4096)] = 16
    threads: Annotated[int, Field(ge=1, le=1024)] = 1
    device: str | None = None
    dtype: Literal["float32", "bfloat16"] | None = None
    trust_remote_code: bool = False

    @model_validator(mode="before")
    @classmethod
    def _bundled_task_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("env", PICK_PLACE_ID) != PICK_PLACE_ID:
            return given
        if all(each in BUNDLED_POLICIES for each in _as_tuple(given.get("policy") or ())):
            given = {"batch_width": _BUNDLED_WIDTH} | given
        given = {"episode_seconds": PICK_PLACE_SECONDS, "reward": PICK_PLACE_REWARD} | given
        return {"effect": 1.0} | given if str(given["reward"]).endswith("_cm") else given

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.solver == "cps" and max(self.noise_levels) > 1:
            raise ValueError("noise-levels: the cps solver takes levels up to 1")
        if self.solver == "cps" and self.flow_steps < 2:
            raise ValueError("flow-steps: cps adds no noise on its last step, so use at least 2")
        if (self.reward == RLPR_REWARD) != (self.reference is not None):
            raise ValueError("reference: a demonstration and --reward rlpr go together; give both")
        if len(self.seeds) * self.draws > MAX_EPISODES:
            raise ValueError(
                f"a plan holds at most {MAX_EPISODES:,} episodes; use fewer seeds or draws"
            )
        return self

    def out_of_memory(self) -> ProbeError:
        return ProbeError(
            f"the policy ran out of memory at a batch_width of {self.batch_width}. Lower it with "
            "--batch-width; rows depend on it, so any that exist need another --out."
        )

    @property
    def policies(self) -> tuple[str, ...]:
        return self.policy or BUNDLED_POLICIES

    @property
    def env_task(self) -> Task:
        by_policy = self.reward == RLPR_REWARD
        reward = "return" if by_policy else self.reward
        return Task(
            self.env, self.env_kwargs, self.episode_seconds, reward, self.success, by_policy
        )

    @property
    def load_options(self) -> LoadOptions:
        return LoadOptions(**{each.name: getattr(self, each.name) for each in fields(LoadOptions)})
