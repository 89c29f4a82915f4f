"""Bring what earlier releases stored of a training to today's formats."""

from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

_LATER_METRICS = ("score_error", "spread", "flat_groups", "broken", "actor/lr", "step_kl")
_WENT_ON = "An alarm was raised at step {step}, and the training went on."


def migrate_training(stored: Json, result: Json | None) -> Json:
    """training.json. Before format 3, only the result held the effect and the budget."""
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
        "kept_flags": {key: plan[key] for key in ("effect", "knock_away") if plan.get(key)},
    }


def migrate_history(stored: Json, version: int) -> Json:
    """The part of state.safetensors that is no tensor. The tensors' names have never changed."""
    if version >= 3:
        return stored
    history = {key: value for key, value in stored.items() if key != "log"}
    return history | {
        "metrics": _with_later_metrics(stored["log"]),
        "alarms": _alarms_as_notes(stored),
    }


def migrate_result(stored: Json) -> Json:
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


def _with_later_metrics(log: list[Json]) -> list[Json]:
    return [line | {name: line.get(name) for name in _LATER_METRICS} for line in log]


def _alarms_as_notes(holder: Json) -> list[Json]:
    notes = []
    for alarm in holder.get("alarms", []):
        figures = {key: value for key, value in alarm.items() if key != "code"}
        note = {"code": f"alarm-{alarm['code']}", "level": "warning", "figures": figures}
        if alarm["response"] == "went-on":  # a folder of format 1 heeded no alarm
            note["text"] = _WENT_ON.format(**alarm)
        notes.append(note)
    return notes
