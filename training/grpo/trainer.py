"""The training loop: collect, update, check, save; then measure the gain."""

import json
import time
from pathlib import Path

import numpy as np
from safetensors.torch import save

from grpo_probe.arrays import Digest
from grpo_probe.errors import InputError, ProbeError, describe
from grpo_probe.policies.devices import is_out_of_memory
from grpo_probe.policies.parameters import snapshot
from grpo_probe.policies.sampling import SampledHead
from grpo_probe.policies.trained import HEAD_FILE, TRAINING_FORMAT
from grpo_probe.probe.checks import Check
from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.engine import Engine, Result, Wanted, finished
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.probe.table import diagnostics_of
from grpo_probe.probe.trainers import PRESETS
from grpo_probe.text import write_atomically, write_together
from grpo_probe.training.grpo import batches, evaluation, update
from grpo_probe.training.grpo.collapse import collapse_warning
from grpo_probe.training.grpo.folder import LOG_FILE, STATE_FILE
from grpo_probe.training.grpo.harness import Harness
from grpo_probe.training.grpo.learner import Learner, parameters_to_train
from grpo_probe.training.grpo.results import RESULT_FILE, TrainingResult
from grpo_probe.training.grpo.settings import TrainSettings
from grpo_probe.training.grpo.starts import TrainingStarts, check_starts

_WORK_PER_SAVE = 10  # so that saving a large head takes at most a tenth of the time


