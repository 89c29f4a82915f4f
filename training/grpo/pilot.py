"""A whole pilot in its folder: the training, its control, their gains, and what is kept."""

import math
import shutil
import time
from functools import partial
from pathlib import Path

import polars as pl

from grpo_probe.errors import InputError
from grpo_probe.policies.parameters import is_large, save_weights
from grpo_probe.policies.trained import HEAD_FILE, WEIGHTS_FORMAT
from grpo_probe.probe.analysis.forecast.figures import beyond_the_study
from grpo_probe.probe.checks import Check
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.table import diagnostics_of
from grpo_probe.probe.trainers import PRESETS
from grpo_probe.text import Content, duration, write_together
from grpo_probe.training.grpo import curve, findings
from grpo_probe.training.grpo.evaluation import Evaluator, gains
from grpo_probe.training.grpo.export import export
from grpo_probe.training.grpo.folder import (
    BEST_FILE,
    CONTROL_FOLDER,
    EVALUATIONS_FILE,
    EXPORT_FOLDER,
)
from grpo_probe.training.grpo.harness import Harness
from grpo_probe.training.grpo.learner import LogLine, Notes, Weights
from grpo_probe.training.grpo.outlook import Brief, with_outlook
from grpo_probe.training.grpo.results import (
    RESULT_FILE,
    Best,
    Control,
    FrozenTraining,
    TrainingResult,
    Which,
)
from grpo_probe.training.grpo.rig import Rig
from grpo_probe.training.grpo.settings import TrainSettings
from grpo_probe.training.grpo.starts import check_starts
from grpo_probe.training.grpo.trainer import Trained, Trainer
from grpo_probe.training.grpo.workload import cells_to_evaluate, workload


