"""The methods that a cell might be trained by. To add one, write its file and list it in METHODS.

Each has a learnability read under its name. Naming one loads neither NumPy nor torch.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, TypeAlias

from grpo_probe.probe.methods import actions, fpo, grpo
from grpo_probe.probe.methods.method import Method

_IN_ORDER_OF_PREFERENCE: tuple[Method, ...] = (
    grpo.Grpo(),
    fpo.Fpo(),
    actions.Actions(),
)
METHODS = {each.name: each for each in _IN_ORDER_OF_PREFERENCE}
DEFAULT_METHOD = next(iter(METHODS))

if TYPE_CHECKING:
    MethodName: TypeAlias = str
else:  # those that `train` offers
    MethodName = Literal[tuple(name for name, each in METHODS.items() if each.takes_gradient)]


def with_gradient(names: Iterable[str]) -> list[str]:
    """Those of the named methods that take a gradient."""
    return [name for name in names if METHODS[name].takes_gradient]


def methods_for(family: str | None, has_log_prob: bool | None) -> list[str]:
    """The methods that can train such a cell by a gradient."""
    able = (name for name, each in METHODS.items() if each.can_train(family, has_log_prob))
    return with_gradient(able)
