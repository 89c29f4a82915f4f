"""The methods that a cell might be trained by. To add one, write its file and list it in METHODS.

Each has a learnability read under its name. Naming one loads neither NumPy nor torch.
"""

from typing import TYPE_CHECKING, Literal, TypeAlias

from grpo_probe.probe.methods import fpo, grpo
from grpo_probe.probe.methods.method import Method

_IN_ORDER_OF_PREFERENCE: tuple[Method, ...] = (
    grpo.Grpo(),
    fpo.Fpo(),
)
METHODS = {each.name: each for each in _IN_ORDER_OF_PREFERENCE}
DEFAULT_METHOD = next(iter(METHODS))
# This read takes no gradient. It stands for any method that learns from the sampled actions alone.
ACTIONS = "actions"
READS = (*METHODS, ACTIONS)

if TYPE_CHECKING:
    MethodName: TypeAlias = str
else:
    MethodName = Literal[tuple(METHODS)]


def methods_for(family: str | None, has_log_prob: bool | None) -> list[str]:
    """Those that can train such a cell."""
    return [name for name, each in METHODS.items() if each.can_train(family, has_log_prob)]
