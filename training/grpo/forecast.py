"""The forecast of the whole budget, narrowed by a pilot."""

from collections.abc import Mapping
from math import isclose

from grpo_probe.probe.analysis.forecast.cells import futures_of_a_probe
from grpo_probe.probe.analysis.forecast.figures import Errors, Question, forecast_of
from grpo_probe.probe.analysis.forecast.inputs import summarise
from grpo_probe.probe.analysis.forecast.model import Futures
from grpo_probe.probe.analysis.forecast.narrowing import (
    Measurement,
    keep_what_was_shown,
    narrow,
    rise_of_batches,
)
from grpo_probe.probe.analysis.forecast.results import Forecast
from grpo_probe.probe.analysis.forecast.summary import ProbeSummary
from grpo_probe.probe.analysis.measure.measurements import measure
from grpo_probe.probe.analysis.measure.statistics import NORMAL_975
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.training_budget import USUAL_TRAIN_EPISODES
from grpo_probe.probe.table import CellInfo, Table
from grpo_probe.probe.trainers import TRAINERS, own, schedule_for
from grpo_probe.probe.trainers.pace import Schedule
from grpo_probe.training.grpo.folder import FrozenTraining
from grpo_probe.training.grpo.results import Gain, TrainingResult
from grpo_probe.training.grpo.training_setup import TrainingSetup

# A pilot leaves few of them with any weight.
_FUTURES, _FUTURES_OF_A_SUITE = 20_000, 5_000
_FEWEST_GROUPS, _GROUPS_A_TASK = 16, 2


def groups_to_probe(frozen: FrozenTraining) -> int:
    """A pilot that has no run's evidence takes so many groups of the untrained policy."""
    if frozen.probe is not None or frozen.settings.shuffle_advantages:
        return 0
    return max(_FEWEST_GROUPS, _GROUPS_A_TASK * len(frozen.plan.tasks))


def probe_briefly(setup: TrainingSetup, frozen: FrozenTraining) -> ProbeSummary | None:
    """What a probe would have measured, but for its read. None if every group broke."""
    starts = setup.starts.of_step(frozen.settings.data_seed, 0, groups_to_probe(frozen))
    episodes = setup.episodes(setup.initial, setup.groups_at(starts))
    rows = Table.of([each.row for each in episodes], setup.stack.frozen).rows
    table = Table(
        rows,
        [CellInfo(setup.cell.name)],
        frozen.plan.reward,
        setup.stack.frozen,
        best_reward=frozen.best_reward,
    )
    reward = measure(table, frozen.plan.effect, None).reward
    groups = reward.ordinary_groups(setup.cell.name)
    return summarise(groups, reward.ends, None, groups) if groups else None


def forecast_after(result: TrainingResult, frozen: FrozenTraining, cell: Cell) -> Forecast:
    """The pilot shows the reach. Its speed is the trainer's only if the trainer is our own."""
    assert frozen.probe is not None
    batch = frozen.settings.groups * frozen.plan.draws
    summary = _with_the_pilots_start(frozen.probe, result)
    if _has_passed(frozen.best_reward, result):
        summary = summary.under(None)
    futures = Futures(summary, _FUTURES if len(summary.tasks) == 1 else _FUTURES_OF_A_SUITE)
    pilot = _schedule_of_the_pilot(frozen, cell, batch)
    narrow(futures, pilot, _measurements(result, batch, summary.is_two_valued))
    sampled = _by_task(result, summary, result.cell)
    keep_what_was_shown(futures, pilot, sampled, _by_task(result, summary, result.usual_evaluation))

    trainer = TRAINERS.get(frozen.plan.trainer or "")
    trainers_batch = frozen.train_batch or (None if trainer or cell.is_large else batch)
    schedule = schedule_for(trainer, cell.is_large, cell.family, frozen.plan.draws, trainers_batch)
    budget = max(frozen.train_episodes or USUAL_TRAIN_EPISODES, result.episodes)
    errors = Errors(
        _error_of(result.held_out[result.cell]["reward"]),
        _error_of(result.held_out[result.usual_evaluation or result.cell].get("reward")),
        {name: float(each.error) for name, each in sampled.items()},
        result.episodes,
    )
    question = Question(schedule, budget, result.effect, cell.is_large)
    return forecast_of(futures, question, "pilot", errors)


