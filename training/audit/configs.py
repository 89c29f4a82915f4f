"""Say how the configs that runs were really given differ, within an arm and between arms."""

import re
from collections.abc import Iterator, Sequence

from grpo_probe.errors import first_few
from grpo_probe.text import shorten
from grpo_probe.training.audit.outcomes import AuditRemark
from grpo_probe.training.audit.runs import Run

_DIFFERS_ANYWAY = re.compile(r"(?:[._]seed|experiment_name|project_name|_dir|save_path)$")


def config_differences(runs: Sequence[Run]) -> Iterator[AuditRemark]:
    """Each run is compared with the first of its arm, and each arm with the first arm."""
    runs = [run for run in runs if run.config]
    first_of_arm: dict[str, Run] = {}
    for run in runs:
        is_new_arm = first_of_arm.setdefault(run.arm, run) is run
        other = runs[0] if is_new_arm else first_of_arm[run.arm]
        differences = first_few(_differences(other, run), most=12)
        name = "config"
        if differences and is_new_arm:
            text = f"Their configs differ in {differences}. Check that you meant each difference."
        elif differences:
            text = f"They are seeds of one arm, yet their configs differ in {differences}."
        elif is_new_arm and other is not run and other.logged_seed == run.logged_seed:
            name = "same-config"
            text = (
                "Their configs differ in nothing but names and folders. If a setting was meant "
                "to tell them apart, it did not arrive."
            )
        else:
            continue
        yield AuditRemark(name=name, arms=[other.name, run.name], detail=text)


def _differences(a: Run, b: Run) -> Iterator[str]:
    for key in sorted(a.config.keys() | b.config.keys()):
        ours, theirs = (run.config.get(key, "unset") for run in (a, b))
        if ours != theirs and not _DIFFERS_ANYWAY.search(key):
            yield f"{key} ({shorten(ours)} against {shorten(theirs)})"
