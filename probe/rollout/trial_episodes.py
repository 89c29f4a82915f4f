"""A few episodes of each policy, apart from the plan's, which show what is typical of it.

They set the scales of the `actions` read, and find the parameters that get a gradient.
"""

import itertools
import math
from dataclasses import replace

import numpy as np
import torch

from grpo_probe import arrays
from grpo_probe.arrays import Observation, copied
from grpo_probe.decoders.noise import NoiseKey, as_keys
from grpo_probe.errors import describe
from grpo_probe.policies.chunk import Calls
from grpo_probe.policies.families import family_of_decoder
from grpo_probe.policies.gradients import Coordinates, choose_coordinates
from grpo_probe.policies.memory import BatchSize
from grpo_probe.policies.parameters import count_of, trainable_parameters
from grpo_probe.policies.sampling import SampledHead, sample_chunks
from grpo_probe.probe.methods import METHODS, with_gradient
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.collection import MOST_COORDINATES, Coverage, VectorRecipe
from grpo_probe.probe.rollout.action_features import ActionFeatures, flat_states
from grpo_probe.probe.rollout.cell_planning import sampler_settings
from grpo_probe.probe.rollout.episode import jobs_of
from grpo_probe.probe.rollout.read_objective import CallBatch, read_objective
from grpo_probe.probe.rollout.recipes import is_costly
from grpo_probe.probe.rollout.runner import RunOptions
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.sim.start import Start
from grpo_probe.text import shorten

_FIRST_SEED, _STARTS, _SAMPLES = 900_000, 4, 32
_COSTLY_SAMPLES = 4
_SHORT_REPLANS = {True: 1, False: 4}  # by whether the policy is costly


class TrialEpisodes:
    """Making one runs episodes, so none may be in flight. It then needs only the policy."""

    def __init__(
        self, stack: Stack, cell: Cell, recipe: VectorRecipe, for_coordinates: bool = False
    ) -> None:
        self._head = SampledHead(stack.policies[cell.policy], cell.decoder)
        self._recipe = recipe
        # Whole episodes are worth their cost only if they set the scales of a read of actions.
        is_short = list(recipe.reads) == with_gradient(recipe.reads)
        self._width, self._samples = stack.frozen.plan.batch_width, _SAMPLES
        if is_short and is_costly(stack, cell):
            self._width, self._samples = min(self._width, _COSTLY_SAMPLES), _COSTLY_SAMPLES
        self._observations: list[Observation] | str = []
        if for_coordinates or not is_short:
            known, key = stack.trial_observations, (cell.policy, is_short)
            if key not in known:
                known[key] = _observations(stack, cell, is_short)
            self._observations = known[key]
        self._features: ActionFeatures | None = None

    def action_features(self) -> ActionFeatures:
        """It raises if the policy does, and then tries again when it is next called."""
        if self._features is None:
            calls = self._calls(twice=True)
            seconds = CallBatch(self._head, calls).second_samples
            states = np.vstack([flat_states(arrays.stack([each])) for each in self._observations])
            self._features = ActionFeatures(states, calls.chunks, seconds, MOST_COORDINATES)
        return self._features

    def coordinates(self) -> Coordinates:
        calls, parameters = self._calls(twice=False), trainable_parameters(self._head.policy)
        method = METHODS[with_gradient(self._recipe.reads)[0]]
        few_steps = Coverage(step_stride=5)

        def chosen(size: int) -> Coordinates:
            parts = CallBatch(self._head, calls).in_parts(size)
            scores = (each for part in parts for each in read_objective(method, few_steps, part))
            return choose_coordinates(parameters, scores, MOST_COORDINATES)

        with torch.enable_grad():
            return BatchSize(self._recipe.gradient_batch).run(chosen)

    def _calls(self, twice: bool) -> Calls:
        if isinstance(self._observations, str):
            raise RuntimeError(f"every trial episode crashed, the last as {self._observations}")
        width, observations, calls = self._width, itertools.cycle(self._observations), []
        policy, decoder = self._head.policy, self._head.decoder
        for number in range(math.ceil(self._samples / width)):
            seen = arrays.stack([next(observations) for _ in range(width)])
            keys = as_keys([NoiseKey(0, _FIRST_SEED, number, slot) for slot in range(width)])
            kept = () if twice else range(width)
            chunks = sample_chunks(policy, decoder, copied(seen), keys, twice, kept)
            calls.append(Calls(seen, keys, chunks))
        return arrays.concatenate(calls)


def trial_coordinates(stack: Stack, cell: Cell, recipe: VectorRecipe) -> Coordinates | str | None:
    """Those to keep of this cell's gradients, None if all fit, or as text the trial's error."""
    if count_of(trainable_parameters(stack.policies[cell.policy]).values()) <= MOST_COORDINATES:
        return None
    trial = TrialEpisodes(stack, cell, recipe, for_coordinates=True)
    try:
        return trial.coordinates()
    except Exception as error:
        return shorten(describe(error), 200)


def _observations(stack: Stack, cell: Cell, is_short: bool) -> list[Observation] | str:
    """Some of what the policy sees in its usual evaluation, in a fixed random order."""
    plan, family = stack.frozen.plan, family_of_decoder(cell.decoder)
    usual = family.evaluation(family.kind_of(stack.policies[cell.policy]), sampler_settings(plan))
    decoder = replace(usual, ticks=cell.decoder.ticks)
    evaluated = replace(cell, decoder=decoder, draws=1, shares_slot=False)
    seen = {}
    error = ""
    # Fixed starts give every plan the same scales. An env that refuses them gets the plan's.
    tasks = plan.tasks
    fixed = [Start(_FIRST_SEED + n, tasks[n * len(tasks) // _STARTS]) for n in range(_STARTS)]
    most_replans = _SHORT_REPLANS[is_costly(stack, cell)] if is_short else math.inf
    options = RunOptions(keeps_traces=True, needs_reward=False, most_replans=most_replans)
    for starts in fixed, plan.starts[:_STARTS]:
        jobs = jobs_of([evaluated], starts)
        for episode in stack.runner.tries(jobs, options):
            if episode.crash is not None:
                error = episode.crash.error.rpartition("\n")[2]
                continue
            stride = math.ceil(episode.replans / _SAMPLES)
            seen[episode.job.start] = [t for t in episode.timesteps if t.outcome is None][::stride]
        if seen:
            break
    observations = [each.observation for start in sorted(seen) for each in seen[start]]
    return [
        observations[n] for n in np.random.default_rng(0).permutation(len(observations))
    ] or error
