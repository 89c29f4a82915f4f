"""The plain way to run an episode. It shares no scheduling or padding code with the runner."""

from collections.abc import Callable

from grpo_probe.arrays import Observation, stack
from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.policies.protocols import Policy
from grpo_probe.policies.sampling import sample_chunks
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.rollout.episode import Episode, Job
from grpo_probe.sim.remote_simulator import RemoteSimulator


def run_alone(
    plan: Plan,
    policy: Policy,
    simulator: RemoteSimulator,
    job: Job,
    most_replans: int | None = None,
) -> Episode:
    """One episode, filling every slot of each batch itself and taking its own slot's chunk."""
    episode = Episode(job, plan.policy_seed)
    episode.see(simulator.reset(job.start, str(job), job.cell.view))
    width, slot = plan.batch_width, job.slot(plan.batch_width)
    if job.cell.owns_noise:
        width, slot = 1, 0
    while episode.now.outcome is None and episode.replans != most_replans:
        # Spelled out again, so that a mistake in the runner's keys shows up as a difference.
        seed, task_number = job.start.seed, job.start.task_number
        key = NoiseKey(plan.policy_seed, seed, episode.replans, job.noise_draw, task_number)
        observations = repeated(episode.now.observation, width)
        chunk = sample_chunks(policy, job.cell.decoder, observations, [key] * width)[slot]
        episode.act(chunk)
        episode.see(simulator.advance(chunk.actions, not chunk.decoded))
    return episode


def replay_actions(
    simulator: RemoteSimulator, original: Episode, between_chunks: Callable[[], object] = tuple
) -> Episode:
    """Send an episode's actions to a simulator again, with no policy involved."""
    episode = Episode(original.job, original.policy_seed)
    episode.see(simulator.reset(original.job.start, view=original.job.cell.view))
    for chunk in original.chunks:
        if episode.now.outcome is None:
            between_chunks()
            episode.act(chunk)
            episode.see(simulator.advance(chunk.actions, not chunk.decoded))
    return episode


def repeated(observation: Observation, width: int) -> Observation:
    return stack([observation] * width)
