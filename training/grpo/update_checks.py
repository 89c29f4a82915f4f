"""A training checks its update for three of the faults of the study Probe The Harness.

Each check measures what the update does, rather than trusting its settings. The fourth fault,
a data seed that changes nothing, is checked in starts.py.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from grpo_probe.arrays import Array, take
from grpo_probe.decoders.noise import KEY_RECORD
from grpo_probe.errors import ProbeError
from grpo_probe.policies.chunk import Calls, Chunks
from grpo_probe.probe.checks import Check
from grpo_probe.sim.start import Start
from grpo_probe.training.grpo import update
from grpo_probe.training.grpo.settings import TrainSettings
from grpo_probe.training.grpo.update import Trajectory

_RAGGED = ([1], [3, 2], [4, 4, 1])  # the terms in each call of three episodes
_POSITIONS = 4
_ADVANTAGE = 0.01  # so small that the gradient's norm is not clipped


def _failed(check: str, finding: str) -> ProbeError:
    return ProbeError(f"training stopped, as the check {check} failed: {finding}")


class UpdateChecks:
    """It measures the update when it is made, and then watches every step."""

    def __init__(self, settings: TrainSettings) -> None:
        self._settings = settings
        self._uses = Counter[tuple[Start, int]]()
        self._check_denominator()
        self._check_normaliser()

    def _gradients(self, sampler_log_prob: float) -> Array:
        """Run the real update on a ragged batch whose log-probs are themselves the parameters."""
        counts = [count for episode in _RAGGED for count in episode]
        drawn = np.arange(_POSITIONS) < np.array(counts)[:, None]
        log_probs = torch.zeros(drawn.shape, dtype=torch.float64, requires_grad=True)
        recorded = sampler_log_prob * drawn
        if self._settings.ratio_of == "call":
            recorded /= drawn.sum(axis=1, keepdims=True)
        chunks = Chunks.of(np.zeros((len(drawn), 1, 1)), drawn=drawn, log_prob=recorded)
        calls = Calls(np.arange(len(drawn)), np.zeros(len(drawn), KEY_RECORD), chunks)
        owners = np.repeat(np.arange(len(_RAGGED)), list(map(len, _RAGGED)))
        batch = [
            (Trajectory(Start(0), draw, 0.0, None, take(calls, owners == draw)), _ADVANTAGE)
            for draw in range(len(_RAGGED))
        ]
        update.update(
            batch,
            lambda some: log_probs[some.observations],
            torch.optim.SGD([log_probs], lr=1 / _ADVANTAGE),
            self._settings.model_copy(update={"epochs": 1, "minibatches": 1, "micro_batch": 4}),
            np.random.default_rng(0),
        )
        return np.asarray(log_probs.detach().numpy()[drawn])

    def _check_denominator(self) -> None:
        ratio = 1 - self._settings.clip_low / 2  # within the clip range, and under any TIS cap
        measured = self._gradients(-np.log(ratio)) / self._gradients(0.0)
        if not np.allclose(measured, ratio):
            raise _failed(
                "ratio-denominator",
                f"the sampler's recorded log-probs call for a ratio of {ratio:.3g}, and the update "
                f"used {measured[0]:.3g}.",
            )

    def _check_normaliser(self) -> None:
        positions = [sum(episode) for episode in _RAGGED]
        lengths = list(map(len, _RAGGED)) if self._settings.ratio_of == "call" else positions
        divisors = {
            "token-mean": [sum(lengths)] * len(lengths),
            "episode-mean": [len(lengths) * length for length in lengths],
            "episode-sum": [len(lengths)] * len(lengths),
        }[self._settings.normaliser]
        measured = 1 / self._gradients(0.0)
        if not np.allclose(measured, np.repeat(divisors, positions)):
            raise _failed(
                "loss-normaliser",
                f"{self._settings.normaliser} divides episodes of {lengths} terms by {divisors}, "
                f"and the update used {measured[np.cumsum(positions) - 1].round(2).tolist()}.",
            )

    def count_uses(self, step: int, used: Sequence[tuple[Start, int]]) -> None:
        """Stop the training if an episode has been learned from more often than `epochs`."""
        self._uses.update(used)
        for start, draw in used:
            if self._uses[start, draw] > self._settings.epochs:
                raise _failed(
                    "batch-reuse",
                    f"by step {step + 1}, {start}, draw {draw} had been used "
                    f"{self._uses[start, draw]} times, and epochs is {self._settings.epochs}.",
                )

    def passed(self) -> list[Check]:
        """The three checks. One that fails raises, so these have all passed."""
        details = {
            "ratio-denominator": "The gradient follows the sampler's recorded log-probs.",
            "batch-reuse": f"No episode was used in over {self._settings.epochs} updates.",
            "loss-normaliser": f"On a ragged batch it measures as {self._settings.normaliser}.",
        }
        return [Check(name=name, status="passed", detail=text) for name, text in details.items()]
