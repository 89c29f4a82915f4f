"""endings.jsonl: how each episode ended, and what range its actions used. It is beside the rows."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from grpo_probe.probe.store.files import ENDINGS_FILE
from grpo_probe.probe.table import KEY
from grpo_probe.tabular.json_lines import json_line_frames

_SCHEMA = KEY | {
    "terminated": pl.Boolean(),  # the env ended it, and no time limit did
    "action_min": pl.List(pl.Float32),  # for each action value, over the episode's ticks
    "action_max": pl.List(pl.Float32),
}


def ending_line(key: Mapping[str, Any], ending: Mapping[str, Any]) -> bytes:
    """An episode's line of the file."""
    return json.dumps({**key, **ending}).encode() + b"\n"


def load_endings(folders: Sequence[Path]) -> pl.DataFrame:
    """A row for each episode that has a line. One that was killed before its row has two."""
    paths = [folder / ENDINGS_FILE for folder in folders if (folder / ENDINGS_FILE).exists()]
    blocks = [block for path in paths for block in json_line_frames(path, _SCHEMA, [])]
    every = pl.concat([pl.DataFrame(schema=_SCHEMA), *blocks])
    return every.unique(list(KEY), keep="last", maintain_order=True)
