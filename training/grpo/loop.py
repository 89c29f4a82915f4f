"""The training loop: sample, look for harm, evaluate, update, save."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from grpo_probe.arrays import Digest
from grpo_probe.errors import InputError, ProbeError, describe
from grpo_probe.notes import Note, warning
from grpo_probe.policies.devices import is_out_of_memory
from grpo_probe.policies.memory import BatchSize
from grpo_probe.probe.checks import Check
from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.rollout.engine import Result
from grpo_probe.probe.store.training import STATE_FILE, save_log
from grpo_probe.probe.trainers import PRESETS
from grpo_probe.training.grpo import alarms, batches, curve, trust_region, update
from grpo_probe.training.grpo.evaluation import Evaluator
from grpo_probe.training.grpo.learner import History, Learner, Metrics, Weights
from grpo_probe.training.grpo.settings import TrainSettings
from grpo_probe.training.grpo.training_setup import TrainingSetup
from grpo_probe.training.grpo.update import Batch, Trajectory, UpdateStats
from grpo_probe.training.grpo.update_checks import UpdateChecks

_WORK_PER_SAVE = 10  # so that saving a large head takes at most a tenth of the time
_MOST_STEPS_BACK = 2


class Trained(NamedTuple):
    history: History
    last: Weights
    best: Weights
    checks: list[Check]


class TrainingLoop:
    """One training, or its control. `settings` are complete, as `launch` makes them."""

    def __init__(self, setup: TrainingSetup, settings: TrainSettings) -> None:
        self._setup, self._settings = setup, settings
        self._method = METHODS[settings.method]
        self._score = batches.scorer(setup.head, self._method)
        self._validation = setup.starts.validation(settings.validation_seeds)
        self._checks = UpdateChecks(settings)
        self._learner = Learner(setup.parameters, setup.initial, settings.lag)
        self._micro_batch = BatchSize(setup.micro_batch, "micro-batch", setup.log)

    def train(
        self, folder: Path, evaluator: Evaluator, after_step: Callable[[Metrics, float], bool]
    ) -> Trained:
        """`after_step` gets a step's metrics and its update's seconds, and says if to go on."""
        learner, settings = self._learner, self._settings
        if (folder / STATE_FILE).exists():
            learner.load(folder / STATE_FILE)
            self._setup.log(f"Resuming {folder} after step {learner.history.steps}.")
        history = learner.history
        self._micro_batch.size = history.micro_batch or self._micro_batch.size
        has_curve = settings.eval_every > 0 or bool(history.scores)  # one that was begun stays
        if has_curve:
            history.scores[0] = evaluator.scores(self._setup.initial, self._validation)
            history.scores[history.best_step] = evaluator.scores(learner.best, self._validation)
        next_save, has_time = 0.0, True
        is_the_reward = has_curve and evaluator.is_goal_the_reward(self._validation)
        while not history.is_stopped:
            episodes = self.sample()  # after the last step too: only a batch shows what it did
            symptom = alarms.symptom_in(episodes, learner.sampler_weights(), history, self._setup)
            if symptom is not None:
                self._raise_alarm(symptom)
                continue
            is_due = settings.eval_every and history.steps % settings.eval_every == 0
            if is_due and history.steps not in history.scores:
                learner.best = self._add_to_curve(history, evaluator)
                symptom = alarms.fall_of_the_goal(history, self._validation, is_the_reward)
                if symptom is not None and not settings.shuffle_advantages:
                    self._raise_alarm(symptom)
                    continue
            if history.steps >= settings.steps or not has_time:
                break
            started = time.monotonic()
            history.metrics.append(self._step(episodes))
            updated = time.monotonic()
            if updated > next_save:
                self._save(folder)
                next_save = time.monotonic() + _WORK_PER_SAVE * (time.monotonic() - updated)
            has_time = after_step(history.metrics[-1], updated - started)
        self._save(folder)
        # The last point stays out of the state, so that a longer training has an unbroken one's.
        final = history.model_copy(deep=True)
        best = self._add_to_curve(final, evaluator) if has_curve else learner.best
        return Trained(final, learner.weights(), best, self._checks.passed())

    def sample(self) -> list[Result]:
        """The episodes of the next step."""
        settings, step = self._settings, self._learner.history.steps
        starts = self._setup.starts.of_step(settings.data_seed, step, settings.groups)
        jobs = self._setup.groups_at(starts)
        return self._setup.episodes(self._learner.sampler_weights(), jobs, calls=True)

    def rehearse(self, episodes: list[Result]) -> None:
        """Do all the work of an update, even if every group is flat, and then undo it."""
        groups = self._scored_groups(episodes)
        batch = [(each, (-1.0) ** each.draw) for group in groups for each in group]
        self._update(batch, np.random.default_rng(0))
        self._learner.set_weights(self._setup.initial)

    def _raise_alarm(self, symptom: Note) -> None:
        """Go back to the best weights, or stop if the steps cannot be made smaller."""
        history = self._learner.history
        stops = self._settings.learning_rate is not None or history.steps_back == _MOST_STEPS_BACK
        if symptom.code == alarms.REWARD_TURNED:  # smaller steps would lead the same way
            stops = True
        alarm = warning(
            symptom.code,
            **symptom.figures,
            step=history.steps,
            response="stopped" if stops else "stepped-back",
            back_to=None if stops else history.best_step,
        )
        history.alarms.append(alarm)
        self._setup.log(f"Warning: {alarm.text}")
        if not stops:
            self._learner.step_back()

    def _add_to_curve(self, history: History, evaluator: Evaluator) -> Weights:
        """Evaluate the present weights, and return the best so far."""
        if history.steps in history.scores:
            return self._learner.best
        weights = self._learner.weights()
        scores = history.scores[history.steps] = evaluator.scores(weights, self._validation)
        if history.is_stopped or not curve.is_better(scores, history.scores[history.best_step]):
            return self._learner.best
        history.best_step = history.steps
        return weights

    def _step(self, episodes: list[Result]) -> Metrics:
        """Learn from one batch. The metrics have verl's names where verl has them."""
        settings, history = self._settings, self._learner.history
        groups = self._scored_groups(episodes)
        rng = np.random.default_rng([settings.data_seed, history.steps, 1])
        batch, history.mean_std = update.with_advantages(groups, settings, history.mean_std, rng)
        stats, size = self._update(batch, rng)
        history.micro_batch = self._micro_batch.size
        self._checks.count_uses(history.steps, stats.used)

        trajectories = [each for group in groups for each in group]
        rewards = batches.group_rewards(episodes)
        starts = Digest().add(np.array(sorted(each.row["start_digest"] for each in episodes)))
        mean_advantage = None
        if batch:
            terms = [trajectory.terms for trajectory, _ in batch]
            mean_advantage = float(np.average([each for _, each in batch], weights=terms))
        return {
            "step": history.steps + 1,
            "critic/score/mean": float(np.mean([each.reward for each in trajectories])),
            "score_error": rewards.error_of_the_mean,
            "success": rewards.success,
            "spread": float(np.median(rewards.stds)),
            "flat_groups": float(np.mean(rewards.stds == 0)),
            "broken": sum(each.row["reward"] is None for each in episodes) / len(episodes),
            "groups_kept": len({trajectory.start for trajectory, _ in batch}) / settings.groups,
            "response_length/mean": float(np.mean([each.terms for each in trajectories])),
            "critic/advantages/mean": mean_advantage,
            "actor/pg_loss": float(np.mean(stats.losses)) if stats.terms else None,
            "actor/pg_clipfrac": stats.clipped / stats.terms if stats.terms else None,
            "actor/lr": size.learning_rate if size else None,
            "step_kl": size.kl if size and math.isfinite(size.kl) else None,
            "rollout_corr/kl": stats.sampler_kl,
            "data/seed": settings.data_seed,
            "data/fingerprint": int(starts.text()[:12], 16),
        }

    def _scored_groups(self, episodes: list[Result]) -> list[list[Trajectory]]:
        settings, history = self._settings, self._learner.history
        groups = batches.as_groups(episodes)
        if not groups:
            failures = ", ".join(sorted({each.row["failure"] for each in episodes} - {None}))
            raise ProbeError(f"at step {history.steps + 1} every group broke ({failures}).")
        success_rates = {line["success"] for line in history.metrics}
        success_rates.add(batches.group_rewards(episodes).success)
        if PRESETS[settings.preset].success_band and success_rates == {None}:
            raise InputError(
                f"preset: {settings.preset} keeps groups by their success rate, and no episode "
                "has signalled success or failure; name a signal with --success, or use "
                "--preset verl."
            )
        if self._method.is_log_prob:
            return groups
        with self._setup.with_weights(self._learner.sampler_weights()):
            return self._micro_batch.run(partial(batches.with_recorded_scores, groups, self._score))

    def _update(
        self, batch: Batch, rng: np.random.Generator
    ) -> tuple[UpdateStats, trust_region.StepSize | None]:
        settings, learner, head = self._settings, self._learner, self._setup.head
        history, before = learner.history, learner.weights()
        rate = settings.learning_rate
        if rate is None:
            rate = history.learning_rate or trust_region.trial_rate(before)
        with _explaining_errors(history.steps), learner.updating(rate):
            if not any(advantage for _, advantage in batch):
                return UpdateStats(), None
            calls = [trajectory.calls for trajectory, _ in batch]
            rows = trust_region.rows_to_meter(calls, settings.micro_batch or 1, rng.spawn(1)[0])
            meter = partial(trust_region.kl_meter, head, self._method, calls, rows)
            kl = self._micro_batch.run(meter)
            counts = np.concatenate([head.family.acting_counts(each.chunks) for each in calls])
            imitation = self._method.self_imitation(head, int(counts.sum()) / len(batch))
            stats = update.update(
                batch, self._score, learner.optimiser, settings, rng, imitation, self._micro_batch
            )
            if settings.learning_rate is not None:
                return stats, trust_region.StepSize(rate, kl())
            if history.target_kl is None:
                history.target_kl = settings.target_kl or trust_region.usual_target_kl(counts)
            target_kl = history.target_kl / 4**history.steps_back  # half the step, a quarter the KL
            return stats, trust_region.hold_to_target(learner, before, rate, kl, target_kl)

    def _save(self, folder: Path) -> None:
        self._learner.save(folder / STATE_FILE)
        save_log(folder, self._learner.history.metrics)


@contextmanager
def _explaining_errors(step: int) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError, ValueError) as error:
        fix = "the head must be differentiable torch, and any --learning-rate low enough"
        if is_out_of_memory(error):
            fix = "no smaller micro-batch would fit, so free some memory, or train fewer weights"
        raise ProbeError(f"step {step + 1} failed ({describe(error)}); {fix}.") from None
