"""Let several robosuite envs render in one process.

robosuite draws into, and frees the textures of, whichever graphics context is current. So one env
would show another's scene, and closing one would spoil the pictures of another.
"""

import functools
import logging
import sys
from collections.abc import Callable
from typing import Any

_MODULE = "robosuite.utils.binding_utils"


def silence_greeting() -> None:
    """robosuite would tell the user of its macros in every worker."""
    logging.getLogger("robosuite_logs").addFilter(_is_not_about_macros)


def _is_not_about_macros(record: logging.LogRecord) -> bool:
    return "macro" not in record.getMessage()


def keep_contexts_apart() -> None:
    """Have each of robosuite's contexts make itself current first, if robosuite is loaded."""
    if _MODULE in sys.modules:
        _patch(sys.modules[_MODULE].MjRenderContext)


@functools.cache
def _patch(context_class: Any) -> None:
    for method in context_class.render, context_class.read_pixels, context_class.__del__:
        setattr(context_class, method.__name__, _in_own_context(method))


def _in_own_context(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(context: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            context.gl_ctx.make_current()
        except Exception:
            if method.__name__ != "__del__":  # at exit, the display goes before the last contexts
                raise
        return method(context, *arguments, **keywords)

    return call
