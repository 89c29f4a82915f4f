"""A whole pilot in its folder: the training, its control, their gains, and what is kept."""

import math
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import polars as pl

from grpo_probe.errors import InputError
from grpo_probe.notes import Note, warning
from grpo_probe.policies.parameters import save_weights
from grpo_probe.policies.trained import HEAD_FILE, WEIGHTS_FORMAT
from grpo_probe.probe.analysis.measure.goal import RATES, USUAL_EFFECT_OF_A_RATE
from grpo_probe.probe.checks import Check
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.store import training as store
from grpo_probe.probe.table import diagnostics_of
from grpo_probe.sim.start import Start
from grpo_probe.text import Content, duration
from grpo_probe.training.grpo import curve
from grpo_probe.training.grpo.advice import advise
from grpo_probe.training.grpo.changes import HARM_ERROR_RATE, gains, has_fallen, mark_clear_changes
from grpo_probe.training.grpo.evaluation import Evaluator
from grpo_probe.training.grpo.export import export
from grpo_probe.training.grpo.findings import findings, outcome_of
from grpo_probe.training.grpo.folder import FrozenTraining, save_training
from grpo_probe.training.grpo.forecast import forecast_before, groups_to_probe, probe_briefly
from grpo_probe.training.grpo.learner import Metrics, Weights
from grpo_probe.training.grpo.loop import Trained, TrainingLoop
from grpo_probe.training.grpo.results import (
    GOAL,
    Best,
    Control,
    Gain,
    TaskResult,
    TrainingResult,
    Which,
)
from grpo_probe.training.grpo.settings import TrainSettings
from grpo_probe.training.grpo.starts import check_starts, starts_to_watch
from grpo_probe.training.grpo.training_setup import TrainingSetup
from grpo_probe.training.grpo.watched import name_of_the_only_task
from grpo_probe.training.grpo.workload import workload

_FEWEST_WATCHED_STARTS = 20


