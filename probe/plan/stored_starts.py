"""Envs such as LIBERO store N starts for a task, and seed n takes the stored start n mod N."""

from collections.abc import Iterable, Mapping

from grpo_probe.errors import InputError


def check_seeds(seeds: Iterable[int], stored_starts: Mapping[str, int]) -> None:
    """Refuse two seeds of one stored start, which would be counted as two starts."""
    for count, task in {count: task for task, count in stored_starts.items()}.items():
        first_seed: dict[int, int] = {}
        for seed in seeds:
            if (first := first_seed.setdefault(seed % count, seed)) != seed:
                raise InputError(
                    f"seeds: {f'the task {task}' if task else 'the env'} stores {count} starts, so "
                    f"seed {seed} would repeat the start of seed {first}; use seeds from 0 to "
                    f"{count - 1}."
                )
