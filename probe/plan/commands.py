"""Spell a command for the shell, or as a Python call if its plan holds live objects."""

import shlex
from collections.abc import Mapping
from typing import Any

from grpo_probe import live
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.settings import as_tuple, flag_spelling


def as_flags(settings: Mapping[str, Any]) -> str:
    """Settings as the flags that give them."""
    words = []
    for key, value in settings.items():
        if value is not False:
            words += [
                f"--{flag_spelling(key)}",
                *map(str, () if value is True else as_tuple(value)),
            ]
    return shlex.join(words)


def for_the_shell(verb: str, source: str, settings: Mapping[str, Any]) -> str:
    path = f"./{source}" if source.startswith("-") else source
    return f"grpo-probe {verb} {shlex.quote(path)} {as_flags(settings)}".rstrip()


def for_python(verb: str, source: str | None, settings: Mapping[str, Any]) -> str:
    """A live object is written as a variable that is named after its setting."""
    arguments = [] if source is None else [repr(source)]
    for key, value in settings.items():
        values = as_tuple(value)
        if any(map(live.is_live, values)):
            names = [f"{key}{n + 1}" if len(values) > 1 else key for n in range(len(values))]
            words = [n if live.is_live(v) else repr(v) for n, v in zip(names, values, strict=True)]
            listed = ", ".join(words)
            arguments.append(f"{key}={listed}" if len(words) == 1 else f"{key}=[{listed}]")
        else:
            arguments.append(f"{key}={value!r}")
    return f"grpo_probe.{verb}({', '.join(arguments)})"


def command_for(plan: Plan, verb: str, source: str, settings: Mapping[str, Any]) -> str:
    if objects := plan.live_settings:
        return for_python(verb, source, objects | dict(settings))
    return for_the_shell(verb, source, settings)
