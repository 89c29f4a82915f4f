"""The forecast, as reads.json and a training's result.json hold it."""

from typing import Literal, TypeAlias

from pydantic import BaseModel

ForecastBasis: TypeAlias = Literal["room", "signal", "pilot"]


class ForecastPoint(BaseModel, frozen=True, allow_inf_nan=False, defer_build=True):
    """The gain of the best weights within so many training episodes: the median, and 80%."""

    episodes: int
    gain: float
    ci80: tuple[float, float]


class Chance(ForecastPoint, frozen=True):
    p_gain: float | None  # of gaining at least one effect; null if there is no effect
    # The top of the interval, were the reward limited by nothing but a known ceiling.
    at_most: float | None = None

    def is_worth_having(self, least_chance: float) -> bool:
        return self.ci80[0] > 0 if self.p_gain is None else self.p_gain >= least_chance

    def lies_below(self, effect: float | None) -> bool:
        """A limit that was only guessed does not count."""
        return effect is not None and max(self.ci80[1], self.at_most or 0) < effect


class UsualForecast(Chance, frozen=True):
    """The same, under the usual evaluation."""

    start: float
    curve: list[ForecastPoint] = []
    tasks: dict[str, Chance] = {}


class Forecast(Chance, frozen=True):
    """The gain in reward, under the cell's own sampler."""

    trainer: str
    batch: int | None = None  # the episodes of one of its iterations
    curve: list[ForecastPoint]
    basis: ForecastBasis  # the strongest evidence behind it
    start: float  # the mean reward before training
    room: float
    has_ceiling: bool  # if not, the room reaches only to each start's best draws
    is_two_valued: bool = False
    is_large_policy: bool = False
    # The episodes at which nine tenths of the gain is reached. They are null if there is no gain.
    enough_episodes: int | None
    enough_ci80: tuple[int, int] | None = None
    usual: UsualForecast | None = None  # null if the cell has no usual evaluation
    tasks: dict[str, Chance] = {}  # each on an even share of the episodes
    extrapolations: list[str] = []  # only a stored forecast of format 1 has any

    @property
    def end(self) -> float:
        return self.start + self.gain


class Recipe(BaseModel, frozen=True, allow_inf_nan=False, defer_build=True):
    """How to spend the budget on one cell."""

    groups: int  # for each step
    draws: int  # for each group
    noise_scale: float | None  # of the gradient, in groups; null if no signal was shown
    noise_level: float | None  # or a token head's temperature, or a Gaussian's multiple of its std
    noise_levels_probed: list[float]


Forecasts: TypeAlias = dict[str, dict[str, Forecast]]  # by cell and method
