"""The reasons of the advice."""

from grpo_probe.charts.words.wording import templates, words
from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.results import TaskDecision
from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.plan.collection import FULL_LOOK_SEEDS
from grpo_probe.text import counted, shorten

TASK_DECISIONS: dict[TaskDecision, str] = {
    "train": "worth training",
    "solved": "solved",
    "never-solved": "never solved",
    "park": "not worth training",
    "unsure": "not judged",
}
_ON_THE_SPREAD = (
    "This rests on the room and the spread alone, since {}. Spread shows that draws differ, but "
    "not that the difference can be learned, and luck gives spread too."
)

templates(
    {
        # invalid
        "harness-at-fault": "The harness is at fault, so this run says nothing about the policy.",
        "check-failed": "{detail}",
        # train
        "signal": "In {cells}, the better attempts have something in common from one start to the "
        "next, which showed in {episodes:,} episodes.",
        "method-leans": "Another read showed that, and the {method} read leans the same way.",
        "method-not-detected": "The {method} read detected no signal in {episodes:,} episodes.",
        "no-gradient-read": "No gradient of {cells} was read, so this does not say what GRPO or "
        "FPO could learn. That takes a head with trainable torch parameters, and --learnability "
        "auto.",
        "needs-a-gaussian-head": "To train it by GRPO, make it a Gaussian head whose mean is its "
        "action.",
        "order-may-change": "The evidence on {cells} is not yet whole, so this may change.",
        # park
        "park": "This budget would not pay.",
        "gain-under-effect": "In {cells}, the whole interval of the gain lies below the effect.",
        # unsure
        "gain-uncertain": "{cells} has a signal, but this budget may or may not buy a gain worth "
        "having.",
        "no-signal-yet": "No learnable signal has shown yet, but too little was looked at to rule "
        "one out.",
        "strongest-read": "The strongest hint of one is in {cells}, by {method}.",
        "more-seeds-help": "--until-sure adds the seeds that could settle it, in at most "
        "{episodes:,} more episodes.",
        "too-few-starts": "More seeds will not help, since the env has too few different starts.",
        "no-signal": "No learnable signal was detected in {episodes:,} episodes, but the budget "
        "could still pay.",
        "draws-disagree": "Draws differ, but the better ones do not clearly point the same way "
        "from one start to the next. That may be luck, or a weak signal that a training would "
        "find.",
        "few-groups-vary": "Only {varied} of {groups} groups had rewards that differ, so there was "
        "little to read, and training would begin slowly. A denser reward or a noisier sampler "
        "may help.",
        "read-on-a-sample": "The gradients of {cells} were read on a sample of the calls, which "
        "may hide a weak signal, so the next command reads them all.",
        "all-solved-at-reset": "Every start was solved at reset, so the rows say nothing about "
        "the policy.",
        # missing evidence
        "evidence-missing": "Part of the evidence is missing, so nothing is decided.",
        "signal-so-far": "What could be read shows a signal in {cells}.",
        "notes-lost": "The run's learnability.json is missing or damaged; a resume writes it "
        "again.",
        "not-run": "Not every episode of {cells} has run.",
        "not-read": "Learnability has not been read for {cells}.",
        "read-set-aside": "The gradient of {cells} could not be read, and its actions alone show "
        "no signal. Mend the gradient, and resume with --learnability auto.",
        # on the spread alone
        "signal-not-measured": "There may be room to gain, but nothing here shows a signal that "
        "could be learned.",
        "too-few-seeds": "There are too few seeds to advise on: {starts} with a group of draws, "
        "where the spread needs {needed} starts or more.",
        "some-groups-spread": "In {cells}, {wide} of {groups} groups spread widely, though the "
        "median group does not. Training on starts like those may pay.",
        "table-has-no-samples": _ON_THE_SPREAD.format(
            "a table holds no samples to read learnability from"
        ),
        "one-start": _ON_THE_SPREAD.format("learnability needs groups from two different starts"),
        "no-vectors": _ON_THE_SPREAD.format(
            "this run lacks the vectors that learnability is read from"
        ),
        "probe-helps": "To measure the signal, give the policy itself to grpo-probe run "
        f"--until-sure, which takes at most {FULL_LOOK_SEEDS} groups of each cell and task.",
        # tasks
        "tasks-need-figures": "To be judged, a task needs {starts} starts, and a success signal "
        "or --effect.",
        "tasks-need-evidence": "A task is worth training only on its own evidence, and more "
        "--seeds may give that to those that are not judged.",
        # asides
        "no-effect": "With no --effect, any gain counts as worth having.",
        "another-reward": "This is advice for the reward {reward}, which is not the plan's.",
    }
)


