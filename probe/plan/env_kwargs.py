"""An env's arguments as people write them, and the suite that varies one of them."""

import ast
import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import BeforeValidator, JsonValue

from grpo_probe.settings import as_table, as_tuple

MAX_TASKS = 1_000
_HOW = "write one env argument and its values, as task_id=0-9 or level=easy,hard"


def _as_typed_table(value: object) -> object:
    """As `as_table`, but a flag's numbers, lists and booleans are read as such."""
    table = as_table(value)
    if table is not value and isinstance(table, dict):
        for key, text in table.items():
            table[key] = _typed(text)
    return table


def _typed(text: str) -> object:
    """A value as JSON or Python spells it, such as true, .2 or (1, 2). Any other is text."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        # Python would also read 1,2 as a pair and 1_0 as ten, which are more likely names.
        if re.fullmatch(r"True|False|None|[-+.\deE]+|[(\[{].*[)\]}]", text):
            return json.loads(json.dumps(ast.literal_eval(text)))
    return text


def task_name(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def parse_suite(suite: object) -> dict[str, list[object]]:
    """Read `KEY=VALUES`, or a table of one key. A value that comes twice counts once."""
    if isinstance(suite, str) and "=" in suite:
        suite = dict([suite.split("=", 1)])
    if suite == {}:
        return {}
    if not isinstance(suite, dict) or len(suite) > 1 or not str(*suite).strip().isidentifier():
        raise ValueError(_HOW)
    ((key, given),) = suite.items()
    values = _values_in(given) if isinstance(given, str) else given
    tasks: dict[str, object] = {}
    for value in values if isinstance(values, range | Iterator) else as_tuple(values):
        tasks[task_name(value)] = value
        if len(tasks) > MAX_TASKS:
            raise ValueError(f"a suite holds at most {MAX_TASKS:,} tasks; name fewer")
    if not tasks or "" in tasks:
        raise ValueError(f"{key} lacks a value; {_HOW}")
    return {key.strip(): list(tasks.values())}


def _values_in(text: str) -> Iterator[object]:
    if isinstance(whole := _typed(text.strip()), list):
        yield from whole
        return
    if re.search(r"[\[\](){}=]", text):
        raise ValueError(f"{text!r} is no plain list; write such values as JSON, as in [[1, 2]]")
    for part in map(str.strip, text.rstrip(", ").split(",")):
        if not (ends := re.fullmatch(r"([0-9]+)\s*[-–]\s*([0-9]+)", part)):
            yield _typed(part)
        elif int(ends[1]) <= int(ends[2]):
            yield from range(int(ends[1]), int(ends[2]) + 1)
        else:
            raise ValueError(f"the range {part} is empty; put the lower value first")


def format_suite(key: str, values: Sequence[object]) -> str:
    """Text that `--suite` reads back as these values."""
    plain = f"{key}={','.join(map(task_name, values))}"
    with contextlib.suppress(ValueError):
        if json.dumps(parse_suite(plain)[key]) == json.dumps(list(values)):
            return plain
    return f"{key}={json.dumps(list(values))}"


EnvKwargs = Annotated[dict[str, JsonValue], BeforeValidator(_as_typed_table)]
Suite = Annotated[dict[str, list[JsonValue]], BeforeValidator(parse_suite)]
