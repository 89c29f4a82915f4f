"""Scores and gains as people say them: a rate in percent, and its gain in points."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from grpo_probe.probe.analysis.measure.goal import RATES
from grpo_probe.text import amount, percent


class Scale(NamedTuple):
    is_rate: bool
    unit: str = ""

    @classmethod
    def of(cls, measure: str, unit: str) -> Self:
        return cls(measure in RATES, unit)

    def score(self, value: float) -> str:
        return percent(value) if self.is_rate else amount(value, self.unit, "z")

    def scores(self, ends: Iterable[float]) -> str:
        """The ends of an interval. They follow a figure that has the unit."""
        return " to ".join(map(Scale(self.is_rate).score, ends))

    def gain(self, value: float, sign: str = "") -> str:
        number = self._number(value, sign)
        if self.is_rate:
            return f"{number} {'point' if number.lstrip('+-') == '1' else 'points'}"
        return f"{number} {self.unit}".rstrip()

    def gain_with_interval(self, value: float, ends: Iterable[float], level: int) -> str:
        between = " to ".join(self._number(end, "+") for end in ends)
        return f"{self.gain(value, '+')} ({level}% interval {between})"

    def _number(self, gain: float, sign: str) -> str:
        if self.is_rate:
            return percent(gain, sign).removesuffix("%")
        return amount(gain, "", f"{sign}z")
