"""Run the oracles, and measure the noise floor of a stack that is not bit-exact."""

import traceback
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch

from grpo_probe.errors import ProbeError, first_few
from grpo_probe.oracles import batching, decoding, log_probs, scheduling, simulation
from grpo_probe.oracles.failure import OracleFailedError
from grpo_probe.oracles.subject import StackUnderTest
from grpo_probe.policies.devices import is_out_of_memory
from grpo_probe.probe.analysis.measure.statistics import noise_floor
from grpo_probe.probe.checks import Check, NotApplicableError
from grpo_probe.probe.plan.cells import repeats_cell
from grpo_probe.probe.plan.execution import usable_cores
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.episode import jobs_of
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.probe.store.files import Verification
from grpo_probe.sim.messages import ResetError
from grpo_probe.sim.start import Start
from grpo_probe.text import shorten

Oracle = Callable[[StackUnderTest], str]

# From the simplest to the widest, so that the first failure is the nearest to its cause.
QUICK_ORACLES: tuple[Oracle, ...] = (
    simulation.reset_again,
    simulation.env_reuse,
    simulation.env_isolation,
    simulation.env_closing,
    decoding.noise_streams,
    batching.policy_repeats,
    batching.neighbours,
    decoding.sde_without_noise,
    decoding.cold_tokens,
    decoding.own_sampler,
    log_probs.log_probs,
)
SLOW_ORACLES: tuple[Oracle, ...] = (
    decoding.draw_zero,
    scheduling.worker_count,
    scheduling.fresh_process,
    scheduling.guards,
)
_NOISE_FLOOR_STARTS = 3
_MOST_BAD_SEEDS = 4


def run_oracles(loaded: Stack, quick: bool, progress: Progress | None = None) -> Verification:
    """Run the oracles. If the env cannot be reset with a seed, they begin again without it."""
    bad_seeds: set[int] = set()
    while True:
        try:
            found = _run_all(StackUnderTest(loaded, quick, bad_seeds), progress)
        except ResetError as error:
            bad_seeds.add(error.start.seed)
            cause, seeds = error, set(loaded.frozen.plan.seeds)
            if len(bad_seeds) > _MOST_BAD_SEEDS or seeds <= bad_seeds:
                raise
        else:
            if bad_seeds:
                detail = f"The oracles left out seed {first_few(sorted(bad_seeds))}: "
                detail += f"{shorten(str(cause).splitlines()[-1], 200)}."
                found.oracles.append(Check(name="every-reset", status="skipped", detail=detail))
            return found


def _run_all(subject: StackUnderTest, progress: Progress | None) -> Verification:
    quick, checks = subject.quick, []
    is_inexact = has_other_fault = False
    with subject.exits:
        for oracle in QUICK_ORACLES if quick else QUICK_ORACLES + SLOW_ORACLES:
            if oracle is SLOW_ORACLES[0] and _has_room_for_fresh_process(subject):
                _ = subject.fresh_process  # it works while the oracles before it do
            check, inexact = run_oracle(oracle, subject)
            checks.append(check)
            is_inexact |= inexact
            has_other_fault |= check.status == "failed" and not inexact
            if progress is not None:
                progress.checked(check)
    if is_inexact and not (quick or has_other_fault):
        return Verification(oracles=checks, noise_floor=_measure_noise_floor(subject))
    return Verification(oracles=checks)


def _has_room_for_fresh_process(subject: StackUnderTest) -> bool:
    has_memory = subject.stack.pool.size.max_envs > 2 * subject.plan.batch_width
    return has_memory and usable_cores() > 1 and not subject.plan.live_settings


def run_oracle(oracle: Oracle, subject: StackUnderTest) -> tuple[Check, bool]:
    """An oracle's result, and whether it found the stack not to be bit-exact."""
    name = oracle.__name__.replace("_", "-")
    try:
        with torch.no_grad():
            return Check(name=name, status="passed", detail=oracle(subject)), False
    except NotApplicableError as reason:
        return Check(name=name, status="skipped", detail=str(reason)), False
    except OracleFailedError as fault:
        if fault.inexact and subject.stack.frozen.has_noise_floor:
            detail = f"The plan accepts a noise floor, and this stack has one. {fault}"
            return Check(name=name, status="skipped", detail=detail), True
        detail = str(fault)
        if fault.inexact:
            detail += " If that cannot be mended, give --accept-noise-floor."
        return Check(name=name, status="failed", detail=detail), fault.inexact
    except ProbeError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise subject.plan.out_of_memory() from None
        raise ProbeError(
            f"the policy raised during the oracle {name}{subject.running_now}:\n"
            + f"{traceback.format_exc().rstrip()}\n{subject.inputs_in_words()}"
        ) from None


def _measure_noise_floor(subject: StackUnderTest) -> dict[str, float]:
    cells = [
        repeats_cell(cell, subject.plan.draws)
        for cell in subject.cells
        if cell.is_stochastic and not cell.owns_noise
    ]
    jobs = jobs_of(cells, subject.plan.starts[:_NOISE_FLOOR_STARTS])
    rewards: dict[str, dict[Start, list[float]]] = defaultdict(lambda: defaultdict(list))
    for episode in subject.stack.runner.run(jobs):
        reward = episode.row()["reward"]
        if reward is not None:
            rewards[str(episode.job.cell.repeats_of)][episode.job.start].append(reward)
    return {
        cell: noise_floor(np.array([np.std(group) for group in groups.values()]))
        for cell, groups in rewards.items()
    }
