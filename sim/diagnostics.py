"""What an env tells the analysis about its own measures, as `metadata["grpo_probe"]`.

A measure is a number in the env's last `info`, and so a column of the rows. The diagnostics are
plain data and are stored with the run, so reading a run never imports the env.
"""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from grpo_probe.errors import InputError
from grpo_probe.sim.bundled import BUNDLED_TASK
from grpo_probe.sim.config import METADATA_KEY


def _spelled_as_a_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise ValueError(
            "write a name in lower case letters, digits, _ and -, starting with a letter"
        )
    return name


def _as_in_the_rows(column: str) -> str:
    return "success" if column == "is_success" else column


_Column = Annotated[str, Field(pattern=r"^\w[\w./ -]*$"), AfterValidator(_as_in_the_rows)]
_Name = Annotated[str, AfterValidator(_spelled_as_a_name)]
# The analysis has figures, guards and table columns of its own under these names.
TAKEN_NAMES = {
    *("between_starts", "broken", "other", "return", "reward", "success", "successes", "undecoded"),
    *("group_start", "paired_start", "noise_reaches_policy", "env_repeats", "no_replays"),
    *("action_units", "success_signal", "failures"),
    *("cell", "groups", "mean", "spread", "noise_floor", "live", "mixed", "cost", "clears"),
}


class _Declared(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class DeclaredCaution(_Declared):
    code: _Name
    text: str


class Condition(_Declared):
    """It holds for an episode whose measure is within every bound that is given."""

    column: _Column
    below: float | None = None
    at_most: float | None = None
    above: float | None = None
    at_least: float | None = None

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if {self.below, self.at_most, self.above, self.at_least} == {None}:
            raise ValueError("give below, at_most, above or at_least")
        return self


class Event(Condition):
    """Something that may happen in an episode. Each cell's episodes with it are counted."""

    rate: _Name | None = None  # what to call the share of such episodes, if not the event's name
    caution: DeclaredCaution | None = None  # raised if they make most of the variance within groups


class Guard(Condition):
    """A fault of the env. One episode with it makes the run invalid."""

    if_passed: str
    if_failed: str


class Unearned(_Declared):
    """A measure of which only a part was earned in the way that the task intends."""

    total: _Column
    earned: _Column
    negligible: Annotated[float, Field(ge=0)] = 0.0  # a total this small counts as earned
    caution: DeclaredCaution  # raised if most of the positive advantage goes to the unearned part


class Trace(_Declared):
    """A list in `info` with a value for each whole second, which the report draws."""

    name: _Name
    column: _Column
    last: _Column  # the value at the episode's end
    ticks_per_second: Annotated[float, Field(gt=0)]
    label: str


class Diagnostics(_Declared):
    units: dict[str, str] = {}  # by how a reward's name ends
    events: dict[_Name, Event] = {}
    guards: dict[_Name, Guard] = {}
    spreads: dict[_Name, _Column] = {}  # measures whose spread is reported beside the reward's
    unearned: Unearned | None = None
    trace: Trace | None = None
    # By reward, the most that an episode can earn: a number, or the measure that holds it.
    best_rewards: dict[str, float | _Column] = {}
    success_at_any_tick: bool = False  # the env's own rule counts a goal that is then lost

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        names = [*self.events, *self.guards, *self.spreads]
        names += [each.rate for key, each in self.events.items() if each.rate not in (None, key)]
        names = [name.replace("-", "_") for name in names]
        if clashes := [name for name in names if name in TAKEN_NAMES or names.count(name) > 1]:
            raise ValueError(f"the name {clashes[0]!r} is taken; choose another")
        if self.trace and self.trace.column in (self.trace.last, *self.columns):
            raise ValueError(
                f"the trace's column {self.trace.column!r} holds a list, so it cannot serve as a "
                "number too; give that number its own key in info"
            )
        return self

    @property
    def columns(self) -> list[str]:
        """The measures that the analysis needs from the rows."""
        names = [each.column for each in (*self.events.values(), *self.guards.values())]
        names += self.spreads.values()
        names += [each for each in self.best_rewards.values() if isinstance(each, str)]
        if self.unearned is not None:
            names += self.unearned.total, self.unearned.earned
        return list(dict.fromkeys(names))

    def unit_of(self, reward: str) -> str:
        """The unit of a reward, or an empty string if it has none."""
        return next((unit for end, unit in self.units.items() if reward.endswith(end)), "")

    def with_knock_away(self, reward: float | None) -> "Diagnostics":
        """Apply the setting knock-away, which defines that event by the reward."""
        if reward is None:
            return self
        advice = "Training may teach the policy only to avoid those episodes."
        rate, caution = "knocked_away", DeclaredCaution(code="knock-away", text=advice)
        if declared := self.events.get("knock_aways"):
            rate, caution = declared.rate or rate, declared.caution or caution
        event = Event(column="reward", at_most=reward, rate=rate, caution=caution)
        return self.model_copy(update={"events": self.events | {"knock_aways": event}})


# These serve where rows come without diagnostics, and apply only if the rows hold their columns.
BUNDLED_DIAGNOSTICS = Diagnostics.model_validate(BUNDLED_TASK.diagnostics)


def declared_by(env: str, metadata_entry: Any) -> Diagnostics | None:
    try:
        return None if metadata_entry is None else Diagnostics.model_validate(metadata_entry)
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{key!r}]" for key in (METADATA_KEY, *first["loc"]) if key != "[key]")
        problem = first["msg"].removeprefix("Value error, ")
        raise InputError(f"env: in {env}, metadata{place} is wrong: {problem}.") from None
