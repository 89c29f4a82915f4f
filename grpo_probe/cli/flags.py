"""Turn declared settings into flags, and a command line back into keywords."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, cast, get_args, get_origin

import tyro

from grpo_probe.errors import InputError, suggest
from grpo_probe.settings import Settings, declaration, flag_spelling

_METAVARS = {int: "N", float: "X", str: "TEXT", Path: "PATH"}
_TYRO_CONFIG = (tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone)


def parse_flags(
    command: str, description: str, sections: Sequence[type[Settings]], arguments: Sequence[str]
) -> dict[str, Any]:
    """The settings that the arguments give. Those left out are absent, so a plan's values stand."""
    flags = {key: _Flag(key, each) for each in sections for key in each.model_fields}
    with_values = {f"--{flag.name}" for flag in flags.values() if flag.takes_a_value}
    for word, following in itertools.pairwise([*arguments, "--"]):
        if word in with_values and following.startswith("--"):
            raise InputError(f"{word} needs a value; see `grpo-probe {command} --help`.")
    fields = [flag.as_field() for flag in flags.values()]
    parsed, unknown = tyro.cli(
        cast(type[object], dataclasses.make_dataclass("Flags", fields)),
        prog=f"grpo-probe {command}",
        description=description,
        args=arguments,
        config=_TYRO_CONFIG,
        return_unknown_args=True,
    )
    if unknown:
        names = [f"--{flag.name}" for flag in flags.values() if "positional" not in flag.traits]
        fix = suggest(unknown[0], names) if unknown[0].startswith("-") else "remove it."
        raise InputError(f"{command} takes no argument {unknown[0]!r}; {fix}")
    given = {key: value for key, value in vars(parsed).items() if flags[key].was_given(value)}
    return {key: flags[key].convert(value) for key, value in given.items()}


class _Flag:
    """tyro only splits the command line into words. The settings themselves validate them."""

    def __init__(self, key: str, section: type[Settings]) -> None:
        field, self._shown_default = section.model_fields[key], section.shown_default(key)
        self._key, self._field = key, field
        self.name = flag_spelling(key).removeprefix("as-")  # pydantic reserves the name `json`
        self.traits: list[str] = declaration(field)["traits"]
        types = [str] if "one word" in self.traits else list(_types_in(field.annotation))
        self._takes_several = bool({tuple, dict} & set(types))
        self._choices = [each for each in types if isinstance(each, str)]
        self._type = next((each for each in types if each in (bool, *_METAVARS)), str)
        self.takes_a_value = self._type is not bool and (
            not self._takes_several or "repeated" in self.traits
        )

    def as_field(self) -> tuple[str, Any, Any]:
        metavar = declaration(self._field)["metavar"] or _METAVARS.get(self._type)
        metavar = f"{{{','.join(self._choices)}}}" if self._choices else metavar
        annotation: Any = list[str] | None if self._takes_several else str | None
        default: Any = dataclasses.field(default=None)
        if self._type is bool:
            annotation, default = bool, dataclasses.field(default=False)
        elif "repeated" in self.traits:
            annotation = tyro.conf.UseAppendAction[list[str]]
            default = dataclasses.field(default_factory=list)
        elif self._takes_several:
            metavar = f"{metavar} ..."
        if "positional" in self.traits:
            annotation = Annotated[annotation, tyro.conf.Positional]
        help_text = tyro.conf.arg(
            name=self.name, metavar=metavar, help=self._help(), help_behavior_hint=""
        )
        return self._key, Annotated[annotation, help_text], default

    def _help(self) -> str:
        field, shown = self._field, self._shown_default
        if field.is_required():
            return f"{field.description} (required)"
        if shown is None or shown is False:
            return str(field.description)
        words = " ".join(map(str, shown)) if isinstance(shown, list) else shown
        return f"{field.description} (default: {words})"

    def was_given(self, value: object) -> bool:
        return bool(value) if self._type is bool or "repeated" in self.traits else value is not None

    def convert(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.convert(each) for each in value]
        try:
            return self._type(value)
        except ValueError:
            kind = "a whole number" if self._type is int else "a number"
            raise InputError(f"--{self.name}: {value!r} is not {kind}.") from None


def _types_in(annotation: Any) -> Iterator[Any]:
    """The containers, plain types and literal values that an annotation is made of."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    yield origin or annotation
    if origin is Literal:
        yield from arguments
    elif origin is not dict:
        for argument in arguments[:1]:
            yield from _types_in(argument)
