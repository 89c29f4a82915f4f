"""How a setting is declared. Its flag, plan key, Python keyword and help all follow from that."""

import json
from collections.abc import Mapping
from typing import Any, Literal, Self, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from grpo_probe.errors import InputError, suggest

Trait: TypeAlias = Literal[
    "positional",  # On the command line it has no flag.
    "repeated",  # Its flag is given once for each value.
    "one word",  # Its flag takes all of its values in one word, as in 0-4,9.
    "negatable",  # It has a flag that begins with --no- too.
    "code",  # It may name a function in one of the user's files.
    "may change",  # A folder can be resumed with another value of it.
]


def setting(
    default: Any, description: str, *traits: Trait, metavar: str | None = None, example: Any = None
) -> Any:
    """Declare a setting. `example` is what `init` shows if there is no fixed default to show."""
    extra: dict[str, Any] = {"traits": list(traits), "metavar": metavar, "example": example}
    return Field(default, description=description, json_schema_extra=extra)


def declaration(field: FieldInfo) -> dict[str, Any]:
    """The traits, metavar and example that `setting` was given."""
    assert isinstance(field.json_schema_extra, dict)
    return field.json_schema_extra


class Settings(BaseModel):
    """A set of fields that were each declared with `setting`."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True
    )

    @classmethod
    def keys_that(cls, trait: Trait) -> set[str]:
        return {
            key for key, field in cls.model_fields.items() if trait in declaration(field)["traits"]
        }

    @classmethod
    def shown_default(cls, key: str) -> Any:
        """A key's default as a plan would spell it, or None if its description explains it."""
        if declaration(cls.model_fields[key])["example"] is not None:
            return None
        shown = cls.model_construct().model_dump(mode="json", include={key}).get(key)
        return None if shown == [] else shown

    @classmethod
    def checked(cls, values: Mapping[str, Any], origins: Mapping[str, object] = {}) -> Self:
        """Validate values, or raise an InputError. `origins` names the file of each key, if any."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            key = str(first["loc"][0]) if first["loc"] else ""
            if first["type"] == "extra_forbidden":
                raise unknown_key(key, cls.model_fields, origins) from None
            place = [str(each) for each in (origins.get(key), flag_spelling(key)) if each]
            raise InputError(": ".join([*place, f"{problem_in(error)}."])) from None

    @classmethod
    def take_from(cls, values: dict[str, Any], origins: Mapping[str, object] = {}) -> Self:
        """Remove this class's keys from `values`, and validate them."""
        ours = {key: values.pop(key) for key in cls.model_fields if key in values}
        return cls.checked(ours, origins)


def problem_in(error: ValidationError) -> str:
    """What is wrong with the first value that pydantic refused, to follow that value's name."""
    first, *others = error.errors()
    if first["type"] == "value_error":
        return first["msg"].removeprefix("Value error, ")
    if first["type"] == "missing":
        also = [flag_spelling(str(e["loc"][0])) for e in others if e["type"] == "missing"]
        return "must be given" + "".join(f", and so must {name}" for name in also)
    wanted = first["msg"].replace("Input should", "must").replace("Tuple", "the list")
    return f"{wanted.partition(', unable to')[0]}, not {first['input']!r}"


def unknown_key(key: str, known: Mapping[str, object], origins: Mapping[str, object]) -> InputError:
    file = f"{origins[key]}: " if key in origins else ""
    fix = suggest(flag_spelling(key), map(flag_spelling, known))
    return InputError(f"{file}unknown key {flag_spelling(key)!r}; {fix}")


def given(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords under their Python spelling. A value of None means that it was not given."""
    return {key.replace("-", "_"): value for key, value in keywords.items() if value is not None}


def flag_spelling(key: str) -> str:
    return key.replace("_", "-")


def as_toml(value: object) -> str:
    """A value on one line of TOML, which writes numbers and text much as JSON does."""
    if isinstance(value, dict):
        pairs = [
            f"{key if key.isascii() and key.isidentifier() else as_toml(key)} = {as_toml(each)}"
            for key, each in value.items()
        ]
        return "{ " + ", ".join(pairs) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_toml, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def as_tuple(value: object) -> tuple[object, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def as_table(value: object) -> object:
    """Turn a flag's list of KEY=VALUE into a table. A table stays as it is."""
    if not isinstance(value, list | tuple):
        return value
    wrong = [each for each in value if "=" not in str(each)]
    if wrong:
        raise ValueError(f"write {wrong[0]!r} as KEY=VALUE")
    return dict(str(each).split("=", 1) for each in value)


OneOrSeveral = BeforeValidator(as_tuple)