class Pilot:
    def __init__(self, rig: Rig, frozen: FrozenTraining, folder: Path, progress: Progress) -> None:
        self._rig, self._frozen, self._folder, self._log = rig, frozen, folder, progress.log
        self._settings, self._evaluator = frozen.settings, Evaluator(rig, folder / EVALUATIONS_FILE)
        self._held_out = rig.starts.held_out(self._settings.held_out_seeds)
        self._validation = rig.starts.validation(self._settings.validation_seeds)
        self._steps_timed, self._updating_s = 0, 0.0

    def run(self, brief: Brief, deadline: float) -> TrainingResult:
        """`deadline` is a reading of the monotonic clock, by which all should be done."""
        rig, settings = self._rig, self._settings
        self._check_live_objects()
        at_once = min(rig.plan.batch_width, rig.stack.pool.size.max_envs)
        of_starts = check_starts(rig.stack.pool, rig.starts, settings, at_once)
        for check in (each for each in of_starts if each.status == "failed"):
            self._log(f"Warning: {check.detail}")
        trained, harness = self._train(settings, self._folder, deadline)
        control = None
        if settings.control:
            shuffled = {"shuffle_advantages": True, "steps": len(trained.notes.log)}
            (self._folder / CONTROL_FOLDER).mkdir(exist_ok=True)
            arguments = settings.model_copy(update=shuffled), self._folder / CONTROL_FOLDER
            control, _ = self._train(*arguments, math.inf)
        self._log(f"Evaluating on {len(self._held_out)} held-out seeds.")
        first, *rest = harness.checks()
        checks = [first, of_starts[0], *rest, of_starts[1]]
        result = self._result(trained, control, brief.effect, checks)
        is_big = is_large(rig.parameters) or bool(rig.cell.checkpoint)
        beyond = beyond_the_study(rig.cell.decoder, is_big, bool(rig.plan.suite), settings.method)
        result = with_outlook(result, brief, self._rows(rig.initial), rig.plan.draws, beyond)
        self._write(result, trained)
        return result

    def _check_live_objects(self) -> None:
        """No hash covers all that a Python object depends on, so some episodes are repeated."""
        rig = self._rig
        if not rig.plan.live_settings or not rig.stack.frozen.can_recompute(rig.cell.name):
            return
        if not self._evaluator.repeats_itself(self._validation):
            raise InputError(
                f"out: the untrained policy no longer gives its rows in {self._folder}, so the "
                "policy, env or reward has changed, or is not deterministic; choose another folder."
            )

    def _train(
        self, settings: TrainSettings, folder: Path, deadline: float
    ) -> tuple[Trained, Harness]:
        is_control = folder != self._folder

        def goes_on(line: LogLine, updating_s: float) -> bool:
            self._steps_timed += 1
            self._updating_s += updating_s
            done = int(line["step"] or 0)
            left_s = self._seconds_left(done, settings.steps, is_control)
            self._log(
                f"{'control, ' * is_control}step {done}/{settings.steps}: reward "
                f"{line['critic/score/mean']:.3g}, spread {line['spread']:.3g}, KL "
                f"{line['step_kl'] or 0:.2g}; about {duration(left_s)} left"
            )
            return time.monotonic() + self._seconds_left(done, done + 1, is_control) <= deadline

        trainer = Trainer(self._rig, settings, self._frozen.is_of_format_1)
        return trainer.train(folder, self._evaluator, self._log, goes_on), trainer.harness

    def _seconds_left(self, done: int, steps: int, is_control: bool) -> float:
        is_control_due = self._settings.control and not is_control
        arms = [range(done, steps), *[range(steps)] * is_control_due]
        left, step_s = workload(self._rig, self._settings, arms), self._updating_s
        return left.episodes * self._rig.episode_s + left.steps * step_s / self._steps_timed

    def _result(
        self, trained: Trained, control: Trained | None, effect: float | None, checks: list[Check]
    ) -> TrainingResult:
        rig, settings, notes = self._rig, self._settings, trained.notes
        frozen, steps = rig.stack.frozen, len(notes.log)
        held_out = {}
        for cell in cells_to_evaluate(rig, settings):
            before = self._evaluator.rows(rig.initial, cell, self._held_out)
            after = self._evaluator.rows(trained.last, cell, self._held_out)
            held_out[cell.name] = gains(before, after, frozen)
        compared = None
        if control is not None:
            compared = Control(
                held_out=gains(self._rows(rig.initial), self._rows(control.last), frozen),
                gain_over_it=gains(self._rows(control.last), self._rows(trained.last), frozen),
                evaluations=curve.points(control.notes.scores, self._validation),
                curve=control.notes.log,
                alarms=control.notes.alarms,
            )
        best = None
        if settings.eval_every:
            of_best = gains(self._rows(rig.initial), self._rows(trained.best), frozen)
            best = Best(step=notes.best_step, held_out=of_best)
        outcome = findings.outcome_of(held_out[rig.cell.name], notes.alarms, compared, effect)
        trend = curve.trend(notes.scores, _batch_means(notes), effect)
        if trend == "rising" and (notes.is_stopped or not outcome.startswith("gained")):
            trend = "unsure"
        result = TrainingResult(
            cell=rig.cell.name,
            method=settings.method,
            reward=rig.plan.reward,
            is_control=settings.shuffle_advantages,
            episodes=steps * settings.groups * rig.plan.draws,
            held_out=held_out,
            curve=notes.log,
            checks=checks,
            findings=[],
            outcome=outcome,
            trend=trend,
            usual_evaluation=rig.cell.anchor if rig.cell.anchor in held_out else None,
            unit=diagnostics_of(frozen).unit_of(rig.plan.reward),
            effect=effect,
            target_kl=notes.target_kl,
            evaluations=curve.points(notes.scores, self._validation) if best else [],
            best=best,
            control=compared,
            alarms=notes.alarms,
            stopped_by="alarm"
            if notes.is_stopped
            else "budget"
            if steps < settings.steps
            else None,
            folder=self._folder,
        )
        result.findings = findings.findings(result, settings.learning_rate) + self._limits(notes)
        return result

    def _rows(self, weights: Weights) -> pl.DataFrame:
        return self._evaluator.rows(weights, self._rig.cell, self._held_out)

    def _limits(self, notes: Notes) -> list[str]:
        settings, tasks, said = self._settings, len(self._rig.plan.tasks), []
        if len(self._held_out) < settings.held_out_seeds:
            said.append(
                f"The gain rests on {len(self._held_out)} held-out starts: the env stores its "
                "starts, and a fifth of each task's were kept for that."
            )
        if (reached := min(len(notes.log) * settings.groups, settings.held_out_seeds)) < tasks:
            said.append(
                f"Only the first {reached} of the {tasks} tasks were both trained on and "
                "evaluated; raise --steps, --groups or --held-out-seeds."
            )
        if idle := sum(line["actor/pg_loss"] is None for line in notes.log):
            why = " or was filtered out" * (PRESETS[settings.preset].success_band)
            said.append(f"{idle} steps made no update: every group had equal rewards{why}.")
        return said

    def _write(self, result: TrainingResult, trained: Trained) -> None:
        """A finished training's weights and result stay until their successors are all ready."""
        rig, folder, staging = self._rig, self._folder, self._folder / ".export.partial"
        exported: dict[Which, Weights] = {"last": trained.last}
        if result.best and 0 < result.best.step < len(result.curve):
            exported["best"] = trained.best
        shutil.rmtree(staging, ignore_errors=True)
        for which, weights in exported.items():
            with rig.as_of(weights):
                where = f"{EXPORT_FOLDER}/{which}"
                result.exports[which] = export(rig.head.policy, rig.parameters, staging, where)
        result.findings += [each.caveat for each in result.exports["last"] if each.caveat]
        kept = {HEAD_FILE: trained.last} | ({BEST_FILE: trained.best} if result.best else {})
        files: dict[Path, Content] = {
            folder / name: partial(save_weights, weights, {"format": f"{WEIGHTS_FORMAT}"})
            for name, weights in kept.items()
        }
        write_together(files | {folder / RESULT_FILE: result.model_dump_json(indent=2)})
        shutil.rmtree(folder / EXPORT_FOLDER, ignore_errors=True)
        (staging / EXPORT_FOLDER).rename(folder / EXPORT_FOLDER)
        staging.rmdir()
        if not result.best:
            (folder / BEST_FILE).unlink(missing_ok=True)


def _batch_means(notes: Notes) -> dict[int, curve.Change]:
    """A step's batch was sampled before its update."""
    return {
        step: curve.Change(line["critic/score/mean"] or 0, error)
        for step, line in enumerate(notes.log)
        if (error := line.get("score_error")) is not None
    }
