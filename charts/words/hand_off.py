"""The hand-off to a trainer in plain sentences, for the terminal and the report."""

import shlex
from typing import NamedTuple

from grpo_probe.charts.words.trainers import differences_in_words
from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.measure.kept_groups import BATCH_GROUPS
from grpo_probe.probe.analysis.registered import RARELY_SUCCEEDS_BELOW
from grpo_probe.probe.analysis.results import HandOff, Reads, TrainerBatch
from grpo_probe.probe.trainers import TRAINERS
from grpo_probe.probe.trainers.trainer import SUCCESS_BAND


class HandOffText(NamedTuple):
    trainer: str  # as its makers spell it
    cell: str | None  # the first advised one that it can train, or else the likeliest
    sentences: list[str]
    overrides: list[str]  # only of an advised cell. Each is quoted, so spaces may join them


def hand_off_in_words(reads: Reads) -> HandOffText | None:
    """None if the reads are for no trainer."""
    hand_off, advice = reads.hand_off, reads.advice
    if hand_off is None:
        return None
    trainer = TRAINERS[hand_off.trainer]
    title = trainer.title
    left_out = [f"{name} is left out: {why}." for name, why in hand_off.left_out.items()]
    if advice.decision == "invalid":
        lead = f"There are no overrides for {title}, since the run is invalid."
        return HandOffText(title, None, [lead, *left_out], [])
    if not hand_off.cells:
        lead = f"No finished cell is one that {title} can train."
        return HandOffText(title, None, [lead, *left_out], [])
    advised = [each.cell for each in advice.order]
    names = [*advised, *([advice.leading.cell] if advice.leading else []), *hand_off.cells]
    cell = next(name for name in names if name in hand_off.cells)
    about_it = [*_batch(hand_off.cells[cell], hand_off), *_conditions(cell, reads, hand_off)]
    if cell not in advised:
        none = (
            "This cell is not advised, so no overrides are shown. Those for a trial are under "
            "trainer_overrides in the JSON."
        )
        return HandOffText(title, cell, [none, *about_it, *left_out], [])
    where = trainer.where_to_paste
    if hand_off.config:
        where += f" They hold only what should change in {hand_off.config}."
    said = [*about_it, *_tasks(reads, hand_off), *left_out, where]
    return HandOffText(title, cell, said, list(map(shlex.quote, reads.trainer_overrides[cell])))


def _tasks(reads: Reads, hand_off: HandOff) -> list[str]:
    trainer = TRAINERS[hand_off.trainer]
    if hand_off.task_ids:
        return [str(trainer.task_filter)]
    if not reads.tasks:
        return []
    lack = f"{trainer.title} has no task filter, so it trains on the whole suite."
    if trainer.task_filter:
        if not reads.tasks_to_train:
            return ["No task was judged worth training, so the overrides have no task filter."]
        lack = (
            f"{trainer.title} filters tasks only by LIBERO's task_id, so the overrides have no "
            "task filter."
        )
    worth = f"The tasks worth training are {first_few(reads.tasks_to_train, 12)}."
    return [lack, worth] if reads.tasks_to_train else [lack]


def _batch(batch: TrainerBatch, hand_off: HandOff) -> list[str]:
    if batch.kept is None:
        return ["Its filter goes by success, which these rows lack, so its cost is not known."]
    trainer = TRAINERS[hand_off.trainer]
    share = f"{100 * batch.kept:.3g}% of the {batch.groups} groups"
    if hand_off.task_ids:
        share += " of the tasks to train"
    full, (low, high) = f"{BATCH_GROUPS} groups of {batch.draws}", SUCCESS_BAND
    if not hand_off.is_filtered and hand_off.reward_is_success:
        return [f"The config has no group filter. {trainer.title}'s usual one would keep {share}."]
    if not hand_off.is_filtered:
        return [
            f"{trainer.title}'s usual filter wants a mean return of {low} to {high}, and would "
            f"keep {share}.",
            "Those bounds are meant for a reward of 0 or 1, so the overrides turn the filter off, "
            f"and a batch of {full} takes {batch.rollouts_per_batch:,} rollouts.",
        ]
    kept = f"The group filter would keep {share}."
    if not trainer.resamples:
        masks = f"{trainer.title} masks the other groups and does not replace them"
        if batch.rollouts_per_batch is None:
            return [kept, f"{masks}, so it would have nothing to learn from."]
        cost = f"about {batch.rollouts_per_batch:,} rollouts"
        return [kept, f"{masks}, so it takes {cost} to learn from {full}."]
    if batch.rollouts_in_rounds is None:
        return [kept, f"{trainer.title} samples until its batch is full, so it would never update."]
    return [
        kept,
        f"A batch of {full} so needs about {batch.rollouts_per_batch:,} rollouts.",
        f"{trainer.title} samples {BATCH_GROUPS} groups at a time and drops the surplus, so it "
        f"would run about {batch.rollouts_in_rounds:,} for each batch.",
    ]


def _conditions(name: str, reads: Reads, hand_off: HandOff) -> list[str]:
    """What must hold in the user's config for the overrides to work."""
    batch, said = hand_off.cells[name], []
    if batch.differences:
        differences = differences_in_words(batch.differences)
        said.append(f"The rows depart from what the trainer would run: {differences}.")
    if hand_off.config and not reads.trainer_overrides[name]:
        said.append("The config needs no change.")
    if batch.ticks_per_replan and reads.cells[name].family == "ar" and not hand_off.config:
        said.append(
            "The trainer runs a token head's whole chunk, so the model's chunk must have "
            f"{batch.ticks_per_replan} ticks; if not, give its length as --ticks-per-replan."
        )
    success, ticks = reads.cells[name].success_rate, batch.ticks_per_replan or 0
    rarely_succeeds = success is not None and success < RARELY_SUCCEEDS_BELOW
    if rarely_succeeds and ticks > 1 and not batch.differences:
        said.append(
            f"It rarely succeeds with a replan every {ticks} ticks. If its chunks are longer, it "
            "may need more of each to run; --ticks-per-replan tries that."
        )
    size_rules = TRAINERS[hand_off.trainer].size_rules
    if size_rules and batch.differences and not hand_off.config:
        said.append(size_rules)
    return said
