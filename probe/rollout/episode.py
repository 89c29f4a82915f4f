"""One episode as the runner sees it, from its first observation to its row."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from grpo_probe.arrays import Array, Observation
from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.policies.chunk import Calls, Chunk
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.remembering import with_memory
from grpo_probe.sim.config import ENDING
from grpo_probe.sim.messages import Crash, TimeStep
from grpo_probe.sim.start import Start

TRIES = 3  # an episode that crashes this often is lost


class Job(NamedTuple):
    """An episode to run: the unit of work."""

    cell: Cell
    start: Start
    draw: int
    place: int | None = None  # in a batch that is always run whole, which then sets its slot

    @property
    def key(self) -> tuple[str, Start, int]:
        return self.cell.name, self.start, self.draw

    @property
    def noise_draw(self) -> int:
        """The draw in its noise key. A cell of repeats uses the same one for all of its draws."""
        return self.draw if self.cell.repeats_of is None else 1

    @property
    def is_in_a_group(self) -> bool:
        is_anchor = self.draw == 0 and self.cell.anchor == self.cell.name
        return self.cell.is_stochastic and not is_anchor

    def slot(self, width: int) -> int:
        """Its row in every policy call. Stored rows depend on this, so it never changes."""
        if self.place is not None:
            return self.place % width
        seed, task_number, cell = self.start.seed, self.start.task_number, self.cell
        if cell.slot_order == "by start":  # a wave holds one draw of each of its starts
            return seed % width
        if cell.slot_order == "packed":
            # The draws lie at 0, 1/2, 1/4, 3/4 ... of the width. So if K is a power of two, the
            # groups of width / K seeds in a row fill it exactly, and a wave needs one call a tick.
            draw = 0 if cell.shares_slot else self.draw
            return (seed + task_number + (int(f"{draw:032b}"[::-1], 2) * width >> 32)) % width
        # A stride near the usual K spreads groups evenly, and one coprime to the width also
        # spreads the anchors, which have only draw 0.
        stride = next(stride for stride in itertools.count(9) if math.gcd(stride, width) == 1)
        return (seed * stride + task_number + (0 if cell.shares_slot else self.noise_draw)) % width

    def __str__(self) -> str:
        return f"{self.cell.name}, {self.start}, draw {self.draw}"


def jobs_of(cells: Iterable[Cell], starts: Sequence[Start]) -> list[Job]:
    """Every draw of these cells from these starts, cell by cell."""
    return [Job(c, start, draw) for c in cells for start in starts for draw in range(c.draws)]


class Totals(NamedTuple):
    """The sums over an episode's policy calls."""

    ticks_sent: int = 0
    decode_failures: int = 0
    log_prob: float = 0.0
    entropy: float = 0.0
    tokens: int = 0


@dataclass
class Episode:
    """A trace has every time step and chunk, and `chunks[i]` follows the i-th time step.

    Without one, `timesteps` has only the last, once the episode has ended.
    """

    job: Job
    policy_seed: int
    timesteps: list[TimeStep] = field(default_factory=list)
    chunks: list[Chunk] = field(default_factory=list)
    replans: int = 0
    totals: Totals = Totals()  # noqa: RUF009
    crash: Crash | None = None
    calls: Calls | None = None  # if they were asked for
    vectors: dict[str, Array | str] = field(default_factory=dict)  # or the error, as text
    first_observation: Observation = None  # for RLPR's reward
    rlpr: float | None = None

    @property
    def outcome(self) -> dict[str, Any] | None:
        """The simulator's part of its row, once it has ended."""
        return self.now.outcome if self.timesteps else None

    @property
    def now(self) -> TimeStep:
        return self.timesteps[-1]

    def key(self, replan: int | None = None) -> NoiseKey:
        """The key of a replan: by default, the next one."""
        index = self.replans if replan is None else replan
        start = self.job.start
        return NoiseKey(self.policy_seed, start.seed, index, self.job.noise_draw, start.task_number)

    def see(self, timestep: TimeStep) -> None:
        """Add a time step to its trace, with the memory of its last chunk."""
        memory = self.chunks[self.replans - 1].memory if self.replans else None
        observation = with_memory(timestep.observation, memory)
        self.timesteps.append(timestep._replace(observation=observation))

    def act(self, chunk: Chunk) -> None:
        """Add a chunk to its trace."""
        self.replans += 1
        self.chunks.append(chunk)

    def row(self) -> dict[str, Any]:
        """The finished episode's line of rows.jsonl."""
        assert self.outcome is not None
        _, decode_failures, log_prob, entropy, tokens = self.totals
        has_log_prob = self.job.cell.decoder.has_log_prob and math.isfinite(log_prob)
        seed, task = self.job.start
        key = {"cell": self.job.cell.name, "task": task, "seed": seed, "draw": self.job.draw}
        if task is None:
            del key["task"]
        policy_side = {
            "replans": self.replans,
            "decode_failures": decode_failures,
            "log_prob": log_prob if has_log_prob else None,
            "token_entropy": entropy / tokens if has_log_prob and tokens else None,
            "tokens": tokens,
        }
        if self.rlpr is not None:
            policy_side |= {"reward": self.rlpr, "rlpr": self.rlpr}
        # The key leads the line, and no measure of the env's can overwrite it.
        row = key | self.outcome | key | policy_side
        del row[ENDING]
        return row

    def ending(self) -> dict[str, Any]:
        """How the finished episode ended, and what range its actions used."""
        assert self.outcome is not None
        return dict(self.outcome[ENDING])
