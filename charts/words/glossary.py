"""The report's terms. Each is defined in the section where it first appears."""

import re

# The pattern that finds a term, then the term and what it means.
_TERMS = (
    (
        "GRPO|grpo(?![-_])",
        "GRPO",
        "is reinforcement learning that favours the better attempts at each start.",
    ),
    ("FPO|fpo", "FPO", "is a form of GRPO for flow policies, which turn noise into actions."),
    ("starts?|seeds?", "A start", "is one initial state of the task, which a seed chooses."),
    ("draws?|episodes?|rollouts?", "A draw, or episode,", "is one attempt from a start."),
    ("groups?", "A group", "is all the draws from one start."),
    ("cells?", "A cell", "is one policy, or head, with one way of sampling its actions."),
    (
        "anchors?",
        "An anchor",
        "is the same policy as it is usually evaluated, with no added noise.",
    ),
    ("reads?|learnab\\w+", "A learnability read", "tests whether better draws point the same way."),
    ("z", "z", "is how far a read lies above chance, in standard deviations."),
    ("p(?= [=≤])", "p", "is how often chance alone would reach that z."),
    (
        "spread",
        "The spread",
        "is the standard deviation of a group's rewards, in the median group.",
    ),
    ("verdict", "The registered verdict", "is a simpler, fixed rule that goes by the spread."),
    ("effect", "The effect", "is the smallest gain in reward that is worth training for."),
    ("bar|clears", "The bar", "is the spread that the verdict asks for. A cell above it clears."),
    (
        "cost floor",
        "The cost floor",
        "is the most reward that sampling may lose against the anchor.",
    ),
    (
        "SDE|ODE",
        "An SDE sampler",
        "adds noise at a flow's steps, and an ODE only at its beginning.",
    ),
    ("advantages?", "An advantage", "is how far a draw's reward lies above its group's mean."),
    ("mixed", "A mixed group", "holds both a success and a failure."),
    ("live", "A live group", "has rewards that spread by a twentieth of the effect, by default."),
    ("noise floor", "The noise floor", "is the spread that is left with identical policy noise."),
    ("K", "K", "is the number of draws in a group."),
    ("pass@K", "pass@K", "is the share of groups that hold a success."),
    ("entropy", "Entropy", "is how undecided a token head is at each token, in nats."),
    ("success band", "The success band", "keeps groups in which 10% to 90% of the draws succeed."),
    ("RLPR", "The RLPR filter", "drops groups whose rewards spread under half as far as usual."),
    (
        "ticks?|replans?",
        "A tick",
        "is one step of the env, and a replan is one call of the policy.",
    ),
    ("[Gg]uards?", "A guard", "checks the stored episodes for signs of a faulty set-up."),
    ("[Oo]racles?", "An oracle", "reruns episodes to prove that only the policy's noise varies."),
)


class Glossary:
    """It remembers what it has defined, so one serves one page."""

    def __init__(self) -> None:
        self._undefined = list(_TERMS)

    def new_terms(self, html: str) -> list[tuple[str, str]]:
        """The terms that this is the first to use, and any that their definitions use."""
        # Commands and users' names are not prose.
        text = re.sub(r"<(pre|code)>.*?</\1>|<[^>]*>", " ", html, flags=re.DOTALL)
        found: list[tuple[str, str, str]] = []
        while new := [each for each in self._undefined if re.search(rf"\b({each[0]})\b", text)]:
            self._undefined = [each for each in self._undefined if each not in new]
            found, text = found + new, " ".join(meaning for *_, meaning in new)
        return [(term, meaning) for _, term, meaning in sorted(found, key=_TERMS.index)]
