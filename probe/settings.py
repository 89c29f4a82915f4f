"""Read a plan, and the settings that leave its rows alone, from a TOML file and from flags."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from grpo_probe.errors import InputError, suggest
from grpo_probe.factories import source_file
from grpo_probe.policies.lerobot.checkpoints import camera_sizes, is_checkpoint, local_checkpoint
from grpo_probe.policies.trained import base_of, first_base
from grpo_probe.probe.plan import BUNDLED_POLICIES, Plan, flag_spelling
from grpo_probe.sim.config import PICK_PLACE_CAMERAS, PICK_PLACE_ID
from grpo_probe.text import decode_text

PLAN_FORMAT = 1
TIMEOUT_SECONDS = 120.0
TEMPLATE = Path(__file__).with_name("registered.toml")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Execution(BaseModel):
    """How a plan is run. None of this can change a row, so it may differ when a run resumes."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    out: Annotated[Path | None, Field(strict=False)] = None
    workers: Annotated[int, Field(ge=1, le=1024)] = Field(
        default_factory=lambda: min(usable_cores(), 16)
    )
    skip_oracles: bool = False
    budget_hours: Annotated[float, Field(gt=0)] | None = None
    timeout_seconds: Annotated[float, Field(gt=0, le=1e9)] = TIMEOUT_SECONDS
    ray: str | None = None
    ray_actors: Annotated[int, Field(ge=1)] | None = None
    ray_cpus: Annotated[int, Field(ge=1)] | None = None
    ray_gpus: Annotated[float, Field(ge=0)] | None = None


def load_settings(path: Path | None, overrides: Mapping[str, Any]) -> tuple[Plan, Execution]:
    """Validate a plan file, if there is one, with the overrides that are not None on top."""
    from_file = {} if path is None else _anchored(_read_toml(path), path.parent)
    given = {key.replace("-", "_"): value for key, value in overrides.items() if value is not None}
    values = from_file | _anchored(given, Path())

    def source(key: str) -> str:
        return f"{path}: " if path and key not in given else ""

    known = [*Plan.model_fields, *Execution.model_fields]
    for key in values:
        if key not in known:
            fix = suggest(flag_spelling(key), map(flag_spelling, known))
            raise InputError(f"{source(key)}unknown key {flag_spelling(key)!r}; {fix}")
    try:
        execution = {key: values.pop(key) for key in Execution.model_fields if key in values}
        return _with_cameras(Plan.model_validate(values)), Execution.model_validate(execution)
    except ValidationError as error:
        key, problem = first_problem(error)
        raise InputError(f"{source(key)}{problem}") from None


def first_problem(error: ValidationError) -> tuple[str, str]:
    """The key at fault, if it is one key, and a sentence on it."""
    first = error.errors()[0]
    key = str(first["loc"][0]) if first["loc"] else ""
    if first["type"] == "value_error":
        problem = first["msg"].removeprefix("Value error, ")
    else:
        wanted = first["msg"].replace("Input should", "must").replace("Tuple", "the list")
        problem = f"{wanted}, not {first['input']!r}"
    return key, f"{flag_spelling(key)}: {problem}." if key else f"{problem}."


def _with_cameras(plan: Plan) -> Plan:
    """Turn on the bundled task's cameras for the checkpoints that read them, at their size."""
    sizes = {
        name: size
        for reference in map(first_base, plan.policy)
        if reference not in BUNDLED_POLICIES and is_checkpoint(reference)
        for name, size in camera_sizes(reference).items()
    }
    if plan.env != PICK_PLACE_ID or not sizes:
        return plan
    sources = {new: old for old, new in plan.rename_cameras.items()}
    names = {sources.get(name, name) for name in sizes.keys() - set(plan.missing_cameras)}
    cameras = sorted(names) if names <= set(PICK_PLACE_CAMERAS) else True
    implied: dict[str, Any] = {"cameras": cameras}
    if size := next(filter(None, sizes.values()), None):
        implied["image_size"] = size
    return plan.model_copy(update={"env_kwargs": implied | plan.env_kwargs})


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(decode_text(path.read_bytes()))
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}; give a plan file, which `grpo-probe init` writes."
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path}: not valid TOML: {error}. Text needs straight quotes, as in seeds = "0-14".'
        ) from None
    if table.pop("format", PLAN_FORMAT) != PLAN_FORMAT:
        raise InputError(f"{path}: format: only {PLAN_FORMAT} is known; upgrade grpo-probe.")
    values: dict[str, Any] = {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) in values:
            raise InputError(f"{path}: {flag_spelling(name)} is set twice; keep one.")
        values[name] = value
    return values


def _anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Make file names absolute, so that the frozen plan finds them from any folder."""

    def reference(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [reference(each) for each in value]
        if not isinstance(value, str | Path) or value in (*BUNDLED_POLICIES, ""):
            return value
        text = str(value)
        if (file := source_file(text)) is not None:
            return f"{(folder / file.expanduser()).resolve()}:{text.rpartition(':')[2]}"
        path = folder / Path(text).expanduser()
        if os.path.isdir(path) and base_of(str(path)) is None:  # noqa: PTH112
            return str(local_checkpoint(path))  # "last" may move on while the run does not
        return str(path.resolve()) if os.path.exists(path) else text  # noqa: PTH110

    anchored = dict(values)
    if "policy" in values:
        anchored["policy"] = reference(values["policy"])
    for key in "env", "reward", "success":
        if isinstance(values.get(key), str) and source_file(values[key]):
            anchored[key] = reference(values[key])
    if isinstance(values.get("reference"), str | Path):
        anchored["reference"] = str((folder / Path(values["reference"]).expanduser()).resolve())
    if isinstance(values.get("out"), str):
        anchored["out"] = folder / Path(values["out"]).expanduser()
    return anchored
