"""Notice weights that lose the goal, break episodes or leave the draws all alike, during training.

A batch that looks wrong is only a suspicion. More episodes are run to confirm it.
"""

import math
from collections.abc import Sequence

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.notes import Note, warning
from grpo_probe.probe.rollout.engine import Result
from grpo_probe.sim.start import Start
from grpo_probe.training.grpo import batches
from grpo_probe.training.grpo.curve import MeanWithError, change_since
from grpo_probe.training.grpo.learner import History, Metrics, Weights
from grpo_probe.training.grpo.training_setup import TrainingSetup

REWARD_TURNED = "alarm-reward-turned"  # the goal fell, and the reward did not
LEAST_RISE_IN_BROKEN = 0.05
_FALL_ERROR_RATE = 0.002
_LEAST_SHARE_LOST = 0.5  # of what the best weights had gained
_SURE_Z = 3.0
_TIMES_SMALLER = 10
_WITHIN_STEPS = 3
_SHARE_OF_GROUPS = 0.9
_SOLVED_ABOVE = 0.9
_GROUPS_TO_CONFIRM = 24
_OTHER_DATA_SEED = 2**33  # beyond any that a training can be given


def symptom_in(
    episodes: Sequence[Result], weights: Weights, history: History, setup: TrainingSetup
) -> Note | None:
    """The harm that these weights have done, if any. `episodes` were sampled with them."""
    metrics, draws = history.metrics, setup.plan.draws
    if not metrics:
        return None
    broken = _broken(episodes, draws)
    if may_have_risen(broken, [line["broken"] or 0 for line in metrics[:_WITHIN_STEPS]]):
        untrained = _broken(setup.episodes(setup.initial, [each.job for each in episodes]), draws)
        if has_risen(untrained, broken):
            before, after = float(untrained.mean()), float(broken.mean())
            return warning("alarm-broken-episodes", before=before, after=after)
    if collapse_in(batches.group_rewards(episodes), metrics) is None:
        return None
    starts = setup.starts.of_step(_OTHER_DATA_SEED, history.steps, _GROUPS_TO_CONFIRM)
    more = setup.episodes(weights, setup.groups_at(starts))
    return collapse_in(batches.group_rewards(more), metrics)


def fall_of_the_goal(history: History, starts: Sequence[Start], is_the_reward: bool) -> Note | None:
    """A note if the newest point of the curve lies clearly below the best one, on the goal."""
    scores, best = history.scores, history.scores[history.best_step]
    goal, reward = change_since(best, scores[history.steps], starts)
    # The best point was picked among the earlier ones, so they share the error rate.
    if goal is None or goal.gain >= 0 or goal.p > _FALL_ERROR_RATE / (len(scores) - 1):
        return None
    whole_gain = float(np.nanmean(np.array(best.goals, float)))
    whole_gain -= float(np.nanmean(np.array(scores[0].goals, float)))
    if -goal.gain < _LEAST_SHARE_LOST * whole_gain:
        return None
    has_turned = not is_the_reward and reward is not None and reward.ci95[1] >= 0
    code = REWARD_TURNED if has_turned else "alarm-goal-fell"
    return warning(code, before=goal.before, after=goal.after, best_step=history.best_step)


def _broken(episodes: Sequence[Result], draws: int) -> Array:
    return np.array([each.row["reward"] is None for each in episodes], float).reshape(-1, draws)


def may_have_risen(broken: Array, first_shares: Sequence[float]) -> bool:
    """Whether more of a batch's episodes broke than chance explains, after the first batches."""
    usual = float(np.mean(first_shares))
    chance = 2 * math.sqrt(2 * usual * (1 - usual) / broken.size)
    return bool(broken.mean() >= min(1, usual + max(LEAST_RISE_IN_BROKEN, chance)))


def has_risen(before: Array, after: Array) -> bool:
    """Whether clearly more broke. Both are (groups, draws) of 0 or 1, at the same keys."""
    changes = after - before
    by_episode = math.sqrt(np.abs(changes).sum()) / changes.size
    by_group = changes.mean(axis=1).std() / math.sqrt(max(len(changes) - 1, 1))
    least = max(LEAST_RISE_IN_BROKEN, _SURE_Z * max(by_episode, by_group))
    return bool(changes.mean() >= least or (after.all() and not before.all()))


def collapse_in(batch: batches.GroupRewards, metrics: Sequence[Metrics]) -> Note | None:
    """Nearly every group has a tenth of the earlier spread, though the task is not solved.

    Better draws are more alike too. So a slow fall counts only if the reward has not risen, and no
    fall counts if the reward had clearly risen before it, and has not fallen back.
    """
    if not batch.stds.size or (batch.success or 0) > _SOLVED_ABOVE:
        return None
    first, last = _mean_reward(metrics[0]), _mean_reward(metrics[-1])
    now = MeanWithError(batch.means.mean(), batch.error_of_the_mean or 0)
    if _is_above(last, first) and not _is_above(last, now):
        return None
    earlier = list(metrics[-_WITHIN_STEPS:])
    if now.mean <= first.mean:
        earlier.append(metrics[0])
    before = max(line["spread"] or 0 for line in earlier)
    if _TIMES_SMALLER * np.quantile(batch.stds, _SHARE_OF_GROUPS) < before:
        return warning("alarm-collapse", before=before, after=float(np.median(batch.stds)))
    return None


def _mean_reward(line: Metrics) -> MeanWithError:
    return MeanWithError(line["critic/score/mean"] or 0, line["score_error"] or 0)


def _is_above(one: MeanWithError, other: MeanWithError) -> bool:
    return one.mean - other.mean > _SURE_Z * math.hypot(one.error, other.error)
