"""A few trial steps before any episode: they size the pool, and try each cell's policy."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from grpo_probe.arrays import stack
from grpo_probe.decoders.settings import FirstTicks
from grpo_probe.errors import InputError, ProbeError, describe
from grpo_probe.policies.protocols import Policy
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.execution import WorkerSettings
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.trainers import TRAINERS
from grpo_probe.remembering import with_memory
from grpo_probe.sim import memory
from grpo_probe.sim.memory import Footprint, PoolSize
from grpo_probe.sim.messages import Advance, Release, Reset, TimeStep
from grpo_probe.sim.pool import Pool, WorkerPool, ask
from grpo_probe.sim.start import Start
from grpo_probe.text import shorten

_TRIAL_REPLANS = 12
_TRIAL_CHUNKS = 4  # in a longer episode, the unused end of the last chunk counts for little
_MOST_ENVS_PER_SLOT = 4  # two in each lane, of the cell that is ending and of the next


def size_pool(
    plan: Plan, settings: WorkerSettings, pool: WorkerPool, share_of_machine: float
) -> str | None:
    """Grow a pool of one worker to what fits in memory. Return a remark if that holds it back."""
    max_envs = settings.max_envs or max(_MOST_ENVS_PER_SLOT * plan.batch_width, settings.workers)
    most = PoolSize(min(settings.workers, max_envs), max_envs)
    if settings.max_envs is not None:
        pool.grow(most)
        return None
    footprint = _footprint(plan, pool)
    free = share_of_machine * memory.free_bytes() + pool.first_worker_bytes()
    pool.grow(memory.pool_size(footprint, free, most, "workers" in settings.model_fields_set))
    if pool.size == most:
        return None
    worker_gb, env_gb = (each / 1e9 for each in footprint)
    return (
        f"An env takes {env_gb:.2g} GB, a worker {worker_gb:.2g} GB more, and {free / 1e9:.3g} GB "
        f"is free. So {pool.size.max_envs} envs run at once, on {pool.size.workers} workers; "
        "--max-envs sets that, and changes no row."
    )


def _footprint(plan: Plan, pool: WorkerPool) -> Footprint:
    """What a second env adds to a worker. It is of the last task, since close ones share more."""
    sizes, episode_ids = [], [pool.new_episode_id() for _ in range(2)]
    for episode_id, task in zip(episode_ids, (plan.tasks[0], plan.tasks[-1]), strict=True):
        ask(pool, Reset(episode_id, Start(plan.seeds[0], task), own_env=True))
        sizes.append(pool.first_worker_bytes())
    for episode_id in episode_ids:
        ask(pool, Release(episode_id))
    env_bytes = max(0, sizes[1] - sizes[0])
    return Footprint(max(0, sizes[0] - env_bytes), env_bytes)


def with_trainers_ticks(
    plan: Plan,
    cells: list[Cell],
    policies: Mapping[str, Policy],
    kinds: Mapping[str, str],
    pool: Pool,
) -> list[Cell]:
    """Run as much of each chunk as the trainer would, or all of a chunk that is shorter."""
    if plan.trainer is None or plan.ticks_per_replan is not None:
        return cells
    ticks = {}
    for policy, cell in {cell.policy: cell for cell in cells if cell.is_stochastic}.items():
        usual = TRAINERS[plan.trainer].ticks.get(kinds[policy])
        length, _ = _try_cell(plan, cell, policies[policy], pool)
        ticks[policy] = usual and min(usual, length or usual)
    return [replace(c, decoder=replace(c.decoder, ticks=ticks[c.policy])) for c in cells]


def try_cells(
    plan: Plan, cells: list[Cell], policies: Mapping[str, Policy], pool: Pool
) -> tuple[list[Cell], dict[str, int]]:
    """The cells, marked if their actions ignore their noise, and each one's chunk length."""
    ticks, sharing = dict[str, int](), set()
    for cell in (cell for cell in cells if cell.is_stochastic):
        length, is_noise_free = _try_cell(plan, cell, policies[cell.policy], pool)
        ticks |= {cell.name: length} if length else {}
        sharing |= {cell.name} if is_noise_free else set()
    cells = [replace(c, shares_slot=(c.repeats_of or c.name) in sharing) for c in cells]
    return [cell for cell in cells if not _is_redundant(plan, cell, cells)], ticks


def with_first_ticks(
    plan: Plan, cells: list[Cell], policies: Mapping[str, Policy], pool: Pool
) -> list[Cell]:
    """The sampled cells, told which of their policy's sampled values act."""
    sampled = {cell.policy: cell for cell in cells if cell.draws > 1 and cell.family is not None}
    found = {name: _find_acting(plan, cell, policies[name], pool) for name, cell in sampled.items()}

    def told(cell: Cell) -> Cell:
        first_ticks, sample_acts, error = found[cell.policy]
        decoder = replace(cell.decoder, first_ticks=first_ticks, sample_acts=sample_acts)
        return replace(cell, decoder=decoder, acting_error=error)

    return [told(cell) if cell.draws > 1 and cell.policy in found else cell for cell in cells]


