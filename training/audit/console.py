"""Read the metrics and the config that trainers print among their other output."""

import ast
import json
import re
from collections.abc import Iterator
from pathlib import Path

from grpo_probe.notes import Note, warning
from grpo_probe.tabular.delimited import looks_cut
from grpo_probe.training.audit.runs import dotted

_RAY_PREFIX = re.compile(r"\([^()]*\bpid=\d+[^()]*\) ?")
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?|nan|inf)"

_VERL_LINE = re.compile(r"(?<![\w/])step:(\d+)( - \S+:.*)")
_VERL_LINE_SO_FAR = re.compile(r"(?<![\w/])step:\d+ - .*")
_VERL_METRIC = re.compile(rf" - ([^\s:]+):(?:np\.\w+\()?({_NUMBER})")
_SIMPLEVLA_LINE = re.compile(r"^[\d:.T-]+\t(\d+)\t(\{.*\})$", re.MULTILINE)
_RLINF_STEP = re.compile(r"│ Global Step: +(\d+)/")
_RLINF_SECTION = re.compile(r"├─+ (.+?) ─+┤")
_RLINF_METRIC = re.compile(rf"│([\w/]+)=({_NUMBER}) ")
_RLINF_PREFIXES = {
    "Environment": "env/",
    "Rollout": "rollout/",
    "Evaluation": "eval/",
    "Time": "time/",
    "Training/Actor": "train/",
}
TRL_LINE = re.compile(r"\{'loss': .*'epoch': ")


def has_steps(text: str) -> bool:
    return any(each.search(text) for each in (_VERL_LINE, _SIMPLEVLA_LINE, _RLINF_STEP))


def without_a_cut_step(path: Path, text: str, warnings: list[Note]) -> str:
    """Drop verl's last line if it is half written. The other consoles close each value."""
    whole, _, last = text.rstrip("\0").rpartition("\n")
    line = _VERL_LINE_SO_FAR.search(last)
    if line is None:
        return text
    fields = line[0].split(" - ")
    # Evaluations have lines of their own, so the line to compare with begins with the same metric.
    first = fields[1].partition(":")[0]
    alike = [
        each.split(" - ") for each in _VERL_LINE_SO_FAR.findall(whole) if f" - {first}" in each
    ]
    if alike and not looks_cut(fields, min(alike, key=len)):
        return text
    warnings.append(warning("last-line-cut", path=path, line=text.count("\n") + 1))
    return whole


def read_metrics(text: str) -> Iterator[tuple[int, str, object]]:
    """Yield each value with its step and its metric's name."""
    for step, rest in _VERL_LINE.findall(text):
        yield from ((int(step), name, value) for name, value in _VERL_METRIC.findall(rest))
    for step, record in _SIMPLEVLA_LINE.findall(text):
        yield from ((int(step), name, value) for name, value in json.loads(record).items())
    tables = _RLINF_STEP.split(text)[1:]
    for step, table in zip(tables[::2], tables[1::2], strict=True):
        sections = _RLINF_SECTION.split(table)[1:]
        for title, cells in zip(sections[::2], sections[1::2], strict=True):
            if prefix := _RLINF_PREFIXES.get(title):
                for name, value in _RLINF_METRIC.findall(cells):
                    yield int(step), prefix + name, value


def read_config(text: str) -> dict[str, object] | None:
    """The config that verl prints as it starts. It is empty if absent, and None if damaged."""
    start = re.search(r"^(.*?)\{'actor_rollout_ref':", text, re.MULTILINE)
    if start is None:
        return {}
    # Other processes write in between. The config's own lines are indented behind one prefix.
    prefix = _RAY_PREFIX.search(start[1])
    first, _, rest = text[start.end(1) :].partition("\n")
    indented = rf"^.*?{re.escape(prefix[0])}( .*)" if prefix else r"^( .*)"
    lines = [first]
    depth = first.count("{") - first.count("}")
    for line in re.finditer(indented, rest, re.MULTILINE):
        if depth <= 0:
            break
        lines.append(line[1])
        depth += line[1].count("{") - line[1].count("}")
    try:
        return dict(dotted(ast.literal_eval("\n".join(lines))))
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError, MemoryError):
        return None
