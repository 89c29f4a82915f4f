"""Sets of seeds, as people write them: 0-14, or 0-4,9."""

import re
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

MAX_EPISODES = 1_000_000
MAX_SEED = 2**63 - 1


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
        if last > MAX_SEED:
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


Seeds = Annotated[tuple[int, ...], BeforeValidator(parse_seeds), PlainSerializer(format_seeds)]