def with_last_tick(
    plan: Plan, cells: list[Cell], ticks_per_replan: Mapping[str, int], pool: Pool
) -> list[Cell]:
    chunk = max(ticks_per_replan.values(), default=1)
    last_tick = pool.env_info().longest_episode_ticks
    if last_tick is None and chunk > 1:
        starts = [Start(seed, plan.tasks[-seed]) for seed in range(2)] + [Start(2, plan.tasks[0])]
        if (first := _length_when_still(pool, starts[0], _TRIAL_CHUNKS * chunk)) is not None:
            is_fixed = all(_length_when_still(pool, each, first) == first for each in starts[1:])
            last_tick = first if is_fixed else None
    return [replace(cell, last_tick=last_tick) for cell in cells]


def _length_when_still(pool: Pool, start: Start, most_ticks: int) -> int | None:
    """The ticks of an episode in which the robot holds still, if it ends within so many."""
    episode_id, actions = pool.new_episode_id(), np.zeros((most_ticks, pool.env_info().action_dim))
    reply = ask(pool, Reset(episode_id, start))
    if isinstance(reply, TimeStep) and reply.outcome is None:
        reply = ask(pool, Advance(episode_id, actions, hold_still=True))
    if not isinstance(reply, TimeStep):
        return None
    if reply.outcome is None:
        ask(pool, Release(episode_id))
    return reply.outcome["ticks"] if reply.outcome and not reply.outcome["failure"] else None


class _Acting(NamedTuple):
    """What a trial at one observation shows of a policy's sampled values."""

    first_ticks: FirstTicks = ()
    sample_acts: bool | None = None
    error: str | None = None


def _find_acting(plan: Plan, cell: Cell, policy: Policy, pool: Pool) -> _Acting:
    from grpo_probe.policies.acting import NoActingValueError
    from grpo_probe.policies.sampling import trial_first_ticks

    begun = _begin_trial(plan, cell, pool)
    if begun is None:
        return _Acting(error="no trial episode could be reset")
    episode_id, timestep = begun
    ask(pool, Release(episode_id))
    try:
        observations = stack([timestep.observation] * plan.batch_width)
        first_ticks = trial_first_ticks(policy, cell.decoder, observations)
    except ProbeError:
        raise
    except NoActingValueError as error:
        return _Acting(sample_acts=error.sample_acts, error=str(error))
    except Exception as error:
        return _Acting(error=shorten(describe(error), 200))
    return _Acting(first_ticks, sample_acts=True if first_ticks else None)


def _begin_trial(plan: Plan, cell: Cell, pool: Pool) -> tuple[int, TimeStep] | None:
    """Seed 0 is tried first, so that no row depends on which seeds the plan has."""
    for start in dict.fromkeys([plan.starts[0]._replace(seed=0), *plan.starts[:2]]):
        episode_id = pool.new_episode_id()
        if isinstance(reply := ask(pool, Reset(episode_id, start, view=cell.view)), TimeStep):
            return episode_id, reply
    return None


def _is_redundant(plan: Plan, cell: Cell, cells: list[Cell]) -> bool:
    """Beside cells of action noise, a deterministic policy's own would only repeat their anchor."""
    has_noise = any(each.decoder.action_noise for each in cells if each.policy == cell.policy)
    is_asked_for = (cell.repeats_of or cell.name) in plan.cells
    return cell.shares_slot and has_noise and not (cell.decoder.action_noise or is_asked_for)


def _try_cell(plan: Plan, cell: Cell, policy: Policy, pool: Pool) -> tuple[int | None, bool]:
    """Follow the first replans of a trial episode, since a policy may draw noise only later."""
    from grpo_probe.probe.rollout import lanes

    if (begun := _begin_trial(plan, cell, pool)) is None:
        return None, False
    episode_id, timestep = begun
    ticks, is_noise_free, width = None, False, 1 if cell.owns_noise else plan.batch_width
    for _ in range(_TRIAL_REPLANS):
        try:
            chunk, is_noise_free = lanes.trial_chunk(
                policy, cell.decoder, timestep.observation, width
            )
        except ProbeError:
            raise
        except Exception:  # it will raise again in an episode, which reports it properly
            is_noise_free = False
            break
        ticks, size = chunk.actions.shape
        if size != (action_dim := pool.env_info().action_dim):
            raise wrong_action_size(plan, cell, size, action_dim)
        if not is_noise_free:
            break
        reply = ask(pool, Advance(episode_id, chunk.actions, not chunk.decoded))
        if not isinstance(reply, TimeStep) or reply.outcome is not None:
            return ticks, True
        timestep = reply._replace(observation=with_memory(reply.observation, chunk.memory))
    ask(pool, Release(episode_id))
    return ticks, is_noise_free


def wrong_action_size(plan: Plan, cell: Cell, size: int, action_dim: int) -> InputError:
    return InputError(
        f"policy: {cell.policy} gives {size} values a tick, but {plan.env} takes {action_dim}."
    )