@words("train")
def _train(cells: list[str], methods: list[str]) -> str:
    lead = f"Train {cells[0]} first" if len(cells) > 1 else f"Train {cells[0]}"
    lead += f" by {METHODS[methods[0]].title}"
    later = [f"{cell} ({method})" for cell, method in zip(cells[1:], methods[1:], strict=True)]
    return f"{lead}; then {first_few(later)}." if later else f"{lead}."


@words("no-room")
def _no_room(cells: list[str]) -> str:
    return f"In {first_few(cells, 12)}, the mean reward is within one effect of its ceiling."


@words("pilot-does-not-fit")
def _pilot_does_not_fit(
    cells: list[str],
    needed_gb: float,
    free_gb: float,
    model_settings: dict[str, object],
    batch_width: int | None,
) -> str:
    said = f"As it was probed, a pilot needs {needed_gb:.3g} GB, and {free_gb:.3g} GB was free."
    if batch_width is None:
        return f"{said} It would need a larger device."
    if not model_settings:
        return f"{said} So the next command samples {batch_width} rows at once."
    fewer = "a LoRA adapter" if model_settings.get("is_lora") else "only a part of the weights"
    return f"{said} So the next command trains {fewer}, which may gain less than training them all."


@words("pilot-helps")
def _pilot_helps(cells: list[str], method: str, episodes: int) -> str:
    where = "" if METHODS[method].takes_gradient else " in your own trainer"
    return f"A pilot training{where} would settle it, in about {episodes:,} episodes."


@words("needs-action-noise")
def _needs_action_noise(cells: list[str], levels: list[float], has_limits: bool) -> str:
    text = (
        f"The draws of {first_few(cells, 12)} took identical actions; --action-noise "
        f"{' '.join(map(str, levels))} gives them noise."
    )
    if not has_limits:
        text += " It is a share of the action range, so give the env finite limits first."
    return text


@words("tasks")
def _tasks(
    cells: list[str], counts: dict[str, int], to_train: list[str], is_by_spread: bool
) -> str:
    parts = []
    for decision, meaning in TASK_DECISIONS.items():
        if decision not in counts:
            continue
        if decision == "train":
            names = [shorten(name) for name in to_train]
            meaning = "spread enough to try" if is_by_spread else meaning
            meaning += f" ({first_few(names, most=min(12, 130 // max(map(len, names))))})"
        parts.append(f"{counts[decision]} {'is' if counts[decision] == 1 else 'are'} {meaning}")
    return f"Of {counted(sum(counts.values()), 'task')}, {', '.join(parts)}."


@words("tasks-opposed")
def _tasks_opposed(cells: list[str], pairs: list[list[str]]) -> str:
    named = first_few((f"{shorten(one)} and {shorten(other)}" for one, other in pairs), most=3)
    return (
        f"The tasks {named} pull in opposite directions: a step that helps one hurts the other. "
        "Check that the policy can tell them apart."
    )


@words("tasks-cancel")
def _tasks_cancel(cells: list[str], tasks: list[str]) -> str:
    named = first_few(map(shorten, tasks))
    return f"Together their updates cancel, so train {named} apart from the others."
