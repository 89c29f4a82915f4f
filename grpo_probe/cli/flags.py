"""Turn declared settings into flags, and a command line back into keywords.

tyro splits the command line into words and prints the help. pydantic gives the words their types.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, cast

import tyro
from pydantic import TypeAdapter, ValidationError

from grpo_probe.errors import InputError, suggest
from grpo_probe.probe.plan.execution import refuse_unused
from grpo_probe.settings import Settings, declaration, flag_spelling, problem_in

_METAVARS = {"integer": "N", "number": "X"}


class Flag:
    """One setting, as the command line takes it."""

    def __init__(self, section: type[Settings], key: str) -> None:
        self.key = key
        self.name = flag_spelling(key).removeprefix("as-")  # pydantic reserves the name `json`
        self._section, self._field = section, section.model_fields[key]
        self._traits: list[str] = declaration(self._field)["traits"]
        annotation: Any = str if "one word" in self._traits else self._field.annotation
        self._adapter = TypeAdapter[Any](annotation)
        schema = self._adapter.json_schema()
        self._schema = schema.get("anyOf", [schema])[0]  # any other is None

    @property
    def is_positional(self) -> bool:
        return "positional" in self._traits

    @property
    def needs_a_value(self) -> bool:
        is_one = self._schema["type"] not in ("boolean", "array", "object")
        return is_one or "repeated" in self._traits

    def as_field(self) -> tuple[str, Any, Any]:
        """A dataclass field for tyro, which holds None or [] unless the flag is given."""
        annotation: Any = str | None
        default: Any = dataclasses.field(default=None)
        if "negatable" in self._traits:
            annotation = bool | None
        elif self._schema["type"] == "boolean":
            annotation = tyro.conf.FlagCreatePairsOff[bool]
            default = dataclasses.field(default=False)
        elif "repeated" in self._traits:
            annotation = tyro.conf.UseAppendAction[list[str]]
            default = dataclasses.field(default_factory=list)
        elif not self.needs_a_value:
            annotation = list[str] | None
        if self.is_positional:
            annotation = Annotated[annotation, tyro.conf.Positional]
        shown = tyro.conf.arg(
            name=self.name, metavar=self._metavar(), help=self._help(), help_behavior_hint=""
        )
        return self.key, Annotated[annotation, shown], default

    def value_of(self, words: Any) -> Any:
        """The keyword for what tyro parsed, or None if the flag was not given."""
        if words is None or "negatable" in self._traits:
            return words
        if self._schema["type"] == "boolean" or "repeated" in self._traits:
            return words or None
        if self._schema["type"] == "object":  # its own validator reads KEY=VALUE
            return words
        try:
            return self._adapter.validate_python(words)
        except ValidationError as error:
            raise InputError(f"--{self.name}: {problem_in(error)}.") from None

    def _metavar(self) -> str | None:
        item = self._schema.get("items", self._schema)
        if item["type"] == "boolean":
            return None
        if "enum" in item:
            return f"{{{','.join(item['enum'])}}}"
        word = declaration(self._field)["metavar"] or _METAVARS.get(item["type"], "TEXT")
        return word if self.needs_a_value else f"{word} ..."

    def _help(self) -> str:
        if self._field.is_required():
            return f"{self._field.description} (required)"
        shown = self._section.shown_default(self.key)
        if shown is None or shown is False:
            return str(self._field.description)
        words = " ".join(map(str, shown)) if isinstance(shown, list) else shown
        return f"{self._field.description} (default: {words})"


def parse_flags(
    command: str, description: str, groups: Mapping[str, Sequence[Flag]], arguments: Sequence[str]
) -> dict[str, Any]:
    """The settings that the arguments give. Those left out are absent, so a plan's values stand.

    The help shows each of `groups` under its title.
    """
    flags = {flag.key: flag for group in groups.values() for flag in group}
    with_values = {f"--{flag.name}" for flag in flags.values() if flag.needs_a_value}
    for word, following in itertools.pairwise([*arguments, "--"]):
        if word in with_values and following.startswith("--"):
            raise InputError(f"{word} needs a value; see `grpo-probe {command} --help`.")
    for flag, _, following in zip(arguments, arguments[1:], arguments[2:], strict=False):
        if flag == "--policy" and not following.startswith("-") and not _is_a_source(following):
            raise InputError(f"policy: give the flag once for each, as in --policy {following}.")
    boxes = [_box(number, *group) for number, group in enumerate(groups.items())]
    parsed, unknown = tyro.cli(
        cast(type[object], dataclasses.make_dataclass("Flags", boxes)),
        prog=f"grpo-probe {command}",
        description=description,
        args=arguments,
        config=(tyro.conf.DisallowNone, tyro.conf.OmitArgPrefixes),
        return_unknown_args=True,
    )
    if unknown:
        named = [each[2:].partition("=")[0] for each in unknown if each.startswith("--")]
        refuse_unused(command, [each.replace("-", "_") for each in named])
        names = [f"--{flag.name}" for flag in flags.values() if not flag.is_positional]
        fix = suggest(unknown[0], names) if unknown[0].startswith("-") else "remove it."
        raise InputError(f"{command} takes no argument {unknown[0]!r}; {fix}")
    values = {
        key: flags[key].value_of(words)
        for box in vars(parsed).values()
        for key, words in vars(box).items()
    }
    return {key: value for key, value in values.items() if value is not None}


def _is_a_source(word: str) -> bool:
    """Whether a word after a flag's value is the command's plan file, run or training."""
    path = Path(word)
    return (
        path.suffix == ".toml" or (path / "plan.json").exists() or (path / "training.json").exists()
    )


def _box(number: int, title: str, flags: Sequence[Flag]) -> tuple[str, Any, Any]:
    """tyro draws a box for each dataclass within the one that it parses."""
    box = dataclasses.make_dataclass("Box", [flag.as_field() for flag in flags])
    annotation: Any = Annotated[box, tyro.conf.arg(name=title)]
    return f"box{number}", annotation, dataclasses.field(default_factory=box)