class Trainer:
    """`settings` are complete: they name the cell, the learning rate and the micro-batch."""

    def __init__(
        self,
        stack: Stack,
        engine: Engine,
        settings: TrainSettings,
        starts: TrainingStarts,
        folder: Path,
        progress: Progress,
    ) -> None:
        assert settings.learning_rate is not None
        self._stack, self._engine, self._settings, self._folder = stack, engine, settings, folder
        self._progress, self._cells = progress, {cell.name: cell for cell in stack.frozen.cells}
        self._starts, self._held_out = starts, starts.held_out(settings.held_out_seeds)
        self._cell = self._cells[str(settings.cell)]
        policy = stack.policies[self._cell.policy]
        self._score = batches.scorer(
            SampledHead(policy, self._cell.decoder), METHODS[settings.method]
        )
        self._harness, parameters = (
            Harness(settings),
            parameters_to_train(policy, folder / STATE_FILE),
        )
        self._learner = Learner(parameters, settings.learning_rate, settings.lag)
        if (folder / STATE_FILE).exists():
            self._learner.load(folder / STATE_FILE)
            progress.note(f"Resuming {folder} after step {len(self._learner.log)}.")

    def train(self) -> TrainingResult:
        """A finished training's head and result stay until their successors are both ready."""
        steps, save_at = self._settings.steps, 0.0
        at_once = min(self._stack.frozen.plan.batch_width, self._stack.pool.size.max_envs)
        of_starts = check_starts(self._stack.pool, self._starts, self._settings, at_once)
        for check in (each for each in of_starts if each.status == "failed"):
            self._progress.note(f"Warning: {check.detail}")
        for step in range(len(self._learner.log), steps):
            line = self._step(step)
            self._learner.log.append(line)
            if time.monotonic() > save_at:
                started = time.monotonic()
                self._save()
                save_at = time.monotonic() + _WORK_PER_SAVE * (time.monotonic() - started)
            reward, clipped = line["critic/score/mean"], line["actor/pg_clipfrac"] or 0
            self._progress.note(
                f"step {step + 1}/{steps}: reward {reward:.3g}, spread {line['spread']:.3g}, "
                f"{clipped:.1%} clipped"
            )
        self._save()
        self._progress.note(f"Evaluating on {len(self._held_out)} held-out seeds.")
        result = self._result(of_starts)
        weights = save(snapshot(self._learner.parameters), {"format": f"{TRAINING_FORMAT}"})
        text = result.model_dump_json(indent=2)
        write_together({self._folder / HEAD_FILE: weights, self._folder / RESULT_FILE: text})
        return result

    def _collect(self, step: int) -> list[Result]:
        starts = self._starts.of_step(self._settings.data_seed, step, self._settings.groups)
        draws = range(self._stack.frozen.plan.draws)
        jobs = [Job(self._cell, start, draw) for start in starts for draw in draws]
        return finished(self._engine, jobs, Wanted(calls=True))

    def _as_groups(self, episodes: list[Result]) -> list[list[update.Attempt]]:
        groups = batches.as_groups(episodes)
        if METHODS[self._settings.method].is_log_prob:
            return groups
        return batches.with_recorded_scores(groups, self._score, self._settings.micro_batch or 1)

    def _step(self, step: int) -> dict[str, float | None]:
        """One line of the log, under verl's metric names where it has one."""
        settings, learner = self._settings, self._learner
        rng = np.random.default_rng([settings.data_seed, step, 1])
        with learner.as_of(learner.lagged()):
            episodes = self._collect(step)
            groups = self._as_groups(episodes)
        if not groups:
            failures = {episode.row["failure"] for episode in episodes} - {None}
            raise ProbeError(
                f"at step {step + 1} every group broke ({', '.join(sorted(failures))})."
            )
        self._check_success_is_known(groups)
        batch, learner.mean_std = update.credit(groups, settings, learner.mean_std, rng)
        tally = update.Tally()
        if any(advantage for _, advantage in batch):
            try:
                tally = update.update(batch, self._score, learner.optimiser, settings, rng)
            except (RuntimeError, MemoryError) as error:
                fix = (
                    "lower --micro-batch"
                    if is_out_of_memory(error)
                    else ("the head must be differentiable torch, and the learning rate low enough")
                )
                raise ProbeError(f"step {step + 1} failed ({describe(error)}); {fix}.") from None
        self._harness.saw_use(step, tally.used)
        attempts = [attempt for group in groups for attempt in group]
        starts = Digest().add(np.array(sorted(each.row["start_digest"] for each in episodes)))
        terms = [attempt.terms for attempt, _ in batch]
        return {
            "step": step + 1,
            "critic/score/mean": float(np.mean([attempt.reward for attempt in attempts])),
            "success": _success_rate(attempts),
            "spread": _spread(groups),
            "groups_kept": len({attempt.start for attempt, _ in batch}) / settings.groups,
            "response_length/mean": float(np.mean([attempt.terms for attempt in attempts])),
            "critic/advantages/mean": np.average([a for _, a in batch], weights=terms)
            if batch
            else None,
            "actor/pg_loss": float(np.mean(tally.losses)) if tally.terms else None,
            "actor/pg_clipfrac": tally.clipped / tally.terms if tally.terms else None,
            "rollout_corr/kl": tally.sampler_kl,
            "data/seed": settings.data_seed,
            "data/fingerprint": int(starts.text()[:12], 16),
        }

    def _check_success_is_known(self, groups: list[list[update.Attempt]]) -> None:
        rates = [line["success"] for line in self._learner.log] + list(map(_success_rate, groups))
        if PRESETS[self._settings.preset].success_band and set(rates) == {None}:
            raise InputError(
                f"preset: {self._settings.preset} keeps groups by their success rate, and no "
                "episode has signalled success or failure; name a signal with --success, or use "
                "--preset verl."
            )

    def _save(self) -> None:
        self._learner.save(self._folder / STATE_FILE)
        write_atomically(self._folder / LOG_FILE, "\n".join(map(json.dumps, self._learner.log)))

    def _collapse_warning(self) -> str | None:
        """One more batch shows what the last update did to the spread."""
        groups = batches.as_groups(self._collect(self._settings.steps))
        spreads = [line.get("spread") for line in self._learner.log]
        success = _success_rate([attempt for group in groups for attempt in group])
        last = _spread(groups) if groups else None
        return collapse_warning([*spreads, last], success, self._settings.learning_rate)

    def _result(self, of_starts: list[Check]) -> TrainingResult:
        settings, plan, held_out, findings = self._settings, self._stack.frozen.plan, {}, []
        unit = diagnostics_of(self._stack.frozen).unit_of(plan.reward)
        names = [self._cell.name] + [str(self._cell.anchor)] * (not settings.skip_anchor)
        for cell in map(self._cells.__getitem__, dict.fromkeys(names)):
            after = evaluation.evaluate(self._engine, cell, self._held_out)
            with self._learner.as_of(self._learner.initial):
                before = evaluation.evaluate(self._engine, cell, self._held_out)
            held_out[cell.name] = evaluation.gains(before, after, self._stack.frozen)
            findings += evaluation.findings(cell.name, held_out[cell.name], plan, unit)
        findings += filter(None, [self._collapse_warning()])
        if len(self._held_out) < settings.held_out_seeds:
            findings.append(
                f"The gain rests on {len(self._held_out)} held-out starts: the env stores its "
                "starts, and a fifth of each task's were kept out of the training."
            )
        reached = min(settings.steps * settings.groups, settings.held_out_seeds)
        if reached < len(plan.tasks):
            findings.append(
                f"Only the first {reached} of the {len(plan.tasks)} tasks were both trained on and "
                "evaluated; raise --steps, --groups or --held-out-seeds."
            )
        if idle := sum(line["actor/pg_loss"] is None for line in self._learner.log):
            why = " or was filtered out" * (PRESETS[settings.preset].success_band)
            findings.append(f"{idle} steps made no update: every group had equal rewards{why}.")
        first, *rest = self._harness.checks()
        return TrainingResult(
            cell=self._cell.name,
            method=settings.method,
            reward=plan.reward,
            is_control=settings.shuffle_advantages,
            episodes=settings.steps * settings.groups * plan.draws,
            held_out=held_out,
            curve=self._learner.log,
            checks=[first, of_starts[0], *rest, of_starts[1]],
            findings=findings,
        )


def _success_rate(attempts: list[update.Attempt]) -> float | None:
    outcomes = [attempt.success for attempt in attempts]
    return None if set(outcomes) <= {None} else outcomes.count(True) / len(outcomes)


def _spread(groups: list[list[update.Attempt]]) -> float:
    return float(np.median([np.std([attempt.reward for attempt in group]) for group in groups]))
