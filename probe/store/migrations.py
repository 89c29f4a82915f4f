"""Read what earlier releases stored. No other module knows of their formats.

A file is brought up to date in memory as it is loaded, so reading a folder never changes it.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from pydantic import ValidationError

from grpo_probe.notes import Note, reason, warning
from grpo_probe.probe.methods import with_gradient
from grpo_probe.probe.plan.collection import Collection
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.store.vector_format import Header, VectorFile, mapped_records
from grpo_probe.probe.trainers import own
from grpo_probe.probe.trainers.config import TrainerConfig
from grpo_probe.sim.bundled import BUNDLED_TASK
from grpo_probe.sim.libero import MOST_TICKS_PER_REPLAN, is_libero

Content: TypeAlias = dict[str, Any]

_LATER_METRICS = ("score_error", "spread", "flat_groups", "broken", "actor/lr", "step_kl")
_WENT_ON = "An alarm was raised at step {step}, and the training went on."


def migrated(path: Path, content: object) -> object:
    """The content of a stored JSON file, in today's format. It is yet to be validated."""
    migrate = _BY_FILE_NAME.get(path.name)
    return migrate(content, path.parent) if migrate and isinstance(content, dict) else content


def _plan(content: Content, folder: Path) -> Content:
    """The first plans did not record that their run collects vectors, nor a ceiling or a size."""
    content = {"collects_vectors": (folder / "vectors").exists()} | content
    with suppress(KeyError, TypeError, AttributeError):  # the reader reports a damaged plan
        for cell in content["cells"]:
            cell.setdefault("is_large", bool(cell.get("checkpoint")))
        if content["plan"]["env"] == BUNDLED_TASK.id and content.get("diagnostics"):
            best_rewards = BUNDLED_TASK.diagnostics["best_rewards"]
            content["diagnostics"].setdefault("best_rewards", best_rewards)
    return content


def _execution(content: Content, folder: Path) -> Content:
    """Before format 3, only a departure from the defaults shows what the user had named."""
    if content.get("format", 1) == 1:
        content = _execution_of_format_1(content, folder)
    if content["format"] != 2:
        return content
    try:
        plan = json.loads((folder / "plan.json").read_bytes())["plan"]
    except (FileNotFoundError, ValueError):  # the reader of that file reports it
        return content | {"format": 3}
    usual = Plan(env=plan["env"]).model_dump()
    named = [key for key in ("effect", "reward") if plan.get(key) != usual[key]]
    config = _stored_config(folder)
    batch = config.batch_at(plan.get("draws")) if config else None
    return content | {"format": 3, "named": named, "train_batch": batch}


def _stored_config(folder: Path) -> TrainerConfig | None:
    try:
        stored = json.loads((folder / "trainer_config.json").read_bytes())
        return TrainerConfig.model_validate(_trainer_config(stored, folder))
    except (FileNotFoundError, ValueError):  # the reader of that file reports it
        return None


def _execution_of_format_1(content: Content, folder: Path) -> Content:
    """It kept few of the flags, and the first runs none. What was collected tells more."""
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


def _trainer_config(content: Content, folder: Path) -> Content:
    if content.get("format") != 1:
        return content
    values = content.get("values", {})
    batch = values.get("env.train.total_num_envs", 0) * values.get("env.train.rollout_epoch", 1)
    notes = _config_notes(content.get("notes", []))
    return content | {"format": 2, "notes": notes, "train_batch": batch or None}


_BY_FILE_NAME: dict[str, Callable[[Content, Path], Content]] = {
    "plan.json": _plan,
    "execution.json": _execution,
    "trainer_config.json": _trainer_config,
}


def predates_checksums(path: Path, content: Content) -> bool:
    """Whether a file that has a checksum today rightly has none."""
    is_format_1 = path.name == "learnability.json" and content.get("format") == 1
    return is_format_1 and "checksum" not in content


def plan_as_it_began(stored: Plan, plan: Plan, flags: Mapping[str, Any]) -> Plan:
    """The plan with which a command resumes a LIBERO run that began under other defaults.

    The same command now implies more of how LIBERO is run, which would give other rows.
    """
    added = plan.env_kwargs.keys() - stored.env_kwargs.keys()
    spelt_out = Plan.checked({"env_kwargs": flags.get("env_kwargs", {})}).env_kwargs
    ran_whole_chunks = stored.ticks_per_replan is None and is_libero(plan.env)
    has_new_ticks = ran_whole_chunks and plan.ticks_per_replan == MOST_TICKS_PER_REPLAN
    has_new_kwargs = added & {"settling_ticks", "furniture_seed"}
    if not (has_new_ticks or has_new_kwargs) or added & spelt_out.keys():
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


def reads_that_only_hint(collection: Collection) -> dict[tuple[str, str], Note]:
    """An `actions` read that was taken on a few calls is too weak to decide by."""
    return {
        (cell, "actions"): warning("actions-hint", cell)
        for cell, reads in collection.coverage.items()
        if "actions" in reads and not reads["actions"].is_every_call
    }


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


def migrated_reads(stored: Content) -> Content:
    """A reads.json of format 1 had no notes, and in the first release no advice either."""
    if stored.get("format") != 1:
        return stored
    verdict, hand_off = stored["verdict"], stored.get("hand_off")
    cause = verdict.get("cause") or "sentence"
    reasons = [_note(cause, "reason", " ".join(verdict["reasons"]))]
    decision = "invalid" if verdict["decision"] == "invalid" else "unsure"
    advice = _advice(stored.get("advice") or {"decision": decision, "basis": "spread"})
    if not advice["cautions"]:
        advice["cautions"] = [
            _note(each["code"], "caution", each["text"], [each["cell"]])
            for each in verdict["cautions"]
        ]
    return stored | {
        "format": 2,
        "advice": advice | {"reward": stored["reward"]},
        "learnability": {
            cell: {method: _learnability(read, cell, method) for method, read in of_cell.items()}
            for cell, of_cell in stored.get("learnability", {}).items()
        },
        "forecast": _forecasts(stored),
        "hand_off": hand_off and _hand_off(hand_off),
        "warnings": [_note("sentence", "warning", text) for text in stored["warnings"]],
        "verdict": verdict | {"reasons": reasons},
    }


