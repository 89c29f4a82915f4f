"""Say how the configs that runs were really given differ, within an arm and between arms."""

import re
from collections.abc import Iterator, Sequence

from grpo_probe.text import shorten
from grpo_probe.training.audit.results import (
    Remark,
    remark,
)
from grpo_probe.training.audit.runs import Run

_DIFFERS_ANYWAY = re.compile(r"(?:[._]seed|experiment_name|project_name|_dir|save_path)$")


def config_differences(runs: Sequence[Run]) -> Iterator[Remark]:
    """Each run is compared with the first of its arm, and each arm with the first arm."""
    runs = [run for run in runs if run.config]
    first_of_arm: dict[str, Run] = {}
    for run in runs:
        is_new_arm = first_of_arm.setdefault(run.arm, run) is run
        other = runs[0] if is_new_arm else first_of_arm[run.arm]
        names = [other.name, run.name]
        if differences := _differences(other, run):
            yield remark("config", names, differences=differences, is_one_arm=not is_new_arm)
        elif is_new_arm and other is not run and other.logged_seed == run.logged_seed:
            yield remark("same-config", names)


def _differences(a: Run, b: Run) -> dict[str, list[str]]:
    differences = {}
    for key in sorted(a.config.keys() | b.config.keys()):
        ours, theirs = (run.config.get(key, "unset") for run in (a, b))
        if ours != theirs and not _DIFFERS_ANYWAY.search(key):
            differences[key] = [shorten(ours), shorten(theirs)]
    return differences
