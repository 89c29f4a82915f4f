"""What was noticed or assumed while other people's files were read as tables."""

import shlex
from typing import Any

from grpo_probe.charts.words.wording import templates, words
from grpo_probe.errors import first_few
from grpo_probe.text import shorten

templates(
    {
        "last-line-cut": "{path}: the last line ({line}) is cut off or damaged, and was left out.",
        "last-line-short": "{path}: the last line ({line}) is short, and may be cut off.",
        "line-is-a-note": "{path}, line {line} was taken for a note, and left out.",
        "blanks-are-failures": "{path}: {count} blanks in {column} were read as failures.",
        "blanks-left-out": (
            "{path}: {count} blanks in {column} were left out of the success figures."
        ),
        "column-may-hold-tasks": (
            "{path}: each start has one episode for each value of {column}. If those are tasks or "
            "policies, they pass for spread; give --seed-column for it too, or --cell-column "
            "{column}."
        ),
        "too-many-evaluations": "Over {limit} evaluations are not compared with each other.",
        "files-are-copies": (
            "Every file holds the same rewards. If one seed fixed the policy's noise as well as "
            "the starts, they are copies of one draw, and cannot show spread."
        ),
        "cell-without-groups": "A start has one episode in {cells}; --anchor makes it an anchor.",
    }
)


@words("row-is-a-summary")
def _summary_row(_: list[str], path: str, line: int | None, row: int, label: str) -> str:
    place = f"row {row}" if line is None else f"line {line}"
    return f"{path}, {place} ({shorten(label)}) was taken for a summary, and left out."


@words("rewards-summed")
def _rewards_summed(_: list[str], columns: list[str]) -> str:
    return (
        f"The reward is the sum of {', '.join(columns)}, as in TRL without reward_weights; "
        "--reward picks one of them."
    )


@words("groups-within-tasks")
def _groups_within_tasks(_: list[str], columns: list[str]) -> str:
    return f"A group is one seed of one {' and '.join(columns)}."


@words("files-not-grouped")
def _files_not_grouped(_: list[str], paths: list[str]) -> str:
    return (
        f"The names of {first_few(paths, most=2)} do not say which files make up one evaluation, "
        "so they were not compared. To compare them, put each evaluation in a folder, and name "
        "the folders."
    )


@words("draws-paired-by-number")
def _draws_paired_by_number(_: list[str], paths: list[str], params_differ: bool) -> str:
    doubts = "having no seed for each episode"
    if params_differ:
        doubts += ", and their params differ"
    return (
        f"{first_few(paths, most=3)} cannot prove that the starts match, {doubts}. Episodes were "
        "paired by task and number; if their starts differ, that difference counts as spread."
    )


@words("files-are-one-policy")
def _files_are_one_policy(_: list[str], evaluations: list[dict[str, Any]]) -> str:
    scores = []
    for each in evaluations:
        if each["success"] is None:
            scores.append(f"{each['name']} (mean reward {each['reward'] or 0:.3g})")
        else:
            scores.append(f"{each['name']} ({each['success']:.0%} success)")
    return (
        "These files are read as repeated draws, so they must all come from one policy and "
        "sampler; a difference between checkpoints would pass for spread. The evaluations are "
        f"{first_few(scores, most=12)}."
    )


def _seed_fix(seed: str, other: str | None) -> str:
    flag = f"--seed-column {other}" if other else "--seed-column for the column that numbers them"
    return f"give {flag}, or --seed-column {seed} if that does fix the start."


@words("seed-is-not-the-start")
def _not_the_start(_: list[str], path: str, seed: str, other: str, explains_reward: bool) -> str:
    why = f"{other} differs among the rows of one {seed}"
    if explains_reward:
        why = f"the reward follows {other} from one {seed} to the next"
    return (
        f"{path}: {seed} does not seem to be the start, since {why}. Different starts would pass "
        f"for spread; {_seed_fix(seed, shlex.quote(other))}"
    )


@words("seed-never-varies")
def _seed_never_varies(
    _: list[str], paths: list[str], seed: str, other: str | None, value: object
) -> str:
    same = "the same in every row of a cell" if value is None else f"{shorten(value)} in every row"
    return (
        f"{first_few(paths, most=3)}: {seed} is {same}, so the episodes may be different starts, "
        f"which would pass for spread; {_seed_fix(seed, other)}"
    )


@words("seed-has-many-episodes")
def _seed_has_many_episodes(
    _: list[str], paths: list[str], seed: str, other: str | None, episodes: float
) -> str:
    return (
        f"{first_few(paths, most=3)}: each {seed} has about {episodes:.0f} episodes, as when it "
        "seeds a whole evaluation. If they are different starts, they pass for spread; "
        f"{_seed_fix(seed, other)}"
    )
