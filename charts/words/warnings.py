"""The warnings about a table's rows."""

from collections.abc import Mapping
from typing import Any

from grpo_probe.charts.words.wording import templates, words
from grpo_probe.errors import first_few
from grpo_probe.text import amount, counted, shorten

templates(
    {
        "start-partly-hidden": "Some seeds look the same at reset but earn clearly different "
        "rewards, so the env hides part of its start. They were kept as separate groups.",
        "reward-against-success-flag": "The reward has two values, and in {rows} rows the higher "
        "does not go with success. A mixed group is one with both values; success rates follow "
        "the success flag.",
        "groups-left-out": "{cells}: {count} of {groups} groups had under two finite rewards, and "
        "were left out.",
        "saturated": "{cells}: in most episodes every action lay on a limit of the env's range, "
        "which hides the noise. Check the actions' scale, and that to_actions uses the sample.",
        "best-reward-passed": "{episodes} episodes earned up to {highest:.3g} of {reward}, which "
        "is more than its ceiling of {best_reward}, so the forecast takes it to have none. Correct "
        "--best-reward, or the env's best_rewards.",
        "pilot-passed-best-reward": "Episodes earned more than the --best-reward of {best:g}, so "
        "the forecast takes the reward to have no ceiling.",
        "some-anchors-missing": "{cells}: only {count} of {groups} groups have an anchor, and the "
        "cost rests on those.",
    }
)


def _episodes(first: list[dict[str, Any]], count: int) -> str:
    """The first few of `count` episodes, each with its reward or with why it has none."""
    named = ", ".join(map(_episode, first))
    return f"{named} and {count - len(first)} more" if count > len(first) else named


def _episode(row: Mapping[str, Any]) -> str:
    draw = "" if row["draw"] is None else f" draw {row['draw']}"
    value = f"{row['value']:.3g}" if isinstance(row["value"], float) else row["value"]
    return f"{row['cell']} seed {shorten(row['start'])}{draw} ({value or 'missing'})"


@words("unusable-rewards")
def _unusable(cells: list[str], count: int, first: list[dict[str, Any]]) -> str:
    return f"{count} non-finite or vast rewards were left out: {_episodes(first, count)}."


@words("extreme-rewards")
def _extreme(cells: list[str], count: int, usual: list[float], first: list[dict[str, Any]]) -> str:
    return (
        f"{counted(count, 'episode')} earned far outside the usual rewards of {usual[0]:z.3g} to "
        f"{usual[1]:z.3g}: {_episodes(first, count)}. They set the mean rewards and the cost of "
        "sampling, and the forecast leaves them out. Check the env there, or clip the reward."
    )


@words("some-solved-at-reset")
def _solved_at_reset(cells: list[str], solved: list[object], starts: int) -> str:
    return (
        f"{len(solved)} of {starts} starts were solved at reset (seed {first_few(solved)}), and "
        "count as successes that the policy did not earn; check the env's reset and its success "
        "signal."
    )


@words("diagnostics-absent")
def _diagnostics_absent(cells: list[str], columns: list[str]) -> str:
    return f"The env's diagnostics use {first_few(columns)}, which no episode's info held."


@words("owns-noise")
def _owns_noise(cells: list[str], is_env_noisy: bool) -> str:
    text = (
        f"In {first_few(cells)}, the policy draws its own noise, and all of its spread is taken "
        "for signal."
    )
    if is_env_noisy:
        text += " The env is not bit-exact either, and its noise counts as spread too."
    return (
        f"{text} These guarantees do not hold: that a row can be recomputed or is the same at "
        "another worker count; that the policy keeps no state between calls; and that a resumed "
        "run has the same weights."
    )


@words("paired-only")
def _paired_only(cells: list[str], floors: list[float], spreads: list[float], unit: str) -> str:
    text = "The run is paired-only: its rows are not shown to repeat."
    figures = [
        f"{amount(floor, unit)} in {cell}, against {spread:.3g}"
        for cell, floor, spread in zip(cells, floors, spreads, strict=True)
    ]
    if figures:
        listed = first_few(figures, most=2)
        text += f" With identical policy noise, rewards spread by {listed} with its own."
    return (
        f"{text} That noise floor stands in for the oracles which the report marks as skipped for "
        "it."
    )
