"""The stack under test, and the episodes that the oracles share."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from grpo_probe.arrays import INSTRUCTION_KEY, Array, Observation, stack
from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.decoders.settings import Decoder
from grpo_probe.errors import first_few
from grpo_probe.oracles.divergence import first_divergence, gap
from grpo_probe.oracles.failure import OracleFailedError
from grpo_probe.oracles.fresh_process import FreshProcess
from grpo_probe.oracles.hidden_state import carried_state, global_generators, remembered_calls
from grpo_probe.oracles.reference import run_alone
from grpo_probe.policies.chunk import Chunk, Chunks
from grpo_probe.policies.protocols import Policy
from grpo_probe.policies.sampling import sample_chunks
from grpo_probe.probe.checks import NotApplicableError
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.rollout.episode import Episode, Job, jobs_of
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.sim.remote_simulator import RemoteSimulator

_QUICK_REPLANS = 2
_DRAWS = 2

CAUSES = {
    "state": "the env carries something over from an earlier episode, or steps with randomness "
    "that its seed does not fix",
    "observation": "the env adds noise to what it shows that its seed does not fix",
    "pixels": "the renderer is not deterministic (try another MUJOCO_GL back end, or turn off "
    "antialiasing and shadows), or the seed does not fix something that only the pixels show",
    "text": "the env words its instruction anew each time; choose it from the seed in reset",
    "noise": "the noise key depends on more than the policy seed, seed, replan and draw",
    "reward": "the reward uses randomness, a clock or a counter that the seed does not fix",
    "ending": "the episode's end depends on a clock, or on a counter that reset does not clear",
}
_OR_OWNS_NOISE = ". If it samples with noise that cannot be keyed, set its owns_noise = True"
START_CAUSE = "reset depends on more than its seed, such as a counter or a global generator"


class RecordedCall(NamedTuple):
    """A policy call, as its place in an episode that kept its trace."""

    episode: Episode
    replan: int

    def __str__(self) -> str:
        return f"{self.episode.job}: at replan {self.replan}"

    @property
    def cell(self) -> Cell:
        return self.episode.job.cell

    @property
    def observation(self) -> Observation:
        return self.episode.timesteps[self.replan].observation

    @property
    def key(self) -> NoiseKey:
        return self.episode.key(self.replan)

    @property
    def chunk(self) -> Chunk:
        return self.episode.chunks[self.replan]


class StackUnderTest:
    """The stack under test. If `quick`, only the first replans of one episode a cell are run."""

    def __init__(self, loaded: Stack, quick: bool, bad_seeds: Collection[int] = ()) -> None:
        """The env cannot be reset with `bad_seeds`, so no oracle uses them."""
        self.stack, self.quick, self._bad_seeds = loaded, quick, bad_seeds
        seeds = tuple(seed for seed in loaded.frozen.plan.seeds if seed not in bad_seeds)
        self.plan = loaded.frozen.plan.model_copy(update={"seeds": seeds})
        self.cells = [cell for cell in loaded.frozen.cells if cell.repeats_of is None]
        # Two starts, which in a suite are of its first task and its last.
        last_task = self.plan.starts[-len(self.plan.seeds) :]
        self.starts = list(dict.fromkeys([self.plan.starts[0], last_task[:2][-1]]))
        self.has_cameras = loaded.pool.env_info().has_cameras
        self.resets_together = loaded.pool.env_info().slots is not None  # all envs or none
        self.running_now = ""  # names the episode in the message, should the policy raise
        self.exits = ExitStack()

    def seed_after(self, seed: int) -> int:
        return next(each for each in itertools.count(seed + 1) if each not in self._bad_seeds)

    def fresh_simulator(self) -> RemoteSimulator:
        return RemoteSimulator(self.stack.pool)

    def keyed_cells(self) -> list[Cell]:
        """The cells whose noise is the probe's. An oracle that needs one is skipped without."""
        if cells := [cell for cell in self.cells if not cell.owns_noise]:
            return cells
        raise NotApplicableError(
            "The policy draws its own noise, so no call of it can be repeated."
        )

    def inputs_in_words(self) -> str:
        env, views = self.stack.pool.env_info(), {cell.view for cell in self.cells}
        said = []
        for view in sorted(views, key=str):
            axes = f"batch, {view.history}, " if view.history else "batch, "
            unnamed = "state" if view.has_instruction else ""
            parts = [
                f"{path or unnamed} {env.observation_dtypes[path]} "
                f"({axes}{', '.join(map(str, shape))})".strip()
                for path, shape in env.observation_shapes.items()
            ]
            if view.has_instruction:
                parts.append(f"{INSTRUCTION_KEY} str (batch,)")
            said.append(first_few(parts, 12))
        return f"The policy is given NumPy arrays: {'; or '.join(said)}."

    def policy(self, cell: Cell) -> Policy:
        return self.stack.policies[cell.policy]

    def drive(self, jobs: Iterable[Job]) -> dict[Job, Episode]:
        """Run episodes through the real runner and workers."""
        return {each.job: each for each in self.stack.runner.run(jobs, keep_traces=True)}

    def run_alone(self, job: Job, most_replans: int | None = None) -> Episode:
        self.running_now = f", in {job}"
        with self.fresh_simulator() as simulator:
            episode = run_alone(self.plan, self.policy(job.cell), simulator, job, most_replans)
        self.running_now = ""
        return episode

    @cached_property
    def small_groups(self) -> list[Job]:
        """A few draws at each start, in every cell."""
        return [job for job in jobs_of(self.cells, self.starts) if job.draw < _DRAWS]

    @cached_property
    def driven(self) -> dict[Job, Episode]:
        """The small groups from the runner. Those at the last start are whole."""
        jobs = [
            job
            for job in jobs_of(self.cells, self.starts)
            if job.draw < _DRAWS or job.start == self.starts[-1]
        ]
        episodes = self.drive(jobs)
        return {job: episodes[job] for job in jobs}

    @cached_property
    def episodes(self) -> list[Episode]:
        """One episode a cell. The one with the largest reward is the likeliest to touch things."""
        if self.quick:
            jobs = [Job(cell, self.starts[0], min(1, cell.draws - 1)) for cell in self.cells]
            return [self.run_alone(job, _QUICK_REPLANS) for job in jobs]
        return [
            max(
                (episode for job, episode in self.driven.items() if job.cell == cell),
                key=lambda episode: abs(episode.row()["reward"] or 0),
            )
            for cell in self.cells
        ]

    @cached_property
    def fresh_process(self) -> FreshProcess:
        return FreshProcess(self.stack, self.episodes, self.exits)

    @cached_property
    def single_evaluations(self) -> dict[Job, Episode]:
        """Draw 0 of each stochastic cell at the last start, run alone as if K were 1."""
        return {
            Job(cell, self.starts[-1], 0): self.run_alone(
                Job(replace(cell, draws=1), self.starts[-1], 0)
            )
            for cell in self.cells
            if cell.is_stochastic and not cell.owns_noise
        }

    def calls(self, *methods: str) -> list[RecordedCall]:
        """The last call of each episode, and in a full check its middle and first too."""
        calls = []
        for episode in self.episodes:
            cell, last = episode.job.cell, episode.replans - 1
            if not cell.owns_noise and (not methods or cell.decoder.method in methods):
                replans = {last} if self.quick else {0, episode.replans // 2, last}
                calls += [RecordedCall(episode, replan) for replan in sorted(replans)]
        return calls

    def slot(self, call: RecordedCall) -> int:
        return call.episode.job.slot(self.plan.batch_width)

    def call_again(
        self,
        call: RecordedCall,
        decoder: Decoder | None = None,
        batch: Sequence[RecordedCall] | None = None,
    ) -> Chunks:
        """Repeat a call. By default it fills every slot of the plan's width."""
        batch = batch or [call] * self.plan.batch_width
        observations = stack([each.observation for each in batch])
        keys = [each.key for each in batch]
        return sample_chunks(
            self.policy(call.cell), decoder or call.cell.decoder, observations, keys
        )

    def require_same(self, first: Episode, second: Episode, between: str, suspect: str) -> None:
        """Fail with a diagnosis unless two runs of an episode agree bit for bit.

        `suspect` is the cause to name if a policy that repeats itself still acts differently.
        """
        found = first_divergence(first, second)
        if found is None:
            return
        is_start = (found.replan, found.quantity) == (0, "state")
        if found.quantity == "action":
            call = RecordedCall(first, found.replan)
            self.refuse_hidden_state(call)
            cause = self.why_unrepeatable(call) or suspect
        else:
            cause = START_CAUSE if is_start else CAUSES[found.quantity]
        raise OracleFailedError(
            f"{first.job}: {found} between {between}. Likely cause: {cause}.",
            inexact=not is_start and found.quantity not in ("noise", "text"),
        )

    def failure(self, call: RecordedCall, finding: str, suspect: str) -> OracleFailedError:
        """A finding with its cause: `suspect`, unless the call does not even repeat itself."""
        self.refuse_hidden_state(call)
        unrepeatable = self.why_unrepeatable(call)
        detail = f"{call}, {finding}. Likely cause: {unrepeatable or suspect}."
        return OracleFailedError(detail, inexact=unrepeatable is not None)

    def refuse_hidden_state(
        self, call: RecordedCall, elsewhere: RecordedCall | None = None
    ) -> None:
        """No noise floor excuses it, since one episode would then steer another."""
        width = 1 if call.cell.owns_noise else self.plan.batch_width

        def act(at: RecordedCall = call) -> Array:
            return self.call_again(call, batch=[at] * width)[0].actions

        cause = carried_state(self.policy(call.cell), act)
        if elsewhere is not None:
            cause = cause or remembered_calls(act, partial(act, elsewhere))
        if cause is not None:
            raise OracleFailedError(f"{call}, {cause}.")

    def why_unrepeatable(self, call: RecordedCall) -> str | None:
        """Make a call twice, and say why the results differ if they do."""
        before = global_generators()
        first, second = (self.call_again(call)[self.slot(call)] for _ in range(2))
        after = global_generators()
        used = [name for name in before if after[name].value != before[name].value]
        if used and any(gap(first.actions, c.actions) is not None for c in (second, call.chunk)):
            cause = (
                f"the policy draws from the global generator of {' and '.join(used)}; take all "
                "randomness from the noise or rngs that it is given, and call its eval()"
            )
        elif gap(first.actions, second.actions) is not None:
            cause = (
                "the policy keeps state between calls, has a generator of its own, or uses kernels "
                "that are not deterministic"
            )
        else:
            return None
        return cause + _OR_OWNS_NOISE if call.cell.family is None else cause
