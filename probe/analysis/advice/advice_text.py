"""The advice's reasons in words. No other code words them, and none reads these sentences."""

from collections.abc import Sequence
from typing import assert_never

from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.advice.clue_text import clue_in_words
from grpo_probe.probe.analysis.advice.evidence import Evidence, Outcome
from grpo_probe.probe.analysis.advice.next_step import ACTION_NOISE
from grpo_probe.probe.analysis.advice.standing import FEWEST_STARTS
from grpo_probe.probe.analysis.advice.tasks import FEWEST_GROUPS, JudgedTasks
from grpo_probe.probe.analysis.registered import HARNESS_AT_FAULT, why_flat
from grpo_probe.probe.analysis.results import TASK_DECISIONS, Cause, Choice, Reason
from grpo_probe.probe.methods import ACTIONS, METHODS
from grpo_probe.probe.plan.collection import FULL_LOOK_SEEDS
from grpo_probe.text import counted, shorten

_BY_ACTIONS = "a method that learns from its actions, such as advantage-weighted regression"
_SPREAD_IS_WEAK = (
    "Spread shows that draws differ, but not that the difference can be learned, and luck gives "
    "spread too."
)
_OR_WITHOUT = "If the head cannot be differentiated, --learnability actions does without."


def in_words(reason: Reason, evidence: Evidence, outcome: Outcome, tasks: JudgedTasks) -> str:
    cell, cells = next(iter(reason.cells), ""), first_few(reason.cells, most=12)
    reads, method = evidence.learnability.get(cell, {}), reason.method or ""
    trainer = evidence.trainer.title if evidence.trainer else ""
    match reason.code:
        case (
            "table-premise"
            | "some-solved-at-reset"
            | "extreme-rewards"
            | "check-failed"
            | "as-the-verdict"
        ):
            return str(reason.detail)
        case (
            "same-weights"
            | "actions-at-limits"
            | "goal-lost"
            | "only-sampler-succeeds"
            | "another-measure"
        ):
            assert reason.clue is not None
            return clue_in_words(reason.code, reason.cells, reason.clue, evidence)
        case "harness-at-fault":
            return HARNESS_AT_FAULT
        case "all-solved-at-reset":
            return why_flat(evidence.cells)
        case "park":
            return "This budget would not pay."
        case "draws-alike":
            which = f"{cells}: " * (len(reason.cells) < len(evidence.cells))
            return which + why_flat({name: evidence.cells[name] for name in reason.cells})
        case "no-room":
            is_bounded = all(each.has_ceiling for each in evidence.forecasts[cell].values())
            top = "its ceiling" if is_bounded else "that of the best episodes"
            return f"In {cells}, the mean reward is already within one effect of {top}."
        case "gain-under-effect":
            return f"In {cells}, the whole interval of the gain lies below the effect."
        case "gain-uncertain":
            return f"{cell} has a signal, but this budget may or may not buy a gain worth having."
        case "pilot-helps":
            where = " in your own trainer" * (not METHODS[str(method)].takes_gradient)
            return (
                f"A pilot training{where} would settle it, in about {reason.episodes:,} episodes."
            )
        case "signal-not-measured":
            return (
                "There may be room to gain, but nothing here shows a signal that could be learned."
            )
        case "probe-helps":
            return (
                "To measure the signal, give the policy itself to grpo-probe run --until-sure, "
                f"which takes at most {FULL_LOOK_SEEDS} groups of each cell and task."
            )
        case "no-effect":
            return "With no --effect, any gain counts as worth having."
        case "train":
            has_method = all(each.code != "no-gradient-read" for each in outcome.reasons)
            return _order(outcome.order, has_method)
        case "signal":
            return (
                f"In {cell}, the better attempts have something in common from one start to the "
                f"next, which showed in {reads[method].episodes:,} episodes."
            )
        case "method-leans":
            return f"Another read showed that, and the {method} read leans the same way."
        case "method-not-detected":
            return f"The {method} read detected no signal in {reads[method].episodes:,} episodes."
        case "no-gradient-read":
            return (
                f"No gradient of {cells} was read, so this does not say what GRPO or FPO could "
                "learn. That takes a head with trainable torch parameters, and --learnability auto."
            )
        case "needs-a-gaussian-head":
            return "To train it by GRPO, make it a Gaussian head whose mean is its action."
        case "order-may-change":
            return f"The evidence on {cells} is not yet whole, so this may change."
        case "no-signal-yet":
            return (
                "No learnable signal has shown yet, but too little was looked at to rule one out."
            )
        case "strongest-read":
            return f"The strongest hint of one is in {cell}, by {method}."
        case "more-seeds-help":
            return (
                "--until-sure adds the seeds that could settle it, in at most "
                f"{reason.episodes:,} more episodes."
            )
        case "too-few-starts":
            return "More seeds will not help, since the env has too few different starts."
        case "no-signal":
            of_cells = evidence.learnability.values()
            episodes = sum(max(read.episodes for read in each.values()) for each in of_cells)
            return (
                f"No learnable signal was detected in {episodes:,} episodes, but the budget could "
                "still pay."
            )
        case "draws-disagree":
            return (
                "Draws differ, but the better ones do not clearly point the same way from one "
                "start to the next. That may be luck, or a weak signal that a training would find."
            )
        case "few-groups-vary":
            read = max(reads.values(), key=lambda each: each.varied_groups)
            return (
                f"Only {read.varied_groups} of {read.groups} groups had rewards that differ, so "
                "there was little to read, and training would begin slowly. A "
                "denser reward or a noisier sampler may help."
            )
        case "actions-hint":
            return (
                f"The better draws of {cells} do act alike, so {_BY_ACTIONS}, might gain. With "
                "--learnability all, that read counts too."
            )
        case "read-on-a-sample":
            return (
                f"The gradients of {cells} were read on a sample of the calls, to save time. With "
                "--learnability all, the same episodes can show a weaker signal."
            )
        case "evidence-missing":
            return "Part of the evidence is missing, so nothing is decided."
        case "signal-so-far":
            return f"What could be read shows a signal in {cells}."
        case "notes-lost":
            return "The run's learnability.json is missing or damaged; a resume writes it again."
        case "not-run":
            return f"Not every episode of {cells} has run."
        case "read-set-aside":
            return (
                f"The gradient of {cells} could not be read, and its actions alone show no signal. "
                "Mend the gradient, and resume with --learnability auto."
            )
        case "not-read":
            return f"Learnability has not been read for {cells}."
        case (
            "read-failed"
            | "read-empty"
            | "vectors-missing"
            | "vectors-damaged"
            | "vectors-mixed"
            | "outdated-vectors"
            | "acting-unknown"
        ):
            cause = reads[method].cause
            assert cause is not None
            return f"{cell}: {cause_in_words(cause, method)}"
        case "another-reward":
            return (
                f"This is advice for the reward {evidence.table.reward}, which is not the plan's."
            )
        case "needs-action-noise":
            said = f"The draws of {cells} took identical actions;"
            said += f" --action-noise {' '.join(map(str, ACTION_NOISE))} gives them noise."
            if (frozen := evidence.table.frozen) and not frozen.has_finite_actions:
                said += " It is a share of the action range, so give the env finite limits first."
            return said
        case "trainer-cannot-train":
            return f"{trainer} cannot train {cell}: {evidence.refused[cell]}."
        case "trainer-can-train":
            return f"The first advised cell that it can train is {cell}."
        case "trainer-has-another-method":
            theirs = METHODS[str(evidence.trainers_method(cell))].title
            return (
                f"The overrides for {trainer} train by {theirs}, but the evidence for {cell} comes "
                f"from the {method} read, and does not show that {theirs} will gain."
            )
        case "tasks":
            return _tasks(tasks, outcome)
        case "tasks-need-figures":
            needs = f"{FEWEST_GROUPS} starts, and a success signal or --effect"
            return f"To be judged, a task needs {needs}."
        case "tasks-need-evidence":
            return (
                "A task is worth training only on its own evidence, and more --seeds may give that "
                "to those that are not judged."
            )
        case "tasks-opposed":
            pairs = first_few((f"{shorten(a)} and {shorten(b)}" for a, b in tasks.opposed), most=3)
            return (
                f"The tasks {pairs} pull in opposite directions: a step that helps one hurts the "
                "other. Check that the policy can tell them apart."
            )
        case "tasks-cancel":
            names = first_few(map(shorten, reason.tasks))
            return f"Together their updates cancel, so train {names} apart from the others."
        case "too-few-seeds":
            starts = max(each.groups for each in evidence.cells.values())
            return (
                f"There are too few seeds to advise on: {starts} with a group of draws, where the "
                f"spread needs {FEWEST_STARTS} starts or more."
            )
        case "some-groups-spread":
            wide, groups = evidence.cells[cell].wide_groups, evidence.cells[cell].groups
            return (
                f"In {cell}, {wide} of {groups} groups spread widely, though the median group does "
                "not. Training on starts like those may pay."
            )
        case "table-has-no-samples":
            return _on_the_spread("a table holds no samples to read learnability from")
        case "one-start":
            return _on_the_spread("learnability needs groups from two different starts")
        case "no-vectors":
            return _on_the_spread("this run lacks the vectors that learnability is read from")
    assert_never(reason.code)


