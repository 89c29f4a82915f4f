"""A probe's answer, in rows."""

from collections.abc import Sequence
from pathlib import Path

from grpo_probe.charts import summary
from grpo_probe.charts.words import forecast as in_words
from grpo_probe.charts.words import headline
from grpo_probe.charts.words.cautions import by_topic
from grpo_probe.charts.words.hand_off import hand_off_in_words
from grpo_probe.charts.words.scale import Scale
from grpo_probe.charts.words.screen import (
    ALWAYS,
    DETAIL,
    URGENT,
    USEFUL,
    Grid,
    Label,
    Line,
    Screen,
    ranked,
)
from grpo_probe.notes import Note
from grpo_probe.probe.analysis.results import Advice, Reads
from grpo_probe.text import counted, shorten

# The rows say these in fewer words. The report has their sentences.
_SAID_BY_THE_ROWS = (
    "train",
    "park",
    "signal",
    "strongest-read",
    "method-leans",
    "method-not-detected",
    "more-seeds-help",
    "pilot-helps",
    "harness-at-fault",
)
# Any other reason goes under Why.
_ROW_OF_A_REASON: dict[str, Label] = {
    "tasks": "Train",
    "tasks-cancel": "Risk",
    "tasks-opposed": "Risk",
    "pulls-with-goal": "Risk",
    "pilot-does-not-fit": "Cost",
    "train-outright": "Cost",
}


def probe_screen(reads: Reads, folders: Sequence[Path]) -> Screen:
    """`folders` are the run folders that were read. The commands name one, if it is alone."""
    advice, folder = reads.advice, folders[0] if len(folders) == 1 else None
    rows: dict[Label, list[Line]] = {
        **_goal_rows(reads),
        "Train": [*_what_to_train(reads), *ranked(_reasons(advice, "Train"), ALWAYS, URGENT)],
        "Why": ranked(_reasons(advice, "Why"), ALWAYS, USEFUL),
        "Seen": [
            Line(sentence, USEFUL if number else URGENT, command)
            for number, (sentence, command) in enumerate(headline.hints(advice, folder))
        ],
        "Risk": _risks(reads),
        "Cost": [*_cost(reads, folders), *ranked(_reasons(advice, "Cost"), ALWAYS, URGENT)],
        "Config": _overrides(reads),
    }
    command = headline.next_command(advice, folder)
    step = Line(command=command) if command else Line(headline.step_without_a_command(advice))
    return Screen(advice.decision, headline.title(advice), rows, step, _grids(reads))


def _reasons(advice: Advice, label: Label) -> list[Note]:
    return [
        note
        for note in headline.reasons(advice)
        if _ROW_OF_A_REASON.get(note.code, "Why") == label and not _is_said_by_the_rows(note)
    ]


def _is_said_by_the_rows(note: Note) -> bool:
    if note.code == "reward-chosen":
        return not note.figures.get("is_effect_unused")
    return note.code in _SAID_BY_THE_ROWS


def _goal_rows(reads: Reads) -> dict[Label, list[Line]]:
    goal, choice = reads.goal, reads.advice.leading
    if goal is None or choice is None or choice.cell not in goal.sampled:
        return {"After": _after_the_budget(reads)}
    scale, is_usual = Scale.of(goal.name, goal.unit), choice.cell in goal.usual
    now = scale.score(goal.usual[choice.cell] if is_usual else goal.sampled[choice.cell])
    sampled, cell = scale.score(goal.sampled[choice.cell]), reads.cells[choice.cell]
    aside = "" if sampled == now else f" ({sampled} when it samples for training)"
    now += f" on {counted(cell.all_groups or cell.groups, 'start')}{aside}"
    return {
        "Goal": [Line(in_words.goal_in_words(goal.name, is_usual))],
        "Now": [Line(now)],
        "After": _after_the_budget(reads),
    }


def _after_the_budget(reads: Reads) -> list[Line]:
    choice, outlook = reads.advice.leading, headline.outlook(reads)
    if choice is None or outlook is None:
        return []
    if headline.pull_on_the_goal(reads) == "against":
        return [Line("No gain is forecast, since this reward works against the goal.")]
    lines = in_words.after_the_budget(outlook)
    if outlook.forecast.basis == "room":
        lines.append(Line("That assumes a usual signal, and none was measured."))
    elif outlook.is_of_the_goal and headline.pull_on_the_goal(reads) == "unclear":
        lines.append(Line("That is if this reward leads to the goal, which has not shown."))
    return lines


def _what_to_train(reads: Reads) -> list[Line]:
    choice, forecast = reads.advice.leading, reads.leading_forecast
    if choice is None or forecast is None:
        return []
    method = None if forecast.basis == "room" else choice.method
    training = in_words.training_in_words(choice.cell, method, shorten(reads.advice.reward))
    if reads.advice.decision == "train":
        return [Line(training)]
    lead = "Nothing" if reads.advice.decision == "park" else "Not yet"
    return [Line(f"{lead}. The figures are for {training}.")]


def _risks(reads: Reads) -> list[Line]:
    advice, topics = reads.advice, by_topic(reads.advice.cautions)
    lines = ranked([*advice.notes_at("warning"), *reads.other_warnings], ALWAYS, URGENT)
    for number, topic in enumerate(topics):
        if number:
            lines.append(Line(topic.heading, URGENT))
        else:
            lines.append(Line(topic.in_brief, DETAIL, instead=topic.heading))
    lines += ranked(_reasons(advice, "Risk"), URGENT, URGENT)
    outlook = headline.outlook(reads)
    if outlook and advice.decision == "train":
        lines += in_words.chance_of_too_little(outlook)
    if not lines and advice.decision != "invalid":
        return [Line("No caution was raised.")]
    return lines


def _cost(reads: Reads, folders: Sequence[Path]) -> list[Line]:
    forecast, pace_s = reads.leading_forecast, headline.episode_seconds(folders)
    if forecast is None:
        return []
    lines = [in_words.cost_of_the_budget(forecast, pace_s)]
    if reads.advice.decision == "train":
        lines += in_words.cost_of_enough(forecast, pace_s)
        return lines
    for note in reads.advice.coded_reasons:
        if note.code in ("more-seeds-help", "pilot-helps") and note.figures.get("episodes"):
            episodes = in_words.episodes_in_words(note.figures["episodes"], pace_s)
            how = "A pilot" if note.code == "pilot-helps" else "More seeds"
            lines.append(Line(f"{how} could settle it within {episodes}.", URGENT))
    return lines


def _overrides(reads: Reads) -> list[Line]:
    hand_off = hand_off_in_words(reads)
    if hand_off is None:
        return []
    if hand_off.cell is None:
        return [Line(" ".join(hand_off.sentences), USEFUL, instead=hand_off.sentences[0])]
    if not hand_off.overrides:
        return []
    lead = f"The overrides for {hand_off.trainer}"
    if reads.advice.order[0].cell != hand_off.cell:
        lead += f", to train {hand_off.cell},"
    instead = f"{lead} are in the report, and in --json."
    return [Line(f"{lead} are:", USEFUL, " ".join(hand_off.overrides), instead=instead)]


def _grids(reads: Reads) -> list[Grid]:
    grids = []
    if reads.tasks:
        caption = summary.task_caption(reads, in_detail=False)
        grids.append(Grid(summary.task_table(reads, in_detail=False), caption))
    elif len(reads.cells) > 1:
        grids.append(Grid(*summary.answer_table(reads)))
    return [*grids, Grid(summary.comparison_table(reads), "Which policy is better now.")]
