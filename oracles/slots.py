"""The oracle of a batched simulator: an episode is the same in any slot, beside any others."""

from dataclasses import replace

from grpo_probe.oracles.reference import replay_actions
from grpo_probe.oracles.subject import StackUnderTest
from grpo_probe.probe.rollout.episode import Episode
from grpo_probe.sim.messages import Advance, Release, Reset, TimeStep
from grpo_probe.sim.pool import Pool, ask_all
from grpo_probe.text import counted

_NEIGHBOURS = 5


def slots_agree(subject: StackUnderTest, original: Episode) -> str:
    """Two copies of the episode run among others, which start elsewhere and act otherwise."""
    with subject.fresh_simulator() as simulator:
        alone = replay_actions(simulator, original)
    count, start = min(_NEIGHBOURS, subject.stack.pool.size.max_envs - 2), original.job.start
    seeds = [start.seed]
    for _ in range(count):
        seeds.append(subject.seed_after(seeds[-1]))
    others = [
        Episode(
            original.job._replace(start=start._replace(seed=seed)),
            original.policy_seed,
            chunks=[replace(each, actions=-each.actions) for each in original.chunks],
        )
        for seed in seeds[1:]
    ]
    *_, first, second = _replay_together(subject.stack.pool, [*others, original, original])
    for each in first, second:
        subject.require_same(alone, each, "a slot on its own and one among others", "")
    return f"Two slots began at one state, and agreed over {counted(alone.replans, 'chunk')}."


def _replay_together(pool: Pool, originals: list[Episode]) -> list[Episode]:
    replays: dict[int, Episode] = {}
    chunks = {}
    for original in originals:
        episode_id = pool.new_episode_id()
        replays[episode_id] = Episode(original.job, original.policy_seed)
        chunks[episode_id] = iter(original.chunks)

    def answer(episode_id: int, timestep: TimeStep) -> Advance | Release | None:
        replays[episode_id].see(timestep)
        if timestep.outcome is not None:
            return None
        chunk = next(chunks[episode_id], None)
        if chunk is None:
            return Release(episode_id)
        replays[episode_id].act(chunk)
        return Advance.of_one(episode_id, chunk.actions, not chunk.decoded)

    ask_all(pool, [Reset(n, e.job.start, view=e.job.cell.view) for n, e in replays.items()], answer)
    return list(replays.values())
