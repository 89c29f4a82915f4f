"""The pace of `grpo-probe train` at its defaults, as fitted on the study's design cases."""

from grpo_probe.probe.trainers.pace import Pace

NAME = "grpo-probe"
GROUPS_A_STEP = 16
PACE = Pace(
    iterations=6.9,
    iterations_std=0.52,
    steepness=2.1,
    steepness_std=0.19,
    batch=128,
    by_batch=0.25,
    by_signal=0.64,
)
# No large policy has been piloted, and nor has a step size of the user's own. Such a pilot may be
# as fast as a small head's, or as slow as the published trainings.
UNKNOWN_PACE = PACE._replace(iterations=3 * PACE.iterations, iterations_std=1.3)
