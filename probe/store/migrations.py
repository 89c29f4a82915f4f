"""Read what earlier releases stored. No other module knows of their formats.

A file is brought up to date in memory as it is loaded, so reading a folder never changes it.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from pydantic import ValidationError

from grpo_probe.notes import reason
from grpo_probe.probe.methods import with_gradient
from grpo_probe.probe.plan.collection import Collection
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.store.vector_format import Header, VectorFile, mapped_records

Content: TypeAlias = dict[str, Any]


def migrated(path: Path, content: object) -> object:
    """The content of a stored JSON file, in today's format. It is yet to be validated."""
    migrate = _BY_FILE_NAME.get(path.name)
    return migrate(content, path.parent) if migrate and isinstance(content, dict) else content


def _plan(content: Content, folder: Path) -> Content:
    """The first plans did not record that their run collects vectors."""
    return {"collects_vectors": (folder / "vectors").exists()} | content


def _execution(content: Content, folder: Path) -> Content:
    """Format 1 kept few of the flags, and the first runs none. What was collected tells more."""
    if content.get("format", 1) != 1:
        return content
    settings = content.get("settings", {})
    asked = {key: settings[key] for key in ("skip_oracles", "gradient_batch") if key in settings}
    asked |= _flags_that_collected(folder)
    return content | {"format": 2, "settings": settings, "asked": asked, "flags": list(asked)}


def _flags_that_collected(folder: Path) -> Content:
    try:
        collection = Collection.model_validate_json((folder / "learnability.json").read_bytes())
        cells = json.loads((folder / "plan.json").read_bytes())["cells"]
    except (FileNotFoundError, ValueError):  # the readers of those files report it
        return {}
    flags: Content = {}
    if collection.max_seeds:
        flags |= {"until_sure": True, "max_seeds": collection.max_seeds}
    methods = [name for names in collection.methods.values() for name in names]
    if methods and not with_gradient(methods) and any(cell["family"] for cell in cells):
        flags["learnability"] = "actions"
    for reads in collection.coverage.values():
        if with_gradient(reads) and "actions" in reads and reads["actions"].is_every_call:
            flags["learnability"] = "all"
    return flags


_BY_FILE_NAME: dict[str, Callable[[Content, Path], Content]] = {
    "plan.json": _plan,
    "execution.json": _execution,
}


def predates_checksums(path: Path, content: Content) -> bool:
    """Whether a file that has a checksum today rightly has none."""
    is_format_1 = path.name == "learnability.json" and content.get("format") == 1
    return is_format_1 and "checksum" not in content


def plan_as_it_began(stored: Plan, plan: Plan, flags: Mapping[str, Any]) -> Plan:
    """The plan with which a command resumes a LIBERO run that began under LeRobot's own limits.

    The same command now implies the trainer's limits, which would give other rows.
    """
    added = plan.env_kwargs.keys() - stored.env_kwargs.keys()
    spelt_out = Plan.checked({"env_kwargs": flags.get("env_kwargs", {})}).env_kwargs
    if "settling_ticks" not in added or added & spelt_out.keys():
        return plan
    kept = {key: value for key, value in plan.env_kwargs.items() if key not in added}
    ticks = flags.get("ticks_per_replan", stored.ticks_per_replan)
    return plan.model_copy(update={"env_kwargs": kept, "ticks_per_replan": ticks})


def migrated_vectors(path: Path, first_line: bytes, file: VectorFile) -> VectorFile:
    """`file` is what today's reader made of the vectors at `path`."""
    if file.header is None:
        return _vectors_of_format_1(path, first_line) or file
    # `actions` was once taken on a few calls beside each gradient read.
    is_thin = file.header.method == "actions" and not file.header.coverage.is_every_call
    return file._replace(is_closed=is_thin)


def _vectors_of_format_1(path: Path, first_line: bytes) -> VectorFile | None:
    """Its records have no checksum, and its gradients count the values that never act."""
    try:
        header = Header.model_validate_json(first_line)
    except ValidationError:
        return None
    # A damaged digit must not turn a file that has checksums into one that has none.
    if header.format != 1 or "coverage" in header.model_fields_set:
        return None
    fields = [("key", "<i8", (3,)), ("values", "<u2", (header.size,))]
    records = mapped_records(path, len(first_line), np.dtype(fields))
    # The zeros that a crash leaves would pass for seed 0's first draw, over again.
    has_key = records["key"].any(axis=1)
    is_sound = has_key | records["values"].any(axis=1) | (np.cumsum(~has_key) == 1)
    file = VectorFile.of(header, records, is_sound)._replace(is_closed=True)
    if header.method == "actions":
        return file
    return file._replace(blind_spot=reason("outdated-vectors", header.cell, method=header.method))
