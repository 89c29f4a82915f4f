"""The ways in which a cell might be trained. Each has a learnability read of its own."""

from typing import Literal, TypeAlias

# grpo follows the gradient of the log-prob, and fpo that of the flow-matching loss. actions stands
# for any method that learns from the sampled actions alone.
Method: TypeAlias = Literal["grpo", "fpo", "actions"]