class Experiment:
    def __init__(self, setup: TrainingSetup, frozen: FrozenTraining, folder: Path) -> None:
        self._setup, self._frozen, self._folder = setup, frozen, folder
        self._settings = frozen.settings
        self._evaluator = Evaluator(setup, folder, self._settings.skip_anchor)
        self._held_out = setup.starts.held_out(self._settings.held_out_seeds)
        self._validation = setup.starts.validation(self._settings.validation_seeds)
        self._update_seconds: list[float] = []

    def run(self, deadline: float) -> TrainingResult:
        """Train, evaluate and save, by a `deadline` on the monotonic clock if that can be done."""
        setup, settings = self._setup, self._settings
        self._check_live_objects()
        at_once = min(setup.plan.batch_width, setup.stack.pool.size.max_envs)
        data_seed, held_out = check_starts(setup.stack.pool, setup.starts, settings, at_once)
        for check in data_seed, held_out:
            if check.status == "failed":
                setup.log(f"Warning: {check.detail}")

        if groups_to_probe(self._frozen):
            probe = probe_briefly(setup, self._frozen)
            self._frozen = self._frozen.model_copy(update={"probe": probe})
            save_training(self._frozen, self._folder, setup.log)
        trained = self._train(settings, self._folder, deadline)
        control = None
        if settings.control:
            shuffled = {"shuffle_advantages": True, "steps": trained.history.steps}
            folder = self._folder / store.CONTROL_FOLDER
            folder.mkdir(exist_ok=True)
            control = self._train(settings.model_copy(update=shuffled), folder, math.inf)

        setup.log(f"Evaluating on {len(self._held_out)} held-out seeds.")
        ratio, reuse, normaliser = trained.checks
        result = self._measure(trained, control, [ratio, data_seed, reuse, normaliser, held_out])
        result.findings = findings(result, settings) + self._limits_of_the_starts(result)
        result.advice, result.forecast = advise(
            result, self._frozen, setup.cell, len(self._held_out)
        )
        result.expected = forecast_before(result, self._frozen, setup.cell)
        self._save(result, trained)
        return result

    def _check_live_objects(self) -> None:
        """No hash covers all that a Python object depends on, so some episodes are repeated."""
        plan = self._setup.plan
        has_noise_floor = self._setup.stack.frozen.has_noise_floor
        if not plan.live_settings or has_noise_floor or self._setup.cell.owns_noise:
            return
        if not self._evaluator.repeats_itself(self._validation):
            raise InputError(
                f"out: the untrained policy no longer gives its rows in {self._folder}, so the "
                "policy, env or reward has changed, or is not deterministic; choose another folder."
            )

    def _train(self, settings: TrainSettings, folder: Path, deadline: float) -> Trained:
        is_control = folder != self._folder
        label = "control, step" if is_control else "step"

        def after_step(metrics: Metrics, update_s: float) -> bool:
            self._update_seconds.append(update_s)
            done = int(metrics["step"] or 0)
            left_s = self._seconds_left(done, settings.steps, is_control)
            self._setup.log(
                f"{label} {done}/{settings.steps}: reward {metrics['critic/score/mean']:.3g}, "
                f"spread {metrics['spread']:.3g}, KL {metrics['step_kl'] or 0:.2g}; about "
                f"{duration(left_s)} left"
            )
            return time.monotonic() + self._seconds_left(done, done + 1, is_control) <= deadline

        return TrainingLoop(self._setup, settings).train(folder, self._evaluator, after_step)

    def _seconds_left(self, done: int, steps: int, is_control: bool) -> float:
        """The time until the result, if the training in hand ends after `steps`."""
        arms = [range(done, steps)]
        if self._settings.control and not is_control:
            arms.append(range(steps))
        left = workload(self._setup, self._settings, arms)
        update_s = sum(self._update_seconds) / len(self._update_seconds)
        return left.episodes * self._setup.episode_s + left.steps * update_s

    def _measure(
        self, trained: Trained, control: Trained | None, checks: list[Check]
    ) -> TrainingResult:
        setup, settings, history = self._setup, self._settings, trained.history
        cell, effect, usual = setup.cell, self._frozen.plan.effect, self._evaluator.usual
        held_out = {
            each.name: self._gains(setup.initial, trained.last, each)
            for each in setup.cells_to_evaluate(settings.skip_anchor)
        }
        mark_clear_changes(held_out.values())
        if effect is None and setup.plan.reward in RATES:
            effect = USUAL_EFFECT_OF_A_RATE
        result = TrainingResult(
            cell=cell.name,
            method=settings.method,
            reward=setup.plan.reward,
            is_control=settings.shuffle_advantages,
            episodes=history.steps * settings.groups * setup.plan.draws,
            held_out=held_out,
            curve=history.metrics,
            checks=checks,
            usual_evaluation=cell.anchor if cell.anchor in held_out else None,
            unit=diagnostics_of(setup.stack.frozen).unit_of(setup.plan.reward),
            effect=effect,
            target_kl=history.target_kl,
            evaluations=curve.points(history.scores, self._validation),
            alarms=history.alarms,
            folder=self._folder,
        )
        self._measure_the_goal(result, trained.last)
        if control is not None:
            result.control = Control(
                held_out=self._gains(setup.initial, control.last, cell),
                gain_over_it=self._gains(control.last, trained.last, cell),
                evaluations=curve.points(control.history.scores, self._validation),
                curve=control.history.metrics,
                alarms=control.history.alarms,
            )
        if history.scores:
            of_best = self._gains(setup.initial, trained.best, cell)
            goal = self._gains(setup.initial, trained.best, usual).get(GOAL)
            result.best = Best(step=history.best_step, held_out=of_best, goal=goal)
        if history.is_stopped:
            result.stopped_by = "alarm"
        elif history.steps < settings.steps:
            result.stopped_by = "budget"
        result.outcome = outcome_of(held_out[cell.name], history.alarms, result.control, effect)
        if result.has_goal_fallen and result.outcome not in ("lost", "broke-episodes"):
            result.outcome = "goal-fell"
        result.trend = curve.trend(history.scores, history.batch_rewards(), effect)
        if result.trend == "rising" and (history.is_stopped or not result.has_gained):
            result.trend = "unsure"
        return result

    def _measure_the_goal(self, result: TrainingResult, weights: Weights) -> None:
        """Name the goal, and say whether it fell, in all and in each task."""
        setup, evaluator = self._setup, self._evaluator
        sides = [self._rows(each, evaluator.usual) for each in (setup.initial, weights)]
        result.goal = evaluator.goal_in(pl.concat(sides, how="diagonal"))
        result.goal_unit = diagnostics_of(setup.stack.frozen).unit_of(result.goal)
        result.goal_effect = self._frozen.goal_effect
        if result.goal == result.reward or evaluator.is_goal_the_reward(self._held_out):
            result.goal_effect = result.effect or result.goal_effect
        if result.goal_effect is None and result.goal in RATES:
            result.goal_effect = USUAL_EFFECT_OF_A_RATE
        result.has_goal_fallen = has_fallen(result.goal_gain, result.goal_effect, HARM_ERROR_RATE)

        cells, by_task = setup.cells_to_evaluate(self._settings.skip_anchor), self._starts_by_task()
        for name, starts in by_task.items():
            held_out = {c.name: self._gains(setup.initial, weights, c, starts) for c in cells}
            goal = held_out[evaluator.usual.name].get(GOAL)
            result.tasks[name] = TaskResult(
                trained=name not in setup.watched,
                held_out=held_out,
                has_fallen=has_fallen(goal, result.goal_effect, HARM_ERROR_RATE / len(by_task)),
            )
        mark_clear_changes(t for task in result.tasks.values() for t in task.held_out.values())

    def _starts_by_task(self) -> dict[str, list[Start]]:
        """Each task's held-out starts, if there are several. A watched task gets as many."""
        setup, by_task = self._setup, dict[str, list[Start]]()
        for start in self._held_out:
            name = start.task or name_of_the_only_task(setup.plan, setup.watched)
            by_task.setdefault(name, []).append(start)
        count = max(_FEWEST_WATCHED_STARTS, *map(len, by_task.values()))
        for task in setup.watched:
            stored = setup.stack.frozen.stored_starts.get(task)
            by_task[task] = starts_to_watch(task, count, stored)
        return by_task if len(by_task) > 1 else {}

    def _rows(self, weights: Weights, cell: Cell, starts: Sequence[Start] = ()) -> pl.DataFrame:
        return self._evaluator.rows(weights, cell, starts or self._held_out)

    def _gains(
        self, before: Weights, after: Weights, cell: Cell, starts: Sequence[Start] = ()
    ) -> dict[str, Gain]:
        diagnostics = diagnostics_of(self._setup.stack.frozen)
        diagnostics = diagnostics.with_knock_away(self._frozen.plan.knock_away)
        sides = self._rows(before, cell, starts), self._rows(after, cell, starts)
        return gains(*sides, self._evaluator, diagnostics)

    def _limits_of_the_starts(self, result: TrainingResult) -> list[Note]:
        settings, tasks = self._settings, len(self._setup.plan.tasks)
        notes = []
        if len(self._held_out) < settings.held_out_seeds:
            notes.append(warning("few-held-out-starts", starts=len(self._held_out)))
        reached = min(len(result.curve) * settings.groups, settings.held_out_seeds)
        if reached < tasks:
            notes.append(warning("tasks-not-reached", reached=reached, tasks=tasks))
        return notes

    def _save(self, result: TrainingResult, trained: Trained) -> None:
        setup = self._setup
        exported: dict[Which, Weights] = {"last": trained.last}
        if result.best and 0 < result.best.step < len(result.curve):
            exported["best"] = trained.best
        with store.staging_folder(self._folder) as staging:
            for which, weights in exported.items():
                with setup.with_weights(weights):
                    name = f"{store.EXPORT_FOLDER}/{which}"
                    result.exports[which] = export(
                        setup.head.policy, setup.parameters, staging, name
                    )
            metadata = {"format": f"{WEIGHTS_FORMAT}"}
            contents: dict[str, Content] = {
                HEAD_FILE: partial(save_weights, trained.last, metadata),
                store.RESULT_FILE: result.model_dump_json(indent=2),
            }
            if result.best:
                contents[store.BEST_FILE] = partial(save_weights, trained.best, metadata)
            store.save_results(self._folder, contents, staging)