def _forecasts(holder: Content) -> Content:
    """They were all for our own trainer."""
    return {
        cell: {method: {"trainer": own.NAME} | each for method, each in of_cell.items()}
        for cell, of_cell in holder.get("forecast", {}).items()
    }


def _advice(stored: Content) -> Content:
    sentences = stored.get("reasons", [])
    coded = stored.get("coded_reasons") or [{"code": "sentence"} for _ in sentences]
    reasons = []
    for each, text in zip(coded, sentences, strict=True):
        hint = each.get("clue") or {}
        level = "hint" if hint else "reason"
        if each["code"] in ("table-premise", "some-solved-at-reset", "extreme-rewards"):
            level = "warning"
        figures = {key: each.get(key) for key in ("method", "tasks", "episodes")} | hint
        reasons.append(_note(each["code"], level, text, each.get("cells", ()), **figures))
    return stored | {
        "order": [each | {"method": each["method"] or ""} for each in stored.get("order", [])],
        "coded_reasons": reasons,
        "next_step": None,
        "cautions": [
            _note(code, "caution", each["text"], each["cells"])
            for each in stored.get("cautions", [])
            for code in each["codes"]
        ],
    }


def _learnability(stored: Content, cell: str, method: str) -> Content:
    cause = stored.get("cause")
    if cause is None:
        return stored
    code, figures = cause["code"], {"episodes": cause["episodes"], "error": cause["detail"]}
    note = _note(code, "reason", f"{cell}: {code}.", [cell], method=method, **figures)
    return stored | {"cause": note, "so_far": cause["so_far"]}


def _hand_off(stored: Content) -> Content:
    cells = {
        name: batch | {"differences": dict.fromkeys(batch["differences"], (None, None))}
        for name, batch in stored["cells"].items()
    }
    return stored | {"cells": cells, "config_notes": _config_notes(stored.get("config_notes", []))}


def _note(code: str, level: str, text: str, cells: Any = (), **figures: Any) -> Content:
    """Earlier releases stored a finished sentence, which the note keeps."""
    figures = {name: value for name, value in figures.items() if value not in (None, [])}
    return {"code": code, "level": level, "cells": list(cells), "figures": figures, "text": text}


def _config_notes(notes: list[Content]) -> list[Content]:
    return [_note(each["code"], "warning", each["text"], key=each["key"]) for each in notes]


def migrated_training(stored: Content, result: Content | None) -> Content:
    """training.json. Before format 3, only the result held the effect, budget and signal."""
    if stored["format"] >= 3:
        return stored
    result = result or {}
    plan = stored["plan"] | {"effect": result.get("effect", stored["plan"].get("effect"))}
    budgets = [
        forecast["episodes"]
        for by_method in result.get("forecast", {}).values()
        for forecast in by_method.values()
    ]
    return stored | {
        "format": 3,
        "plan": plan,
        "train_episodes": max(budgets, default=None),
        "probe_showed_a_signal": (result.get("advice") or {}).get("decision") == "train",
        "kept_flags": {key: plan[key] for key in ("effect", "knock_away") if plan.get(key)},
    }


def migrated_evaluations(stored: Content) -> Content:
    """evaluations.json only saves work. Format 1 kept too little, so its episodes run again."""
    return stored if stored["format"] >= 2 else {"format": 2, "rows": {}}


def migrated_history(stored: Content, version: int) -> Content:
    """The part of state.safetensors that is no tensor. The tensors' names have never changed."""
    if version >= 3:
        return stored
    history = {key: value for key, value in stored.items() if key != "log"}
    return history | {
        "metrics": _with_later_metrics(stored["log"]),
        "alarms": _alarms_as_notes(stored),
    }


def migrated_result(stored: Content) -> Content:
    """result.json. Format 1 had sentences where there are now notes."""
    if stored["format"] >= 2:
        return stored
    findings = [
        {"code": "earlier-finding", "level": "hint", "text": each} for each in stored["findings"]
    ]
    result = stored | {
        "format": 2,
        "curve": _with_later_metrics(stored["curve"]),
        "findings": findings,
        "forecast": _forecasts(stored),
        "alarms": _alarms_as_notes(stored),
    }
    if stored.get("control"):
        result["control"] = stored["control"] | {"alarms": _alarms_as_notes(stored["control"])}
    if stored.get("advice"):
        advice = stored["advice"]
        reason = {"code": f"pilot-{advice['code']}", "level": "reason"}
        reason["text"] = " ".join(advice["reasons"])
        result["advice"] = {"decision": advice["decision"], "coded_reasons": [reason]}
    return result


def _with_later_metrics(log: list[Content]) -> list[Content]:
    return [line | {name: line.get(name) for name in _LATER_METRICS} for line in log]


def _alarms_as_notes(holder: Content) -> list[Content]:
    notes = []
    for alarm in holder.get("alarms", []):
        figures = {key: value for key, value in alarm.items() if key != "code"}
        note = {"code": f"alarm-{alarm['code']}", "level": "warning", "figures": figures}
        if alarm["response"] == "went-on":  # a folder of format 1 heeded no alarm
            note["text"] = _WENT_ON.format(**alarm)
        notes.append(note)
    return notes
