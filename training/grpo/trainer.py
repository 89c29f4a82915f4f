"""The training loop: sample, look for harm, evaluate, update, save."""

import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from grpo_probe.arrays import Digest
from grpo_probe.errors import InputError, ProbeError, describe
from grpo_probe.policies.devices import is_out_of_memory
from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.rollout.engine import Result
from grpo_probe.probe.trainers import PRESETS
from grpo_probe.text import write_atomically
from grpo_probe.training.grpo import alarms, batches, curve, trust_region, update
from grpo_probe.training.grpo.evaluation import Evaluator
from grpo_probe.training.grpo.folder import LOG_FILE, STATE_FILE
from grpo_probe.training.grpo.harness import Harness
from grpo_probe.training.grpo.learner import Learner, LogLine, Notes, Weights
from grpo_probe.training.grpo.results import Alarm
from grpo_probe.training.grpo.rig import Rig
from grpo_probe.training.grpo.settings import TrainSettings

_WORK_PER_SAVE = 10  # so that saving a large head takes at most a tenth of the time
_MOST_STEPS_BACK = 2


class Trained(NamedTuple):
    notes: Notes
    last: Weights
    best: Weights


class Trainer:
    """One training, or its control. `settings` are complete, as `launch` makes them."""

    def __init__(self, rig: Rig, settings: TrainSettings, is_of_format_1: bool = False) -> None:
        self._rig, self._settings, self._is_of_format_1 = rig, settings, is_of_format_1
        self._method = METHODS[settings.method]
        self._score = batches.scorer(rig.head, self._method)
        self._validation = rig.starts.validation(settings.validation_seeds)
        self.harness = Harness(settings)
        self.learner = Learner(rig.parameters, rig.initial, settings.lag)

    def train(
        self,
        folder: Path,
        evaluator: Evaluator,
        log: Callable[[str], None],
        goes_on: Callable[[LogLine, float], bool],
    ) -> Trained:
        """`goes_on` gets each step's line and its update's seconds, and may end the training."""
        learner, settings, save_at, has_time = self.learner, self._settings, 0.0, True
        if (folder / STATE_FILE).exists():
            learner.load(folder / STATE_FILE)
            log(f"Resuming {folder} after step {len(learner.notes.log)}.")
        notes = learner.notes
        if settings.eval_every:
            notes.scores[0] = evaluator.scores(self._rig.initial, self._validation)
        while not notes.is_stopped:
            # After the last step too, since only a batch shows what an update did.
            step, episodes = len(notes.log), self.sample()
            if alarm := self._alarm(episodes):
                notes.alarms.append(alarm)
                log(f"Warning: {alarm}")
                if alarm.response == "stepped-back":
                    learner.step_back()
                continue
            if settings.eval_every and step % settings.eval_every == 0:
                learner.best = self._evaluated(notes, evaluator)
            if step >= settings.steps or not has_time:
                break
            started = time.monotonic()
            notes.log.append(line := self._learn(episodes))
            updating_s = time.monotonic() - started
            if time.monotonic() > save_at:
                started = time.monotonic()
                self._save(folder)
                save_at = time.monotonic() + _WORK_PER_SAVE * (time.monotonic() - started)
            has_time = goes_on(line, updating_s)
        self._save(folder)
        # The last point stays out of the state, so that a longer training has an unbroken one's.
        ending = notes.model_copy(deep=True)
        best = self._evaluated(ending, evaluator) if settings.eval_every else learner.best
        return Trained(ending, learner.weights(), best)

    def sample(self) -> list[Result]:
        settings, step = self._settings, len(self.learner.notes.log)
        starts = self._rig.starts.of_step(settings.data_seed, step, settings.groups)
        jobs = self._rig.groups_at(starts)
        return self._rig.episodes(self.learner.sampler_weights(), jobs, calls=True)

    def _alarm(self, episodes: list[Result]) -> Alarm | None:
        notes = self.learner.notes
        if notes.alarms and self._is_of_format_1:
            return None
        symptom = alarms.symptom_in(episodes, self.learner.sampler_weights(), notes.log, self._rig)
        if symptom is None:
            return None
        code, before, after = symptom
        alarm = Alarm(
            code=code, before=before, after=after, step=len(notes.log), response="stopped"
        )
        if self._is_of_format_1:
            return alarm.model_copy(update={"response": "went-on"})
        if self._settings.learning_rate is not None or notes.steps_back == _MOST_STEPS_BACK:
            return alarm
        return alarm.model_copy(update={"response": "stepped-back", "back_to": notes.best_step})

    def _evaluated(self, notes: Notes, evaluator: Evaluator) -> Weights:
        """Add the present weights to the curve, and return the best so far."""
        if (step := len(notes.log)) in notes.scores:
            return self.learner.best
        weights = self.learner.weights()
        notes.scores[step] = evaluator.scores(weights, self._validation)
        if notes.is_stopped or not curve.is_better(
            notes.scores[step], notes.scores[notes.best_step]
        ):
            return self.learner.best
        notes.best_step = step
        return weights

    def rehearse(self, episodes: list[Result]) -> None:
        """Do all the work of an update, even if every group is flat, and then undo it."""
        batch = [(each, (-1.0) ** each.draw) for g in self._scored_groups(episodes) for each in g]
        self._update(batch, np.random.default_rng(0))
        self.learner.set_weights(self._rig.initial)

    def _learn(self, episodes: list[Result]) -> LogLine:
        """One step. Its line of the log has verl's names for the metrics that verl has."""
        settings, notes = self._settings, self.learner.notes
        step, groups = len(notes.log), self._scored_groups(episodes)
        rng = np.random.default_rng([settings.data_seed, step, 1])
        batch, notes.mean_std = update.credit(groups, settings, notes.mean_std, rng)
        tally, taken = self._update(batch, rng)
        self.harness.saw_use(step, tally.used)
        attempts, summary = [each for group in groups for each in group], batches.summary(episodes)
        starts = Digest().add(np.array(sorted(each.row["start_digest"] for each in episodes)))
        advantages, terms = [each for _, each in batch], [attempt.terms for attempt, _ in batch]
        return {
            "step": step + 1,
            "critic/score/mean": float(np.mean([attempt.reward for attempt in attempts])),
            "score_error": summary.error_of_the_mean,
            "success": summary.success,
            "spread": float(np.median(summary.stds)),
            "flat_groups": float(np.mean(summary.stds == 0)),
            "broken": sum(each.row["reward"] is None for each in episodes) / len(episodes),
            "groups_kept": len({attempt.start for attempt, _ in batch}) / settings.groups,
            "response_length/mean": float(np.mean([attempt.terms for attempt in attempts])),
            "critic/advantages/mean": float(np.average(advantages, weights=terms))
            if batch
            else None,
            "actor/pg_loss": float(np.mean(tally.losses)) if tally.terms else None,
            "actor/pg_clipfrac": tally.clipped / tally.terms if tally.terms else None,
            "actor/lr": taken and taken.learning_rate,
            "step_kl": taken.kl if taken and math.isfinite(taken.kl) else None,
            "rollout_corr/kl": tally.sampler_kl,
            "data/seed": settings.data_seed,
            "data/fingerprint": int(starts.text()[:12], 16),
        }

    def _scored_groups(self, episodes: list[Result]) -> list[list[update.Attempt]]:
        settings, log = self._settings, self.learner.notes.log
        if not (groups := batches.as_groups(episodes)):
            failures = ", ".join(sorted({each.row["failure"] for each in episodes} - {None}))
            raise ProbeError(f"at step {len(log) + 1} every group broke ({failures}).")
        rates = {batches.summary(episodes).success, *(line["success"] for line in log)}
        if PRESETS[settings.preset].success_band and rates == {None}:
            raise InputError(
                f"preset: {settings.preset} keeps groups by their success rate, and no episode "
                "has signalled success or failure; name a signal with --success, or use "
                "--preset verl."
            )
        if self._method.is_log_prob:
            return groups
        with self._rig.as_of(self.learner.sampler_weights()):
            return batches.with_recorded_scores(groups, self._score, settings.micro_batch or 1)

    def _update(
        self, batch: list[tuple[update.Attempt, float]], rng: np.random.Generator
    ) -> tuple[update.Tally, trust_region.Step | None]:
        settings, learner, before = self._settings, self.learner, self.learner.weights()
        notes, head = learner.notes, self._rig.head
        if (rate := settings.learning_rate) is None:
            rate = notes.learning_rate or trust_region.trial_rate(before)
        with _explaining_errors(len(notes.log)), learner.updating(rate):
            if not any(advantage for _, advantage in batch):
                return update.Tally(), None
            calls = [call for attempt, _ in batch for call in attempt.calls]
            at_once, own_rng = settings.micro_batch or 1, rng.spawn(1)[0]
            kl = trust_region.kl_meter(head, self._method, calls, at_once, own_rng)
            values = sum(head.family.acting_count(call.chunk) for call in calls) / len(batch)
            imitation = 0.0 if self._is_of_format_1 else self._method.self_imitation(head, values)
            tally = update.update(batch, self._score, learner.optimiser, settings, rng, imitation)
            if settings.learning_rate is not None:
                return tally, trust_region.Step(rate, kl())
            if notes.target_kl is None:
                notes.target_kl = settings.target_kl or trust_region.default_target_kl(head, calls)
            target_kl = notes.target_kl / 4**notes.steps_back  # half the step, a quarter of the KL
            return tally, trust_region.hold_to_target(learner, before, rate, kl, target_kl)

    def _save(self, folder: Path) -> None:
        self.learner.save(folder / STATE_FILE)
        write_atomically(folder / LOG_FILE, "\n".join(map(json.dumps, self.learner.notes.log)))


@contextmanager
def _explaining_errors(step: int) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError, ValueError) as error:
        fix = "the head must be differentiable torch, and any --learning-rate low enough"
        fix = "lower --micro-batch" if is_out_of_memory(error) else fix
        raise ProbeError(f"step {step + 1} failed ({describe(error)}); {fix}.") from None
