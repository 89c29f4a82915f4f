"""Look for the traces that the four faults of the study Probe The Harness leave in a log."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from grpo_probe.training.audit import logs
from grpo_probe.training.audit.logs import Arm
from grpo_probe.training.audit.outcomes import FEWEST_STEPS, Outcome, Status, log_these
from grpo_probe.training.audit.reuse import batch_reuse

_KL_GROWTH, _KL_THAT_CLIPS = 30, 3e-3


class AuditCheck(BaseModel):
    name: str
    arms: list[str]
    status: Status
    detail: str
    steps: list[int]  # the first and the last that show it


class Audit(BaseModel):
    format: Literal[1] = 1
    checks: list[AuditCheck]
    warnings: list[str]

    @property
    def passed(self) -> bool:
        return all(check.status != "found" for check in self.checks)


def audit(paths: Sequence[Path], epochs: int, normaliser: str | None) -> Audit:
    warnings: list[str] = []
    arms = logs.read_arms(paths, warnings)
    outcomes = [
        (name, [arm.name], outcome)
        for arm in arms
        for name, outcome in {
            "ratio-denominator": ratio_denominator(arm),
            "batch-reuse": batch_reuse(arm, epochs),
            "loss-normaliser": loss_normaliser(arm, normaliser),
        }.items()
    ] + [("data-seed", names, outcome) for names, outcome in data_seed(arms)]
    checks = [
        AuditCheck(name=name, arms=names, status=status, detail=detail, steps=steps)
        for name, names, (status, detail, steps) in outcomes
    ]
    return Audit(checks=checks, warnings=warnings)


def ratio_denominator(arm: Arm) -> Outcome:
    """Nothing is clipped, though the sampler and the learner drift apart."""
    (clip_name, clip), (kl_name, kl) = arm.first_of(logs.CLIP), arm.first_of(logs.SAMPLER_KL)
    steps = np.array([step for step in kl if step in clip])
    if len(steps) < FEWEST_STEPS:
        return log_these(logs.CLIP[:2], logs.SAMPLER_KL[1:])
    sizes = np.abs([kl[step] for step in steps])
    # Medians of three, so that neither one spike nor one lucky zero counts.
    smooth = np.median(np.lib.stride_tricks.sliding_window_view(sizes, 3), axis=1)
    early, peak = min(smooth[0], np.median(sizes[:10])), smooth.max()
    drifted = steps[sizes >= max(10 * early, _KL_THAT_CLIPS)]
    course = f"{kl_name} goes from {early:.2g} to {peak:.2g}"
    if peak < max(_KL_GROWTH * early, _KL_THAT_CLIPS):
        return "clear", f"{course}, short of {_KL_GROWTH}-fold growth to {_KL_THAT_CLIPS}.", []
    if np.mean([clip[step] > 1e-6 for step in drifted]) > 0.05:
        return "clear", f"{course}, and {clip_name} responds.", []
    text = (
        f"{course}, while {clip_name} stays 0 over steps {drifted[0]}-{drifted[-1]}. The ratio is "
        "probably taken against recomputed log-probs, not the sampler's."
    )
    return "found", text, [int(drifted[0]), int(drifted[-1])]


def loss_normaliser(arm: Arm, described: str | None) -> Outcome:
    """While ratios are near 1, a token-mean loss is minus the mean advantage of a token.

    An episode-mean loss is then 0, since the advantages of a group's episodes cancel.
    """
    loss, advantage, clip = (
        arm.first_of(each)[1] for each in (logs.LOSS, logs.ADVANTAGE, logs.CLIP)
    )
    steps = [step for step in loss if abs(advantage.get(step, 0)) > 1e-4 and clip.get(step) == 0]
    if len(steps) < FEWEST_STEPS or described is None:
        text = (
            f"It takes --normaliser, and {logs.LOSS[0]} and {logs.ADVANTAGE[0]} over at least "
            f"{FEWEST_STEPS} steps that clip nothing and have episodes of uneven length."
        )
        return "cannot tell", text, []
    losses, expected = np.array([(loss[step], -advantage[step]) for step in steps]).T
    slope = float(losses @ expected / (expected @ expected))
    misfit = np.linalg.norm(losses - slope * expected) / max(np.linalg.norm(losses), 1e-300)
    numbers = (
        f"Over steps {steps[0]}-{steps[-1]}, the loss is {slope:.2g} times minus the mean advantage"
    )
    if misfit < 0.3 and slope > 1e-4:
        # A trainer may log the loss of one micro-batch, so a low slope can mean either.
        fits = ["token-mean"] * (slope < 3) + ["episode-sum"] * (not 0.8 < slope < 1.25)
    elif np.linalg.norm(losses) < 0.01 * np.linalg.norm(expected):
        fits = ["episode-mean"]
    else:
        return "cannot tell", f"{numbers}, but loosely; log the loss of a whole batch.", []
    if described in fits:
        return "clear", f"{numbers}, which fits {' or '.join(fits)}.", []
    return "found", f"{numbers}, which fits {fits[0]}, not {described}.", [steps[0], steps[-1]]


def data_seed(arms: Sequence[Arm]) -> Iterator[tuple[list[str], Outcome]]:
    """Arms whose seeds differ, or are unknown, see the same data."""
    pairs = [
        (a, b) for a, b in itertools.combinations(arms, 2) if a.seed is None or a.seed != b.seed
    ]
    outcomes = [([a.name, b.name], _same_data(a, b)) for a, b in pairs]
    if found := [each for each in outcomes if each[1][0] == "found"]:
        yield from found
    elif not pairs:
        text = f"Give the logs of two or more data seeds, with {logs.DATA[1]} or {logs.DATA[0]}."
        yield [arm.name for arm in arms], ("cannot tell", text, [])
    else:
        unsure = [each for each in outcomes if each[1][0] != "clear"]
        yield unsure[0] if unsure else ([arm.name for arm in arms], outcomes[0][1])


def _same_data(first: Arm, second: Arm) -> Outcome:
    for name in *logs.DATA, *logs.REWARDS[:3], *logs.LENGTHS:
        ours, theirs = first.metrics.get(name, {}), second.metrics.get(name, {})
        steps = [step for step in ours if step in theirs]
        if len({ours[step] for step in steps}) < FEWEST_STEPS:
            continue
        same = [step for step in steps if ours[step] == theirs[step]]
        if len(same) >= 0.9 * len(steps) and len({ours[step] for step in same}) >= FEWEST_STEPS:
            text = (
                f"{name} is the same in {len(same)} of {len(steps)} steps ({same[0]}-{same[-1]}; "
                f"at first {ours[same[0]]:.6g}). If their seeds differ, the seed did not arrive."
            )
            return "found", text, [same[0], same[-1]]
        if name in logs.DATA:  # rewards can differ on the same data, so only these clear a pair
            return "clear", f"{name} differs between the arms.", []
    return log_these(logs.DATA[::-1])
