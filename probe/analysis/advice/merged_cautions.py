"""The cautions as a reader gets them: one for each cause, the most serious first."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.results import Caution, MergedCaution

ABOUT_THE_VERDICT = ("fragile", "wide-cost", "no-anchor")  # only it goes by the cost of sampling
_DECLARED_BY_ENV = "*"  # an env's own cautions say that its reward pays for the wrong thing
# Those that may make a figure wrong go first, then those that may make a training useless.
_CAUSES = {
    "Some episodes broke.": ("failures",),
    "There are fewer starts than seeds.": ("duplicate-starts",),
    "The reward may teach something other than the task.": (_DECLARED_BY_ENV,),
    "The policy rarely succeeds.": ("no-success",),
    "The policy already solves the task.": ("at-ceiling", "anchor-at-ceiling"),
    "The groups are small.": ("few-draws",),
    "There is no anchor to compare with.": ("no-anchor",),
    "The registered verdict is not settled.": ("fragile", "wide-cost"),
}
_CAUSE_OF = {code: cause for cause, codes in _CAUSES.items() for code in codes}
_MOST_CELLS_WITH_FIGURES = 2


class Raised(NamedTuple):
    code: str
    cell: str
    sentences: Sequence[str]

    def as_caution(self) -> Caution:
        return Caution(code=self.code, cell=self.cell, text=" ".join(self.sentences))


def merge_cautions(cautions: Sequence[Raised]) -> list[MergedCaution]:
    """`cautions` are in the order in which their cells matter to the reader."""
    of_env = _CAUSE_OF[_DECLARED_BY_ENV]
    # Where successes are rare, that is why the reward's differences come from something else.
    misled = {each.cell for each in cautions if each.code not in _CAUSE_OF}
    by_cause: dict[str, list[Raised]] = {cause: [] for cause in _CAUSES}
    for each in cautions:
        is_symptom = each.code == "no-success" and each.cell in misled
        by_cause[of_env if is_symptom else _CAUSE_OF.get(each.code, of_env)].append(each)
    return [
        MergedCaution(
            cause=cause,
            codes=_distinct(each.code for each in alike),
            cells=_distinct(each.cell for each in alike),
            text=_together(alike),
        )
        for cause, alike in by_cause.items()
        if alike
    ]


def _together(cautions: Sequence[Raised]) -> str:
    """The figures of the first cells, with no sentence said twice."""
    cells = _distinct(each.cell for each in cautions)
    texts = {c: [s for each in cautions if each.cell == c for s in each.sentences] for c in cells}
    if len({tuple(each) for each in texts.values()}) == 1:
        return f"In {first_few(cells)}: {' '.join(texts[cells[0]])}"
    said, parts = set[str](), []
    for cell in cells[:_MOST_CELLS_WITH_FIGURES]:
        new = [each for each in texts[cell] if each not in said]
        parts.append(f"In {cell}: {' '.join(new) or 'The same holds.'}")
        said.update(new)
    if rest := cells[_MOST_CELLS_WITH_FIGURES:]:
        parts.append(f"This concerns {first_few(rest)} too.")
    return " ".join(parts)


def merge_warnings(of_cells: Iterable[tuple[str, str]]) -> list[str]:
    """From pairs of a cell and a text. One that several cells have is given once, with them all."""
    by_text: dict[str, list[str]] = {}
    for cell, text in of_cells:
        by_text.setdefault(text, []).append(cell)
    return [f"{first_few(names, most=12)}: {text}" for text, names in by_text.items()]


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
