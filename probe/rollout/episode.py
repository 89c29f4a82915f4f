"""One episode as the runner sees it, from its first observation to its row."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from grpo_probe.arrays import Array, Observation
from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.policies.chunk import Call, Chunk
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.remembering import with_memory
from grpo_probe.sim.config import ENDING
from grpo_probe.sim.messages import Crash, TimeStep
from grpo_probe.sim.start import Start

if TYPE_CHECKING:
    from grpo_probe.policies.families.family import Family

TRIES = 3  # an episode that crashes this often is lost


class Job(NamedTuple):
    """An episode to run: the unit of work."""

    cell: Cell
    start: Start
    draw: int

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
        """Its row in every policy call. Stored rows depend on this formula, so it never changes."""
        # A stride near the usual K spreads groups evenly, and one coprime to the width also
        # spreads the anchors, which have only draw 0.
        stride = next(stride for stride in itertools.count(9) if math.gcd(stride, width) == 1)
        draw = 0 if self.cell.shares_slot else self.noise_draw
        return (self.start.seed * stride + self.start.task_number + draw) % width

    def __str__(self) -> str:
        return f"{self.cell.name}, {self.start}, draw {self.draw}"


def jobs_of(cells: Iterable[Cell], starts: Sequence[Start]) -> list[Job]:
    """Every draw of these cells from these starts, cell by cell."""
    return [Job(c, start, draw) for c in cells for start in starts for draw in range(c.draws)]


@dataclass
class Episode:
    """With `keep_trace`, it keeps every time step and chunk, and `chunks[i]` follows the i-th."""

    job: Job
    policy_seed: int
    keep_trace: bool = False
    timesteps: list[TimeStep] = field(default_factory=list)
    chunks: list[Chunk] = field(default_factory=list)
    first_observation: Observation = None
    crash: Crash | None = None
    waiting_calls: list[Call] = field(default_factory=list)  # those not yet in its vectors
    vectors: dict[str, Array | str] = field(default_factory=dict)  # or the error, as text
    rlpr: float | None = None
    replans: int = 0
    decode_failures: int = 0
    _ticks_before_last_call: int = 0
    ticks_sent: int = 0
    _memory: Array | None = None
    _log_prob: float = 0.0
    _entropy: float = 0.0
    _tokens: int = 0

    @property
    def now(self) -> TimeStep:
        return self.timesteps[-1]

    def key(self, replan: int | None = None) -> NoiseKey:
        """The key of a replan: by default, the next one."""
        index = self.replans if replan is None else replan
        start = self.job.start
        return NoiseKey(self.policy_seed, start.seed, index, self.job.noise_draw, start.task_number)

    def see(self, timestep: TimeStep) -> None:
        if not self.timesteps:
            self.first_observation = timestep.observation
        elif self._memory is not None:
            timestep = timestep._replace(
                observation=with_memory(timestep.observation, self._memory)
            )
        if not self.keep_trace:
            self.timesteps.clear()
        self.timesteps.append(timestep)

    def act(self, chunk: Chunk) -> None:
        self.replans += 1
        self._memory = chunk.memory
        self._ticks_before_last_call = self.ticks_sent
        self.ticks_sent += len(chunk.actions)
        self.decode_failures += not chunk.decoded
        if chunk.log_prob is not None:
            self._log_prob += float(chunk.log_prob.sum())
        if chunk.entropy is not None and chunk.drawn is not None:
            self._entropy += float(chunk.entropy.sum())
            self._tokens += int(chunk.drawn.sum())
        if self.keep_trace:
            self.chunks.append(chunk)

    def within_its_time(self, call: Call, ticks_before: int) -> Call:
        """A call without the ticks that lie beyond the episode's longest length.

        Where the episode really ends depends on the sample. A cut there would give the call's
        vector a mean other than zero, and luck could then pass for a signal.
        """
        ticks = (self.job.cell.last_tick or 0) - ticks_before
        if not 0 < ticks < len(call.chunk.actions):
            return call
        return call._replace(chunk=self._family.cut(call.chunk, ticks))

    def as_it_ran(self, call: Call) -> Call:
        """A call of the finished episode, without the terms that came after its end."""
        assert self.now.outcome is not None
        ticks = self.now.outcome["ticks"] - self._ticks_before_last_call
        if call.key.replan < self.replans - 1 or not 0 < ticks < len(call.chunk.actions):
            return call
        return call._replace(chunk=self._family.ended(call.chunk, ticks))

    def calls(self) -> list[Call]:
        """All those of a finished episode that kept its trace."""
        calls, ticks_before = [], 0
        for replan, chunk in enumerate(self.chunks):
            call = Call(self.timesteps[replan].observation, self.key(replan), chunk)
            calls.append(self.as_it_ran(self.within_its_time(call, ticks_before)))
            ticks_before += len(chunk.actions)
        return calls

    @property
    def _family(self) -> "Family":
        from grpo_probe.policies.families import family_of_decoder  # it loads torch

        return family_of_decoder(self.job.cell.decoder)

    def row(self) -> dict[str, Any]:
        """The finished episode's line of rows.jsonl."""
        assert self.now.outcome is not None
        has_log_prob = self.job.cell.decoder.has_log_prob and math.isfinite(self._log_prob)
        seed, task = self.job.start
        key = {"cell": self.job.cell.name, "task": task, "seed": seed, "draw": self.job.draw}
        if task is None:
            del key["task"]
        policy_side = {
            "replans": self.replans,
            "decode_failures": self.decode_failures,
            "log_prob": self._log_prob if has_log_prob else None,
            "token_entropy": self._entropy / self._tokens
            if has_log_prob and self._tokens
            else None,
            "tokens": self._tokens,
        }
        if self.rlpr is not None:
            policy_side |= {"reward": self.rlpr, "rlpr": self.rlpr}
        # The key leads the line, and no measure of the env's can overwrite it.
        outcome = {name: value for name, value in self.now.outcome.items() if name != ENDING}
        return key | outcome | key | policy_side

    def ending(self) -> dict[str, Any]:
        """How the finished episode ended, and what range its actions used."""
        assert self.now.outcome is not None
        return dict(self.now.outcome[ENDING])
