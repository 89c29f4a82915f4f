"""How often each piece of advice came true in the validation study, which writes the record."""

from pathlib import Path

from pydantic import BaseModel

from grpo_probe.probe.analysis.results import Advice
from grpo_probe.probe.analysis.statistics import share_interval
from grpo_probe.probe.methods import ACTIONS

RECORD_FILE = Path(__file__).with_name("track_record.json")


class Outcomes(BaseModel):
    cases: int
    gained: int


class TrackRecord(BaseModel):
    """The held-out cases, by the basis of the advice and then by what it said."""

    learnability: dict[str, Outcomes]
    spread: dict[str, Outcomes]


def how_often_it_came_true(advice: Advice, methods_read: set[str]) -> str:
    """How the cases that got this decision ended, and the hit rate of advice on this basis."""
    record = TrackRecord.model_validate_json(RECORD_FILE.read_bytes())
    if advice.basis == "spread":
        subject, by_decision = "a rule that goes by the spread alone", record.spread
    else:
        subject, by_decision = "the advice of --until-sure", record.learnability
    cases = sum(each.cases for each in by_decision.values())
    right = sum(
        each.gained if decision == "train" else each.cases - each.gained
        for decision, each in by_decision.items()
    )
    gainers = sum(each.gained for each in by_decision.values())
    low, high = share_interval(right / cases, cases)
    in_all = (
        f"Over all decisions, {subject} was right in {right} of {cases} test cases "
        f"({right / cases:.0%} [{low:.0%}, {high:.0%}]), all of them small policies. "
        f"Always training would have been right in {gainers}."
    )
    rests_on = {advice.order[0].method} if advice.order else methods_read
    if advice.basis == "learnability" and rests_on == {ACTIONS}:
        return f"Advice that rests on the actions read alone has not been tested. {in_all}"
    if advice.decision in ("train", "park") and (same := by_decision.get(advice.decision)):
        gained = "gained from training" + " anyway" * (advice.decision == "park")
        told = f"Of {same.cases} test cases (each a cell and a method) told to {advice.decision}"
        return f"{told}, {same.gained} {gained}. {in_all}"
    return in_all
