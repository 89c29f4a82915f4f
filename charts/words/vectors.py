"""Why a learnability read cannot be relied on, and what to do about it."""

from grpo_probe.charts.words.wording import templates, words
from grpo_probe.errors import first_few
from grpo_probe.probe.methods import METHODS
from grpo_probe.text import counted

_OR_WITHOUT = " If the head cannot be differentiated, --learnability actions does without."

templates(
    {
        "read-failed-harmlessly": "{cells}: the {method} read failed in an episode that it did "
        "not need ({error}).",
        "vectors-mixed": "{cells}: these runs made their {method} vectors in different ways, so "
        "they cannot be read together. Resume each with the same --learnability.",
        "outdated-vectors": "{cells}: the {method} vectors are in an earlier format. They count "
        "padding and ticks that never ran, may miss the parameters that get a gradient, and have "
        "no checksums. A signal in them holds, but they cannot rule one out; a resume with "
        "--learnability auto collects them anew.",
        "actions-hint": "{cells}: the actions read was taken on few calls, so its signal decides "
        "nothing. With --learnability all, it is taken on every call and counts too.",
        "acting-unknown": "{cells}: the probe could not find which sampled values act ({error}), "
        "so the {method} read counts them all, and cannot rule a signal out. Let to_actions be "
        "called several times on one context, with any sample.",
    }
)


def _lack(episodes: int) -> str:
    return f"{counted(episodes, 'episode')} {'has' if episodes == 1 else 'have'} no"


@words("read-failed")
def _failed(cells: list[str], method: str, episodes: int, error: str | None, are_few: bool) -> str:
    why = error or "the gradient is NaN or infinite"
    text = f"{first_few(cells)}: {_lack(episodes)} {method} vector ({why}). A resume tries again."
    return text + _OR_WITHOUT if METHODS[method].takes_gradient and not are_few else text


@words("read-empty")
def _empty(cells: list[str], method: str) -> str:
    lead = f"{first_few(cells)}: every {method} vector is zero, so no"
    if METHODS[method].takes_gradient:
        return f"{lead} parameter that could be trained reaches the actions that run.{_OR_WITHOUT}"
    return f"{lead} two samples gave different actions that decode."


@words("vectors-missing")
def _missing(cells: list[str], method: str, episodes: int) -> str:
    return (
        f"{first_few(cells)}: {_lack(episodes)} {method} vector in the run's folder. A resume "
        "collects what is missing."
    )


@words("vectors-damaged")
def _damaged(cells: list[str], method: str, episodes: int) -> str:
    lost = f", and {_lack(episodes)} sound vector" if episodes else ""
    return (
        f"{first_few(cells)}: the file of {method} vectors is damaged{lost}. A resume repairs it."
    )
