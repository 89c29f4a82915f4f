"""A few trial steps before any episode, which show what a plan cannot say of its cells."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from grpo_probe.arrays import Observation, stack
from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.decoders.settings import FirstTicks
from grpo_probe.errors import InputError, ProbeError, describe
from grpo_probe.policies.chunk import Chunk
from grpo_probe.policies.protocols import Policy
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.trainers import TRAINERS
from grpo_probe.remembering import with_memory
from grpo_probe.sim.messages import Advance, Release, Reset, TimeStep
from grpo_probe.sim.pool import Pool, ask
from grpo_probe.sim.start import Start
from grpo_probe.text import shorten

_TRIAL_REPLANS = 12
_TRIAL_CHUNKS = 4  # in a longer episode, the unused end of the last chunk counts for little


class _Acting(NamedTuple):
    """What a trial at one observation shows of a policy's sampled values."""

    first_ticks: FirstTicks = ()
    sample_acts: bool | None = None
    error: str | None = None


@dataclass(frozen=True)
class Trial:
    """Tries a plan's policies in its env. No episode may be in flight."""

    plan: Plan
    policies: Mapping[str, Policy]
    pool: Pool

    def complete(
        self, cells: list[Cell], kinds: Mapping[str, str]
    ) -> tuple[list[Cell], dict[str, int]]:
        """The cells with all that trials show of them, and each stochastic one's chunk length."""
        if self.plan.trainer is not None and self.plan.ticks_per_replan is None:
            cells = self._with_trainers_ticks(cells, kinds, self.plan.trainer)
        tried = {cell.name: self._try_cell(cell) for cell in cells if cell.is_stochastic}
        chunk_ticks = {name: ticks for name, (ticks, _) in tried.items() if ticks}
        noise_free = {name for name, (_, is_noise_free) in tried.items() if is_noise_free}
        cells = [replace(c, shares_slot=(c.repeats_of or c.name) in noise_free) for c in cells]
        cells = self._with_acting([cell for cell in cells if not self._is_redundant(cell, cells)])
        last_tick = self._last_tick(max(chunk_ticks.values(), default=1))
        slot_order = self.pool.env_info().slot_order
        return [replace(c, last_tick=last_tick, slot_order=slot_order) for c in cells], chunk_ticks

    def _with_trainers_ticks(
        self, cells: list[Cell], kinds: Mapping[str, str], trainer: str
    ) -> list[Cell]:
        """Run as much of each chunk as the trainer would, or all of a chunk that is shorter."""
        ticks = {}
        for policy, cell in {cell.policy: cell for cell in cells if cell.is_stochastic}.items():
            usual = TRAINERS[trainer].ticks.get(kinds[policy])
            length, _ = self._try_cell(cell)
            ticks[policy] = usual and min(usual, length or usual)
        return [replace(c, decoder=replace(c.decoder, ticks=ticks[c.policy])) for c in cells]

    def _try_cell(self, cell: Cell) -> tuple[int | None, bool]:
        """The ticks of a cell's chunks, and whether its actions ignore their noise.

        It follows the first replans of an episode, since a policy may draw noise only later.
        """
        episode_id, timestep = self._begin_episode(cell)
        if timestep is None:
            return None, False
        observation = timestep.observation
        ticks, is_noise_free = None, False
        for _ in range(_TRIAL_REPLANS):
            try:
                chunk, is_noise_free = self._trial_chunk(cell, observation)
            except ProbeError:
                raise
            except Exception:  # it will raise again in an episode, which reports it properly
                is_noise_free = False
                break
            ticks, size = chunk.actions.shape
            check_action_size(self.plan, cell, size, self.pool.env_info().action_dim)
            if not is_noise_free:
                break
            reply = ask(self.pool, Advance.of_one(episode_id, chunk.actions, not chunk.decoded))
            if not isinstance(reply, TimeStep) or reply.outcome is not None:
                return ticks, True
            observation = with_memory(reply.observation, chunk.memory)
        ask(self.pool, Release(episode_id))
        return ticks, is_noise_free

    def _trial_chunk(self, cell: Cell, observation: Observation) -> tuple[Chunk, bool]:
        """The policy's chunk, and whether other noise leaves every slot's actions as they were.

        The draws of such a policy would differ only by how their slots round, which would pass for
        spread. So they must share a slot, unless there is only one.
        """
        from grpo_probe.policies.sampling import sample_chunks  # it loads torch

        policy, width = self.policies[cell.policy], 1 if cell.owns_noise else self.plan.batch_width
        actions = []
        for replan in range(min(width, 2)):
            keys = [NoiseKey(0, 0, replan, draw) for draw in range(width)]
            chunks = sample_chunks(policy, cell.decoder, stack([observation] * width), keys)
            actions.append(chunks.actions)
        return chunks[0], width > 1 and np.array_equal(actions[0], actions[1])

    def _begin_episode(self, cell: Cell) -> tuple[int, TimeStep | None]:
        """An episode's id and its first time step, which is None if no reset worked."""
        # Seed 0 is tried first, so that no row depends on which seeds the plan has.
        for start in dict.fromkeys([self.plan.starts[0]._replace(seed=0), *self.plan.starts[:2]]):
            episode_id = self.pool.new_episode_id()
            reply = ask(self.pool, Reset(episode_id, start, view=cell.view))
            if isinstance(reply, TimeStep):
                return episode_id, reply
        return episode_id, None

    def first_observation(self, cell: Cell) -> Observation:
        """What the cell's policy sees at a start, or None if no reset worked."""
        episode_id, timestep = self._begin_episode(cell)
        if timestep is None:
            return None
        ask(self.pool, Release(episode_id))
        return timestep.observation

    def _is_redundant(self, cell: Cell, cells: list[Cell]) -> bool:
        """Whether it is a deterministic policy's own cell, which its anchor would only repeat."""
        has_noise = any(each.decoder.action_noise for each in cells if each.policy == cell.policy)
        is_asked_for = (cell.repeats_of or cell.name) in self.plan.cells
        return cell.shares_slot and has_noise and not (cell.decoder.action_noise or is_asked_for)

    def _with_acting(self, cells: list[Cell]) -> list[Cell]:
        """The cells, with each sampled one told which of its head's sampled values act."""
        sampled = {c.policy: c for c in cells if c.draws > 1 and c.family is not None}
        found = {policy: self._find_acting(cell) for policy, cell in sampled.items()}

        def told(cell: Cell) -> Cell:
            first_ticks, sample_acts, error = found[cell.policy]
            decoder = replace(cell.decoder, first_ticks=first_ticks, sample_acts=sample_acts)
            return replace(cell, decoder=decoder, acting_error=error)

        return [told(cell) if cell.draws > 1 and cell.policy in found else cell for cell in cells]

    def _find_acting(self, cell: Cell) -> _Acting:
        from grpo_probe.policies.acting import NoActingValueError  # these load torch
        from grpo_probe.policies.sampling import trial_first_ticks

        observation = self.first_observation(cell)
        if observation is None:
            return _Acting(error="no trial episode could be reset")
        try:
            observations = stack([observation] * self.plan.batch_width)
            first_ticks = trial_first_ticks(self.policies[cell.policy], cell.decoder, observations)
        except ProbeError:
            raise
        except NoActingValueError as error:
            return _Acting(sample_acts=error.sample_acts, error=str(error))
        except Exception as error:
            return _Acting(error=shorten(describe(error), 200))
        return _Acting(first_ticks, sample_acts=True if first_ticks else None)

    def _last_tick(self, chunk_ticks: int) -> int | None:
        """The env's limit, or else the length of its episodes, if they are short and all alike."""
        limit = self.pool.env_info().longest_episode_ticks
        if limit is not None or chunk_ticks == 1:
            return limit
        tasks = self.plan.tasks
        length = self._length_when_still(Start(0, tasks[0]), _TRIAL_CHUNKS * chunk_ticks)
        if length is None:
            return None
        others = Start(1, tasks[-1]), Start(2, tasks[0])
        is_fixed = all(self._length_when_still(start, length) == length for start in others)
        return length if is_fixed else None

    def _length_when_still(self, start: Start, most_ticks: int) -> int | None:
        """The ticks of an episode in which the robot holds still, if it ends within so many."""
        episode_id = self.pool.new_episode_id()
        reply = ask(self.pool, Reset(episode_id, start))
        if isinstance(reply, TimeStep) and reply.outcome is None:
            actions = np.zeros((most_ticks, self.pool.env_info().action_dim))
            reply = ask(self.pool, Advance.of_one(episode_id, actions, hold_still=True))
        if not isinstance(reply, TimeStep):
            return None
        if reply.outcome is None:
            ask(self.pool, Release(episode_id))
        return reply.outcome["ticks"] if reply.outcome and not reply.outcome["failure"] else None


def check_action_size(plan: Plan, cell: Cell, size: int, action_dim: int) -> None:
    """Refuse a policy whose actions have another size than the env's."""
    if size != action_dim:
        raise InputError(
            f"policy: {cell.policy} gives {size} values a tick, but {plan.env} takes {action_dim}."
        )
