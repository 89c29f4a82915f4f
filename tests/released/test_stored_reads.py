"""The reads.json of every release opens as `Reads`, with all its figures and sentences."""

import json

import pytest

import grpo_probe
from tests.released.helpers import HERE, assert_keeps, load

STORED = sorted(HERE.rglob("reads.json"))
# Format 2 holds these as notes, or under one other field.
REPLACED = {"format", "reasons", "coded_reasons", "cautions", "warnings", "cause", "departures"}
REPLACED |= {
    "next_step",
    "next_settings",
    "tasks_to_train",
    "decides",
    "seeds_to_settle",
    "evaluations",
}


def without_notes(stored):
    if not isinstance(stored, dict):
        return stored
    return {key: without_notes(each) for key, each in stored.items() if key not in REPLACED}


@pytest.mark.parametrize("path", STORED, ids=lambda path: str(path.parent.relative_to(HERE)))
def test_it_opens_whole(path):
    stored, reads = load(path), grpo_probe.Reads.model_validate_json(path.read_bytes())
    del stored["verdict"]["settings"]  # the advice has them
    assert_keeps(without_notes(stored), json.loads(reads.model_dump_json()))
    advice = stored.get("advice") or {"reasons": [], "cautions": stored["verdict"]["cautions"]}
    assert [note.text for note in reads.advice.coded_reasons] == advice["reasons"]
    assert [note.text for note in reads.warnings] == stored["warnings"]
    assert reads.verdict.reasons[0].text == " ".join(stored["verdict"]["reasons"])
    assert {note.text for note in reads.advice.cautions} == {c["text"] for c in advice["cautions"]}
    if "coded_reasons" in advice:
        stored_codes = [each["code"] for each in advice["coded_reasons"]]
        assert [note.code for note in reads.advice.coded_reasons] == stored_codes


@pytest.mark.parametrize("name", ["suite", "batched"])
def test_actions_that_were_read_on_a_few_calls_are_shown_and_still_decide_nothing(name):
    reads = grpo_probe.read(HERE / "9c2df49" / name)
    for cell, of_cell in reads.learnability.items():
        assert of_cell.keys() - reads.forecast[cell].keys() == {"actions"}
