"""Read settings from a plan file and from flags or keywords, and write plan files."""

import json
import os
import textwrap
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from grpo_probe.errors import InputError
from grpo_probe.factories import source_file
from grpo_probe.moved_files import relocated
from grpo_probe.policies.bundled import BUNDLED_POLICIES
from grpo_probe.policies.layouts import layout_of_folder
from grpo_probe.policies.model_settings import PATH_KEYS
from grpo_probe.policies.settings import LoadSettings
from grpo_probe.policies.trained import base_of, refuse_untrusted_base
from grpo_probe.probe.plan.env_kwargs import format_suite
from grpo_probe.probe.plan.execution import EXECUTION_SECTIONS, Execution
from grpo_probe.probe.plan.implied import over_the_config, with_implied_settings
from grpo_probe.probe.plan.settings import PLAN_SECTIONS, Plan
from grpo_probe.probe.trainers import TRAINER_KEYS, load_trainer_config
from grpo_probe.settings import as_toml, declaration, flag_spelling, given, unknown_key
from grpo_probe.tabular.limits import check_nesting, nested_too_deeply, read_at_most
from grpo_probe.text import decode_text

PLAN_FORMAT = 1
_MAX_PLAN_BYTES = 16 << 20
_IMPLIED_KEYS = {"env_kwargs", "ticks_per_replan", "model_settings"}


def load_settings(
    file: str | os.PathLike[str] | None, overrides: Mapping[str, Any]
) -> tuple[Plan, Execution]:
    """Validate a plan file, if there is one, with the overrides that are not None on top."""
    plan, execution = _validated(file, overrides)
    # A plan file in a training folder stands for that folder's code, as it could name it itself.
    own_folder = None if file is None else str(Path(file).parent.resolve())
    _refuse_untrusted(plan, [each for each in plan.policy if each != own_folder])
    return plan, execution


def keys_in(file: Path) -> set[str]:
    """The settings that a plan file gives."""
    return set(_read_toml(file))


def _refuse_untrusted(plan: Plan, policies: Sequence[str]) -> None:
    if not plan.trust_remote_code:
        for policy in policies:
            refuse_untrusted_base(policy)


def _validated(
    file: str | os.PathLike[str] | None, overrides: Mapping[str, Any]
) -> tuple[Plan, Execution]:
    from_file = {} if file is None else _with_full_paths(_read_toml(Path(file)), Path(file).parent)
    if file is not None and base_of(str(Path(file).parent)):  # a training wrote its paths
        for key in from_file.keys() & (Plan.keys_that("code") - {"policy"} | {"reference"}):
            from_file[key] = relocated(str(from_file[key]), Path(file))
    from_caller = _with_full_paths(given(overrides), Path())
    values = from_file | from_caller
    origins: dict[str, object] = dict.fromkeys(from_file.keys() - from_caller, file)
    known = Plan.model_fields | Execution.model_fields
    if unknown := [key for key in values if key not in known]:
        raise unknown_key(unknown[0], known, origins)
    execution = Execution.take_from(values, origins)
    if config := load_trainer_config(execution.trainer_config, values.get("trainer")):
        origins |= dict.fromkeys(config.plan.keys() - values, execution.trainer_config)
        values = _with_full_paths(over_the_config(config, values), Path())
    return with_implied_settings(Plan.checked(values, origins | {"": file})), execution


def settings_over(stored: Plan, overrides: Mapping[str, Any]) -> tuple[Plan, Execution]:
    """A run's own plan, with the overrides that are not None on top."""
    values = stored.model_dump(mode="json", exclude_none=True)
    asked = given(overrides)
    if asked.get("trainer", stored.trainer) != stored.trainer:
        # A stored plan spells out its defaults, which must not hide those of the new trainer.
        usual = Plan(trainer=stored.trainer).model_dump(mode="json", include=set(TRAINER_KEYS))
        values = {key: value for key, value in values.items() if usual.get(key) != value}
    plan, _ = _validated(None, values | asked | {"trainer_config": None})
    if "policy" in asked:
        _refuse_untrusted(plan, plan.policy)
    if not asked.keys() & {"policy", "env", "env_kwargs"} and plan.trainer == stored.trainer:
        # The stored plan holds all that was implied for its episodes, and nothing may be added.
        plan = plan.model_copy(update=stored.model_dump(include=_IMPLIED_KEYS - asked.keys()))
    return plan, Execution.take_from(_with_full_paths(asked, Path()))


def plan_template() -> str:
    """The registered plan, with every key explained."""
    lines = [
        "# A grpo-probe plan. As it stands it is the registered plan, and every key is optional.",
        "# A flag of the same name overrides each key. File names are relative to this file.",
        f"format = {PLAN_FORMAT}",
    ]
    for section in PLAN_SECTIONS + EXECUTION_SECTIONS:
        effect = "" if section in PLAN_SECTIONS else " (changes no row)"
        lines.append(f"\n# --- {section.__doc__}{effect} ---")
        for key, field in section.model_fields.items():
            lines += ["", *(f"# {line}" for line in textwrap.wrap(str(field.description), 96))]
            if (example := declaration(field)["example"]) is None:
                # A key that is set would win over the trainer, or shorten the policy's timeout.
                mark = "# " if key in (*TRAINER_KEYS, "timeout_seconds") else ""
                lines.append(f"{mark}{flag_spelling(key)} = {as_toml(section.shown_default(key))}")
            else:
                lines.append(f"# {flag_spelling(key)} = {as_toml(example)}")
    return "\n".join(lines) + "\n"


def plan_as_toml(plan: Plan) -> str:
    # Defaults are written too, since some of them depend on the env.
    values = {"format": PLAN_FORMAT} | plan.model_dump(mode="json", exclude_none=True)
    if "null" in json.dumps(plan.env_kwargs):  # TOML has no null, but the flag's spelling has
        values["env_kwargs"] = [
            f"{key}={json.dumps(each)}" for key, each in plan.env_kwargs.items()
        ]
    del values["suite"]
    for key, tasks in plan.suite.items():
        values["suite"] = format_suite(key, tasks)
    return "\n".join(f"{flag_spelling(key)} = {as_toml(value)}" for key, value in values.items())


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(decode_text(read_at_most(path, _MAX_PLAN_BYTES, "a plan file")))
        check_nesting(path, table)
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}; give a plan file, which `grpo-probe init` writes."
        ) from None
    except RecursionError:
        raise nested_too_deeply(path) from None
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


def _with_full_paths(values: dict[str, Any], folder: Path) -> dict[str, Any]:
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
            return str(layout_of_folder(path).exact_folder(path))
        return str(path.resolve()) if os.path.exists(path) else text  # noqa: PTH110

    resolved = dict(values)
    if "policy" in values:
        resolved["policy"] = reference(values["policy"])
    for key in Plan.keys_that("code") - {"policy"}:
        if isinstance(values.get(key), str) and source_file(values[key]):
            resolved[key] = reference(values[key])
    if isinstance(values.get("reference"), str | Path):
        resolved["reference"] = str((folder / Path(values["reference"]).expanduser()).resolve())
    for key in "out", "trainer_config":
        if isinstance(values.get(key), str):
            resolved[key] = folder / Path(values[key]).expanduser()
    if "model_settings" in values:
        table = LoadSettings.checked({"model_settings": values["model_settings"]}).model_settings
        paths = {
            k: str((folder / Path(table[k]).expanduser()).resolve())
            for k in PATH_KEYS
            if table.get(k)
        }
        resolved["model_settings"] = table | paths
    return resolved