def forecast_before(result: TrainingResult, frozen: FrozenTraining, cell: Cell) -> Forecast | None:
    """What the run's read gave for this pilot's own episodes, with none of its results."""
    summary = frozen.probe
    if summary is None or result.is_control or not any(t.signal for t in summary.tasks.values()):
        return None
    schedule = _schedule_of_the_pilot(frozen, cell, frozen.settings.groups * frozen.plan.draws)
    question = Question(schedule, result.episodes, result.effect, cell.is_large)
    return forecast_of(futures_of_a_probe(summary), question, "signal")


def _has_passed(best_reward: float | None, result: TrainingResult) -> bool:
    gains = [each["reward"] for each in result.held_out.values() if "reward" in each]
    highest = max(max(gain.before, gain.after) for gain in gains)
    return best_reward is not None and highest > best_reward and not isclose(highest, best_reward)


def rise_in_training(result: TrainingResult, batch: int) -> Measurement | None:
    means = [line["critic/score/mean"] or 0.0 for line in result.curve]
    errors = [line["score_error"] for line in result.curve if line["score_error"] is not None]
    return rise_of_batches(means, errors, batch)


def _schedule_of_the_pilot(frozen: FrozenTraining, cell: Cell, batch: int) -> Schedule:
    settings = frozen.settings
    has_usual_steps = settings.learning_rate is None and settings.target_kl is None
    if has_usual_steps and not cell.is_large:
        return Schedule(own.NAME, own.PACE, batch)
    return Schedule("the pilot", own.UNKNOWN_PACE, batch)


def _measurements(result: TrainingResult, batch: int, is_two_valued: bool) -> list[Measurement]:
    found = [_measurement(result.episodes, result.held_out[result.cell]["reward"])]
    points = [(each.step, each.reward) for each in result.evaluations if each.step and each.reward]
    for step, gain in points:
        # They share their starts and their baseline, so together they count as one.
        error = _error_of(gain) * len(points) ** 0.5
        found.append(Measurement.of_gain(step * batch, gain.gain, error))
    # The batches of any other reward also vary by what each start adds to it, which must not count.
    rise = rise_in_training(result, batch) if is_two_valued else None
    return [*found, rise] if rise else found


def _by_task(
    result: TrainingResult, summary: ProbeSummary, cell: str | None
) -> dict[str, Measurement]:
    gains = {name: _held_out(result, name).get(cell or "", {}) for name in summary.tasks}
    return {
        name: _measurement(result.episodes, each["reward"])
        for name, each in gains.items()
        if "reward" in each
    }


def _held_out(result: TrainingResult, task: str) -> Mapping[str, Mapping[str, Gain]]:
    if not task:
        return result.held_out
    return result.tasks[task].held_out if task in result.tasks else {}


def _with_the_pilots_start(summary: ProbeSummary, result: TrainingResult) -> ProbeSummary:
    """The usual evaluation begins where the pilot found it, so that the end fits what it reached.

    If the probe did not run that evaluation, the pilot also shows how far it leads the sampler.
    """
    tasks = dict(summary.tasks)
    for name, task in summary.tasks.items():
        held_out = _held_out(result, name)
        sampled = held_out.get(result.cell, {}).get("reward")
        usual = held_out.get(result.usual_evaluation or "", {}).get("reward")
        if sampled and usual:
            behind = task.mean if task.has_ceiling else sampled.before
            lead = task.usual_lead or (usual.before - behind, _error_of(sampled))
            tasks[name] = task.model_copy(update={"usual_lead": lead, "usual_start": usual.before})
    return summary.model_copy(update={"tasks": tasks})


def _measurement(episodes: int, gain: Gain) -> Measurement:
    return Measurement.of_gain(episodes, gain.gain, _error_of(gain))


def _error_of(gain: Gain | None) -> float:
    return (gain.ci95[1] - gain.ci95[0]) / 2 / NORMAL_975 if gain else 0.0
