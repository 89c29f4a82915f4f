"""The names that trainers give to what the checks need. They are matched by `column_key`.

Within each group verl's come first, then TRL's, then those of the other trainers.
Where one is wanted, the first that a log holds is used.
"""

import re

from grpo_probe.probe.trainers import TRAINERS
from grpo_probe.probe.trainers.trainer import MetricNames

_THEIRS = MetricNames(
    *(sum(alike, ()) for alike in zip(*(each.metrics for each in TRAINERS.values()), strict=True))
)

CLIP = ("actor/pg_clipfrac", "clip_ratio/region_mean", "clip_ratio", *_THEIRS.clip)
SAMPLER_KL = ("rollout_corr/k3_kl", "rollout_corr/kl", "mismatch/mismatch_kl")
# These are mean absolute differences between the sampler and the learner, not KLs.
TRL_GAP = "sampling/sampling_logp_difference/mean"  # logged only while TRL's correction is on
SAMPLER_GAP = ("training/rollout_probs_diff_mean", TRL_GAP)
# RLinf takes this from the very ratio that it clips, so it is no witness against that ratio.
RATIO_KL = "actor/approx_kl"
IMPORTANCE_WEIGHT = (
    "rollout_corr/rollout_is_mean",
    "mismatch/rollout_is_mean",  # an earlier verl's
    "sampling/importance_sampling_ratio/mean",
)
REJECTED = "rollout_corr/rollout_rs_masked_fraction"

FINGERPRINT, PROMPT_LENGTH = "data/fingerprint", "prompt_length/mean"
DATA = (FINGERPRINT, PROMPT_LENGTH)
TOKENS_SO_FAR, COMPLETION_LENGTH = "num_tokens", "completions/mean_length"
SEED = ("data/seed", "data_seed", "seed")

REWARD = ("critic/score/mean", "critic/rewards/mean", "reward", *_THEIRS.reward)
REWARD_STD, REWARD_PER_TICK = "reward_std", "env/reward"
REWARD_DETAILS = (REWARD_STD, REWARD_PER_TICK)
LENGTH = ("response_length/mean", COMPLETION_LENGTH, "completion_length", *_THEIRS.length)
EPISODES = "env/num_trajectories"  # of one of RLinf's iterations
LOSS, ADVANTAGE = "actor/pg_loss", "critic/advantages/mean"

# SimpleVLA-RL's critic/score/mean covers only the groups that its filter kept. This covers all.
UNFILTERED_SUCCESS = "train_verify_score/all"
SB3_SUCCESS = "rollout/success_rate"
RSL_RL_RETURN, RSL_RL_LENGTH = "Train/mean_reward", "Train/mean_episode_length"
# SB3 and rsl_rl average their last 100 episodes, so these repeat without any batch being reused.
RUNNING_MEANS = (SB3_SUCCESS, "rollout/ep_rew_mean", RSL_RL_RETURN)
TRAINING_SCORE = (UNFILTERED_SUCCESS, *REWARD, *RUNNING_MEANS)

EVALUATED_SUCCESS = (*_THEIRS.evaluation, "eval/success_rate")
EVALUATED_RETURN = ("eval/return", "eval/mean_reward")  # RLinf's and SB3's
RETURNS = (*RUNNING_MEANS[1:], *EVALUATED_RETURN, "env/return", REWARD_PER_TICK)
# A pattern, since verl's name holds the data set's.
EVALUATION = "|".join(
    [
        r"val_core/.+/mean(?:@|_at_)\d+",
        "eval[_/]reward",
        *map(re.escape, (*EVALUATED_SUCCESS, *EVALUATED_RETURN)),
    ]
)

GRADIENT_NORM = ("actor/grad_norm", "grad_norm")
HIGHEST_ADVANTAGE = ("critic/advantages/max", "rollout/advantages_max")
LOWEST_ADVANTAGE = ("critic/advantages/min", "rollout/advantages_min")
HIGHEST_REWARD, LOWEST_REWARD = "critic/score/max", "critic/score/min"
FLAT_GROUPS = ("frac_reward_zero_std", "flat_groups")  # the second and the next are our trainer's
GROUPS_KEPT = "groups_kept"
BATCH_SUCCESS = (UNFILTERED_SUCCESS, "env/success_once", "success")
# These come after those of the trainers that are known.
OTHER_SUCCESS = (SB3_SUCCESS, "success_rate", "success_once", "pc_success", "eval/pc_success")
SUCCESS = (*EVALUATED_SUCCESS, *BATCH_SUCCESS, *OTHER_SUCCESS)
OF_THE_GRADIENT = (
    *(*GRADIENT_NORM, *HIGHEST_ADVANTAGE, *LOWEST_ADVANTAGE, HIGHEST_REWARD, LOWEST_REWARD),
    *(*FLAT_GROUPS, GROUPS_KEPT, BATCH_SUCCESS[-1]),
)

KNOWN = (
    *(*CLIP, *SAMPLER_KL, *SAMPLER_GAP, RATIO_KL, *IMPORTANCE_WEIGHT, REJECTED),
    *(*DATA, TOKENS_SO_FAR, *SEED, *TRAINING_SCORE, *REWARD_DETAILS, *LENGTH, LOSS, ADVANTAGE),
    *(RSL_RL_LENGTH, EPISODES, *OTHER_SUCCESS, *OF_THE_GRADIENT),
)
