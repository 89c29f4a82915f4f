"""One episode as the runner sees it, from its first observation to its row."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from grpo_probe.arrays import Observation
from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.probe.cells import Cell
from grpo_probe.sim.messages import Moment

if TYPE_CHECKING:
    from grpo_probe.policies.sampling import Chunk


TRIES = 3


class Job(NamedTuple):
    """The unit of work."""

    cell: Cell
    seed: int
    draw: int

    @property
    def noise_draw(self) -> int:
        """The draw that keys its noise and its slot."""
        return self.draw if self.cell.repeats_of is None else 1

    def __str__(self) -> str:
        return f"{self.cell.name}, seed {self.seed}, draw {self.draw}"


class Setback(NamedTuple):
    """One try of an episode failed. After the final one, the episode is lost."""

    job: Job
    error: str
    is_final: bool


@dataclass
class Episode:
    """With `keep_trace`, `chunks[i]` was chosen at `moments[i]` and led to `moments[i + 1]`."""

    job: Job
    policy_seed: int
    keep_trace: bool = False
    moments: list[Moment] = field(default_factory=list)
    chunks: list["Chunk"] = field(default_factory=list)
    start: Observation = None
    rlpr: float | None = None
    replans: int = 0
    decode_failures: int = 0
    _log_prob: float = 0.0
    _entropy: float = 0.0
    _tokens: int = 0

    @property
    def now(self) -> Moment:
        return self.moments[-1]

    def key(self, replan: int | None = None) -> NoiseKey:
        """The key of a replan: by default, the next one."""
        index = self.replans if replan is None else replan
        return NoiseKey(self.policy_seed, self.job.seed, index, self.job.noise_draw)

    def see(self, moment: Moment) -> None:
        if not self.moments:
            self.start = moment.observation
        if not self.keep_trace:
            self.moments.clear()
        self.moments.append(moment)

    def act(self, chunk: "Chunk") -> None:
        self.replans += 1
        self.decode_failures += not chunk.decoded
        if chunk.log_prob is not None:
            self._log_prob += float(chunk.log_prob.sum())
        if chunk.entropy is not None and chunk.drawn is not None:
            self._entropy += float(chunk.entropy.sum())
            self._tokens += int(chunk.drawn.sum())
        if self.keep_trace:
            self.chunks.append(chunk)

    def row(self) -> dict[str, Any]:
        """The finished episode's line of rows.jsonl."""
        assert self.now.outcome is not None
        sound = self.job.cell.decoder.has_log_prob and math.isfinite(self._log_prob)
        key = {"cell": self.job.cell.name, "seed": self.job.seed, "draw": self.job.draw}
        policy_side = {
            "replans": self.replans,
            "decode_failures": self.decode_failures,
            "log_prob": self._log_prob if sound else None,
            "token_entropy": self._entropy / self._tokens if sound and self._tokens else None,
            "tokens": self._tokens,
        }
        if self.rlpr is not None:
            policy_side |= {"reward": self.rlpr, "rlpr": self.rlpr}
        # The key leads the line, and no measure of the env's can overwrite it.
        return key | self.now.outcome | key | policy_side
