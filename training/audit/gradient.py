"""Find the steps in which the reward gave no gradient, and say why."""

import itertools
from collections import Counter

from grpo_probe.training.audit import metrics
from grpo_probe.training.audit.results import Remark, remark
from grpo_probe.training.audit.runs import Run, rounding

# A small batch is now and then all successes by luck, so a few such steps draw no remark.
_FEWEST = 3
_SHARE = 0.1
_IN_A_ROW = 5


def no_gradient(run: Run) -> Remark | None:
    """A remark if many steps had no gradient. Its reason is their commonest cause."""
    norm_name, norms = run.first_of(metrics.GRADIENT_NORM)
    has_signal = _has_signal(run)
    broken = _not_finite(run)
    steps = sorted({*norms, *has_signal, *broken})
    idle = {n for n in steps if n in broken or norms.get(n) == 0 or has_signal.get(n) is False}
    streaks = (len(list(same)) for key, same in itertools.groupby(steps, idle.__contains__) if key)
    if len(idle) < max(_FEWEST, _SHARE * len(steps)) and max(streaks, default=0) < _IN_A_ROW:
        return None
    by_step = _causes(run, has_signal) | dict.fromkeys(broken, "not-finite")
    causes = Counter(by_step.get(step, "unknown") for step in sorted(idle)).most_common()
    return remark(
        "no-gradient",
        [run.name],
        reason=causes[0][0],
        steps=[min(idle), max(idle)],
        causes=dict(causes),
        first=min(idle),
        last=max(idle),
        logged_steps=len(steps),
        no_advantage=all(has_signal.get(step) is False for step in idle),
        no_norm=all(norms.get(step) == 0 for step in idle),
        norm=norm_name,
        rounding=rounding(norms),
    )


def _causes(run: Run, has_signal: dict[int, bool]) -> dict[int, str]:
    """Why each step would have had no gradient. Later lines hold the more telling evidence."""
    clipped = run.series(*metrics.CLIP)
    flat = run.series(*metrics.FLAT_GROUPS)
    causes = {step: "flat-groups" for step, signal in has_signal.items() if not signal}
    causes |= {step: "filtered" for step in _filtered(run) if flat.get(step) != 1}
    return (causes | _alike_rewards(run)) | {
        step: "clipped" if clipped.get(step, 0) > 0.99 else "detached"
        for step, signal in has_signal.items()
        if signal
    }


def _has_signal(run: Run) -> dict[int, bool]:
    """Whether any advantage is other than 0, for each step in which the log shows it."""
    shown = {step: share < 1 for step, share in run.series(*metrics.FLAT_GROUPS).items()}
    if not shown:  # TRL's older logs have only this. Equal rewards leave no advantage in any group.
        shown = {step: std > 0 for step, std in run.series(metrics.REWARD_STD).items()}
    highest = run.series(*metrics.HIGHEST_ADVANTAGE)
    lowest = run.series(*metrics.LOWEST_ADVANTAGE)
    shown |= {n: bool(highest[n] or lowest.get(n)) for n in highest if n in lowest or not lowest}
    return shown | dict.fromkeys(_filtered(run), False)


def _filtered(run: Run) -> list[int]:
    """RLinf logs NaN advantages when it has masked every group, and a gradient norm of 0."""
    norms = run.series(*metrics.GRADIENT_NORM)
    masked = run.not_finite_at.get(metrics.HIGHEST_ADVANTAGE[1], [])
    kept = run.series(metrics.GROUPS_KEPT)
    return [n for n in masked if norms.get(n) == 0] + [n for n in kept if kept[n] == 0]


def _not_finite(run: Run) -> set[int]:
    """Some exports write NaN where nothing was logged, so the step must have trained."""
    trained = {step for name in (*metrics.REWARD, metrics.LOSS) for step in run.series(name)}
    return trained & {n for name in metrics.GRADIENT_NORM for n in run.not_finite_at.get(name, [])}


def _alike_rewards(run: Run) -> dict[int, str]:
    """The cause, for each step in which all episodes earn one reward.

    With no success rate, a reward of 0 stands for a failure, and the run's highest for a success.
    """
    highest = run.series(metrics.HIGHEST_REWARD)
    lowest = run.series(metrics.LOWEST_REWARD)
    means = run.series(*metrics.REWARD)
    spreads = run.series(metrics.REWARD_STD)
    rewards = {step: value for step, value in highest.items() if lowest.get(step) == value}
    # A spread of 0 may be the mean of the groups' own, so only the two ends of 0-1 prove anything.
    rewards |= {n: mean for n, mean in means.items() if spreads.get(n) == 0 and mean in (0, 1)}
    seen = [*highest.values(), *lowest.values(), *means.values()]
    top, bottom = max(seen, default=0), min(seen, default=0)
    success = run.series(*metrics.BATCH_SUCCESS)
    if not success and bottom >= 0:
        success = {step: value / (top if bottom < top else 1) for step, value in rewards.items()}
    ends = {0.0: "all-fail", 1.0: "all-succeed"}
    at_an_end = {step: ends[rate] for step, rate in success.items() if rate in ends}
    return dict.fromkeys(rewards, "same-reward") | at_an_end
