"""The cautions, and the headings under which a reader gets them."""

from collections.abc import Sequence
from typing import NamedTuple

from grpo_probe.charts.words.wording import DECLARED_BY_ENV, templates, words
from grpo_probe.errors import first_few
from grpo_probe.notes import Note
from grpo_probe.text import amount, percent, shorten

_ABOUT_THE_REWARD = "The reward may teach something other than the task."  # the env's own codes
_HEADINGS = {
    "failures": "Some episodes broke.",
    "duplicate-starts": "There are fewer starts than seeds.",
    "ending-early-pays": "The reward pays for ending early.",
    "no-success": "The policy rarely succeeds.",
    "at-ceiling": "The policy already solves the task.",
    "anchor-at-ceiling": "The policy already solves the task.",
    "few-draws": "The groups are small.",
    "no-anchor": "There is no anchor to compare with.",
    "fragile": "The registered verdict is not settled.",
    "wide-cost": "The registered verdict is not settled.",
}
_ABOUT_THE_VERDICT = ("fragile", "wide-cost", "no-anchor")  # only it goes by the cost of sampling


class Topic(NamedTuple):
    """The cautions that have one cause."""

    heading: str
    notes: list[Note]

    @property
    def codes(self) -> list[str]:
        return list(dict.fromkeys(note.code for note in self.notes))

    @property
    def in_brief(self) -> str:
        """The figures of the first cell, and the names of the others."""
        shown = [note for note in self.notes if note.cells[0] == self.notes[0].cells[0]]
        named = {cell for note in shown for cell in note.cells}
        others = dict.fromkeys(c for note in self.notes for c in note.cells if c not in named)
        said = [self.heading, *(note.text for note in shown)]
        if others:
            said.append(f"This concerns {first_few(others)} too.")
        return " ".join(said)


def by_topic(cautions: Sequence[Note], about_the_verdict: bool = False) -> list[Topic]:
    """The cautions about the advice, or those about the registered verdict, in their order."""
    misled = {cell for note in cautions if note.code not in _HEADINGS for cell in note.cells}
    topics: dict[str, list[Note]] = {}
    for note in cautions:
        heading = _HEADINGS.get(note.code, _ABOUT_THE_REWARD)
        # Where successes are rare, that is why the reward's differences come from something else.
        if note.code == "no-success" and misled.issuperset(note.cells):
            heading = _ABOUT_THE_REWARD
        if (note.code in _ABOUT_THE_VERDICT) == about_the_verdict:
            topics.setdefault(heading, []).append(note)
    return [Topic(heading, notes) for heading, notes in topics.items()]


templates(
    {
        "few-draws": "In {cells}, groups have {draws} draws. The thresholds assume {assumed}, and "
        "smaller groups show less spread.",
        "no-anchor": "In {cells}, the cost of sampling is unknown: it needs an anchor at two "
        "seeds or more.",
    }
)


@words("failures")
def _failures(
    cells: list[str],
    broken: int,
    undecoded: int,
    spread_with: float | None,
    spread_without: float | None,
    unit: str,
) -> str:
    with_them = "unknown with them, as they have no reward,"
    if spread_with is not None:
        with_them = f"{amount(spread_with, unit)} with them"
        with_them += " (scored where they broke)" if broken else ""
    without = "unknown" if spread_without is None else amount(spread_without, unit)
    return (
        f"In {first_few(cells)}, {broken} episodes broke, and {undecoded} held token sequences "
        f"that did not decode. The spread is {with_them} and {without} without."
    )


@words("duplicate-starts")
def _duplicate_starts(cells: list[str], seeds: list[list[object]]) -> str:
    alike = first_few((f"({first_few(map(shorten, each))})" for each in seeds), most=3)
    return f"In {first_few(cells)}, some seeds gave one start, and count as one group: {alike}."


@words(DECLARED_BY_ENV)
def _declared(
    cells: list[str], declared: str, share: float, event: str = "", count: int = 0
) -> str:
    what = "of the positive advantage goes to unearned reward"
    if event:
        episodes = f"{count} {event.replace('_', '-')}"
        what = f"of the variance within groups goes when the {episodes} are left out"
    return f"In {first_few(cells)}, {percent(share)} {what}. {declared}"


@words("ending-early-pays")
def _ending_early(
    cells: list[str], early: float, others: float, unit: str, has_success: bool
) -> str:
    text = (
        f"In {first_few(cells)}, episodes that the env ends early, without success, earn "
        f"{amount(early, unit)} against {amount(others, unit)}, so training will seek that end."
    )
    return text if has_success else f"{text} If that end is the task, say so with --success."


@words("no-success")
def _no_success(cells: list[str], rate: float, mixed_fraction: float, is_shaped: bool) -> str:
    meaning = "any spread is in the shaping" if is_shaped else "there is little to learn from"
    return (
        f"In {first_few(cells)}, {percent(rate)} of episodes succeed, and "
        f"{percent(mixed_fraction)} of groups are mixed, so {meaning}."
    )


@words("at-ceiling")
def _at_ceiling(cells: list[str], rate: float) -> str:
    return (
        f"In {first_few(cells)}, {percent(rate)} of episodes succeed, so there is little success "
        "to gain."
    )


@words("anchor-at-ceiling")
def _anchor_at_ceiling(cells: list[str], anchor: str, rate: float) -> str:
    return (
        f"The anchor {anchor} succeeds in {percent(rate)} of its episodes, so training can add "
        "little to the evaluation's success."
    )


@words("fragile")
def _fragile(cells: list[str], share: float) -> str:
    return (
        f"Only {int(100 * share)}% of seed resamples give the same decision and first cell. More "
        "seeds may settle it, unless it is a tie."
    )


@words("wide-cost")
def _wide_cost(cells: list[str], cost_high: float, unit: str) -> str:
    return (
        f"The registered rule finds {first_few(cells)} too costly by a percentile bootstrap, which "
        f"is too narrow on few seeds. The 95% interval reaches {amount(cost_high, unit)}, and "
        "would change the verdict; add seeds."
    )
