"""The names that trainers give to what the checks need, as `column_key` spells them.

Within each group verl's come first, then TRL's, then those of the trainers that we hand off to.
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
SAMPLER_GAP = ("training/rollout_probs_diff_mean", "sampling/sampling_logp_difference/mean")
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
LOSS, ADVANTAGE = "actor/pg_loss", "critic/advantages/mean"

# A pattern, since verl's name holds the data set's.
EVALUATION = "|".join(
    [r"val_core/.+/mean(?:@|_at_)\d+", "eval[_/]reward", *map(re.escape, _THEIRS.evaluation)]
)

KNOWN = (
    *(*CLIP, *SAMPLER_KL, *SAMPLER_GAP, RATIO_KL, *IMPORTANCE_WEIGHT, REJECTED),
    *(*DATA, TOKENS_SO_FAR, *SEED, *REWARD, *REWARD_DETAILS, *LENGTH, LOSS, ADVANTAGE),
)
