"""What a pilot says of the whole budget: a narrower forecast, and whether to go on."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from grpo_probe.errors import InputError, first_few
from grpo_probe.factories import is_factory
from grpo_probe.live import is_live
from grpo_probe.notes import Note, reason, warning
from grpo_probe.probe.analysis.advice.usual_evaluation import is_solved
from grpo_probe.probe.analysis.analyse import analyse
from grpo_probe.probe.analysis.forecast.results import Forecast, Forecasts
from grpo_probe.probe.analysis.forecast.summary import ProbeSummary
from grpo_probe.probe.analysis.measure.goal import USUAL_EFFECT_OF_A_RATE
from grpo_probe.probe.analysis.results import AdviceDecision, FollowUp
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.plan.settings import NO_PART_OF_A_TRAINING
from grpo_probe.probe.store.files import load_plan
from grpo_probe.probe.store.reading import load_runs
from grpo_probe.probe.trainers import own
from grpo_probe.settings import flag_spelling
from grpo_probe.training.grpo.alarms import REWARD_TURNED
from grpo_probe.training.grpo.folder import FrozenTraining
from grpo_probe.training.grpo.forecast import forecast_after, rise_in_training
from grpo_probe.training.grpo.results import (
    GOAL,
    PilotAdvice,
    TrainingResult,
    holds_most_of_the_gain,
)

GO_ON_FROM, STOP_UNDER = 0.6, 0.4  # the chance of gaining an effect
_RISE_Z = 2.6
_SETTLED_BY_MORE_STEPS = ("pilot-gain-uncertain", "pilot-no-signal", "pilot-goal-unmoved")


def with_evidence_of_run(
    frozen: FrozenTraining, family: str | None, folder: Path, log: Callable[[str], None]
) -> FrozenTraining:
    """The training, with what the run in `folder` measured of its cell, if that still holds."""
    run, reward, effect = load_plan(folder), None, frozen.kept_flags.get("effect")
    if _reward_of(run) != _reward_of(frozen):
        # The run's effect is in the unit of its own reward, and says nothing of another.
        frozen = frozen.model_copy(
            update={"plan": frozen.plan.model_copy(update={"effect": effect})}
        )
        reward = frozen.plan.reward
    may_differ = {"policy", "reward", "goal", "draws", "suite", "trainer", *NO_PART_OF_A_TRAINING}
    if family != "flow":
        may_differ |= {"solver", "flow_steps"}
    theirs, ours = (each.plan.model_dump(exclude=may_differ) for each in (run, frozen))
    differing = [flag_spelling(key) for key in ours if ours[key] != theirs[key]]
    if frozen.provenance["weights"][0] not in run.provenance.get("weights", ()):
        differing.append("weights")
    if differing:
        log(f"The forecast does not rest on the run, which differs in {first_few(differing)}.")
        return frozen
    if reward is not None and is_factory(reward) and reward != run.plan.goal:
        return frozen
    try:
        table = load_runs(folder, reward=reward)
        named = table.named | {"reward"}
        table = replace(table, goal=frozen.plan.goal, named=named, best_reward=frozen.best_reward)
        evidence = analyse(table, effect, in_full=False).evidence
    except InputError as error:
        log(f"Warning: the forecast cannot rest on the run as it is now. {error}")
        return frozen
    cell, method = str(frozen.settings.cell), frozen.settings.method
    read = evidence.learnability.get(cell, {}).get(method)
    taken: dict[str, Any] = {
        "plan": frozen.plan.model_copy(update={"effect": evidence.effect}),
        "goal_effect": evidence.measured.goal.effect,
    }
    summary = evidence.summaries.get(cell, {}).get(method)
    if run.plan.suite == frozen.plan.suite:
        taken["probe"] = summary
        taken["probe_showed_a_signal"] = read is not None and read.finding == "learnable"
    elif summary is not None and run.plan.suite.keys() == frozen.plan.suite.keys():
        taken["probe"] = _of_some_tasks(summary, frozen) or frozen.probe
    return FrozenTraining(**dict(frozen) | taken)


def _of_some_tasks(summary: ProbeSummary, frozen: FrozenTraining) -> ProbeSummary | None:
    """The summary of the tasks that are trained, if all of them were probed."""
    trained = [task or "" for task in frozen.plan.tasks]
    if not summary.tasks.keys() >= set(trained):
        return None
    tasks = {name if len(trained) > 1 else "": summary.tasks[name] for name in trained}
    return summary.model_copy(update={"tasks": tasks})


def _reward_of(frozen: FrozenPlan | FrozenTraining) -> str:
    reward = frozen.plan.reward
    return str(frozen.provenance.get("reward code")) if is_live(reward) else reward


def advise(
    result: TrainingResult, frozen: FrozenTraining, cell: Cell, held_out_starts: int
) -> tuple[PilotAdvice, Forecasts]:
    """The advice, and the forecast behind it."""
    if any(check.status == "failed" for check in result.checks):
        return _advice("invalid", "pilot-check-failed"), {}
    if result.is_control:
        return _advice("unsure", "pilot-only-a-control"), {}
    if result.outcome in ("broke-episodes", "not-measured") or frozen.probe is None:
        return _advice("unsure", "pilot-not-measured"), {}
    harm = _harm_to_the_goal(result)
    if harm:
        return PilotAdvice(decision="park", coded_reasons=[*harm, *_fallen_tasks(result)]), {}
    if result.stopped_by == "alarm":
        return _advice("unsure", "pilot-stopped-by-alarm"), {}

    forecast = forecast_after(result, frozen, cell)
    budget, batch = forecast.episodes, frozen.settings.groups * frozen.plan.draws
    rise = rise_in_training(result, batch)
    batches_rose = rise is not None and rise.value > _RISE_Z * rise.error
    has_a_signal = (
        result.has_gained
        or (batches_rose and result.control is None)
        or frozen.probe_showed_a_signal
    )
    advice = _decide(forecast, result, has_a_signal)
    if _is_solved(result, held_out_starts):
        advice = PilotAdvice(
            decision="park", coded_reasons=[_about_the_goal("pilot-solved", result)]
        )
    elif result.episodes + batch > budget:
        advice = PilotAdvice(
            decision="park", coded_reasons=[reason("pilot-budget-spent", episodes=budget)]
        )
    elif advice.decision == "train":
        doubt = _doubt_about_the_goal(result, frozen, _is_beyond_the_noise(forecast, result))
        if doubt is not None:
            advice = PilotAdvice(decision="unsure", coded_reasons=[doubt])
        elif not result.is_on_the_goal:
            advice.coded_reasons.append(reason("pilot-may-turn", goal=result.goal))
    if result.fallen_tasks:  # what is known to be bad leads, and rules out a plain "go on"
        rest = [] if advice.decision == "train" else advice.coded_reasons
        decision = "unsure" if advice.decision == "train" else advice.decision
        advice = PilotAdvice(decision=decision, coded_reasons=[*_fallen_tasks(result), *rest])
    if frozen.best_reward is not None and not forecast.has_ceiling:
        advice.coded_reasons.append(warning("pilot-passed-best-reward", best=frozen.best_reward))
    advice.next_step = _more_steps(advice, forecast, result, frozen)
    return advice, {result.cell: {result.method: forecast}}


def _more_steps(
    advice: PilotAdvice, forecast: Forecast, result: TrainingResult, frozen: FrozenTraining
) -> FollowUp | None:
    """Twice the steps to settle a doubt, or to go on, those that should buy most of the gain."""
    done, episodes = len(result.curve), 2 * result.episodes
    if advice.decision == "train" and forecast.trainer == own.NAME:
        if holds_most_of_the_gain(result, forecast):
            return None
        episodes = max(episodes, forecast.enough_ci80[1] if forecast.enough_ci80 else 0)
    elif advice.coded_reasons[0].code not in _SETTLED_BY_MORE_STEPS:
        return None
    steps = min(episodes, forecast.episodes) * done // result.episodes
    settings: dict[str, Any] = {"steps": max(steps, frozen.settings.steps)}
    if frozen.plan.trust_remote_code:
        settings["trust_remote_code"] = True
    return FollowUp(verb="train", settings=settings)


def _about_the_goal(code: str, result: TrainingResult) -> Note:
    figures = {"goal": result.goal, "unit": result.goal_unit, "gain": result.goal_gain}
    return reason(code, **figures, is_usual=result.usual_evaluation is not None)


def _harm_to_the_goal(result: TrainingResult) -> list[Note]:
    if result.has_goal_fallen:
        return [_about_the_goal("pilot-goal-fell", result)]
    if any(alarm.code == REWARD_TURNED for alarm in result.alarms):
        return [reason("pilot-reward-turned", goal=result.goal, reward=result.reward)]
    gains, goal = result.held_out[result.usual_evaluation or result.cell], result.goal_gain
    ended = gains["terminated"]
    if "success" in gains and ended.is_clear and ended.gain > 0 and goal and goal.ci95[0] <= 0:
        return [reason("pilot-fails-sooner", terminated=ended)]
    return []


def _fallen_tasks(result: TrainingResult) -> list[Note]:
    cell = result.usual_evaluation or result.cell
    falls = {name: result.tasks[name].held_out[cell][GOAL] for name in result.fallen_tasks}
    if not falls:
        return []
    untrained = [name for name in falls if not result.tasks[name].trained]
    figures = {"goal": result.goal, "unit": result.goal_unit, "untrained": untrained}
    return [reason("pilot-tasks-fell", falls=falls, **figures)]


def _is_solved(result: TrainingResult, starts: int) -> bool:
    """Whether the usual evaluation has little left to gain, in all and in each task."""
    goal, cell = result.goal_gain, result.usual_evaluation or result.cell
    if goal is None or result.goal_effect is None or not goal.is_a_share or result.fallen_tasks:
        return False
    room = min(result.goal_effect, USUAL_EFFECT_OF_A_RATE)
    of_tasks = [task.held_out[cell].get(GOAL) for task in result.tasks.values() if task.trained]
    if any(each is None or 1 - each.after > room for each in of_tasks):
        return False
    return is_solved(np.arange(starts) < round(goal.after * starts), (0, 1), room)


def _is_beyond_the_noise(forecast: Forecast, result: TrainingResult) -> bool:
    """Whether the usual evaluation should gain too. With no ceiling, the pilot must show room."""
    sampled = result.held_out[result.cell]["reward"]
    usual = result.held_out[result.usual_evaluation or result.cell].get("reward", sampled)
    has_room = forecast.has_ceiling or usual.ci95[0] > 0 or sampled.after >= usual.before
    return has_room and (forecast.usual or forecast).is_worth_having(GO_ON_FROM)


def _doubt_about_the_goal(
    result: TrainingResult, frozen: FrozenTraining, is_beyond_the_noise: bool
) -> Note | None:
    """Why a gain in the reward may be none in the goal."""
    goal, gains = result.goal_gain, result.held_out[result.usual_evaluation or result.cell]
    if goal is None:
        return reason("pilot-not-measured")
    ended, length = gains["terminated"], gains.get("ticks")
    if length and "success" not in gains and frozen.plan.goal is None:
        ends_sooner = length.is_clear and length.gain < 0 and ended.after > 0
        if ends_sooner:
            return reason("pilot-ends-sooner", ticks=length, terminated=ended)
    has_risen = goal.ci95[0] > 0
    if not result.is_on_the_goal:
        return None if has_risen else _about_the_goal("pilot-goal-unmoved", result)
    if is_beyond_the_noise or (has_risen and goal.gain >= (result.effect or 0)):
        return None
    return _about_the_goal("pilot-only-noise", result)


def _decide(forecast: Forecast, result: TrainingResult, has_a_signal: bool) -> PilotAdvice:
    if forecast.is_worth_having(GO_ON_FROM):
        if has_a_signal:
            return _advice("train", "pilot-gain-likely")
        return _advice("unsure", "pilot-no-signal")
    is_unlikely = forecast.ci80[1] <= 0 if forecast.p_gain is None else forecast.p_gain < STOP_UNDER
    # A reward that is still rising has shown no limit, so the forecast has only guessed one.
    may_be_rising = result.has_gained and result.trend not in ("levelled", "fallen")
    is_a_guess = may_be_rising and not (
        forecast.is_two_valued or forecast.lies_below(result.effect)
    )
    if is_unlikely and not is_a_guess:
        return _advice("park", "pilot-gain-unlikely")
    return _advice("unsure", "pilot-gain-uncertain")


def _advice(decision: AdviceDecision, code: str) -> PilotAdvice:
    return PilotAdvice(decision=decision, coded_reasons=[reason(code)])