def cause_in_words(cause: Cause, read: str) -> str:
    """A clause, and what to do about it."""
    lack = f"{counted(cause.episodes, 'episode')} {'has' if cause.episodes == 1 else 'have'} no"
    or_without = f" {_OR_WITHOUT}" * (read != ACTIONS)
    match cause.code:
        case "read-failed":
            again = "A resume tries again." + or_without * (cause.so_far is None)
            return f"{lack} {read} vector ({cause.detail}). {again}"
        case "read-empty":
            why = "no parameter that could be trained reaches the actions that run"
            if read == ACTIONS:
                why = "no two samples gave different actions that decode"
            return f"every {read} vector is zero, so {why}.{or_without}"
        case "vectors-missing":
            return f"{lack} {read} vector in the run's folder. A resume collects what is missing."
        case "vectors-damaged":
            lost = f", and {lack} sound vector" * bool(cause.episodes)
            return f"the file of {read} vectors is damaged{lost}. A resume repairs it."
        case "vectors-mixed":
            return (
                f"these runs made their {read} vectors in different ways, so they cannot be read "
                "together. Resume each with the same --learnability."
            )
        case "outdated-vectors":
            return (
                f"the {read} vectors are in an earlier format. They count padding and ticks that "
                "never ran, may miss the parameters that get a gradient, and have no checksums. A "
                "signal in them holds, but they cannot rule one out; a resume with --learnability "
                "auto collects them anew."
            )
        case "acting-unknown":
            return (
                f"the probe could not find which sampled values act ({cause.detail}), so the "
                f"{read} read counts them all, and cannot rule a signal out. Let to_actions be "
                "called several times on one context, with any sample."
            )


def _order(order: Sequence[Choice], has_method: bool) -> str:
    first, *rest = order
    text = f"Train {first.cell}{' first' * bool(rest)}"
    if first.method and has_method:
        text += f" by {_BY_ACTIONS if first.method == ACTIONS else METHODS[first.method].title}"
    later = [each.cell + (f" ({each.method})" if each.method else "") for each in rest]
    return f"{text}; then {first_few(later)}." if later else f"{text}."


def _tasks(tasks: JudgedTasks, outcome: Outcome) -> str:
    parts = []
    for decision, words in TASK_DECISIONS.items():
        if names := [shorten(n) for n, task in tasks.reads.items() if task.decision == decision]:
            if decision == "train":
                words = "spread enough to try" if outcome.decision == "unsure" else words
                words += f" ({first_few(names, most=min(12, 130 // max(map(len, names))))})"
            parts.append(f"{len(names)} {'is' if len(names) == 1 else 'are'} {words}")
    return f"Of {counted(len(tasks.reads), 'task')}, {', '.join(parts)}."


def _on_the_spread(since: str) -> str:
    return f"This rests on the room and the spread alone, since {since}. {_SPREAD_IS_WEAK}"
