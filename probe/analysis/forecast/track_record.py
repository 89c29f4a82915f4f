"""How often the forecast and its advice came true in the study, which writes the record."""

from pathlib import Path

from pydantic import BaseModel

RECORD_FILE = Path(__file__).with_name("track_record.json")


class Outcomes(BaseModel):
    cases: int
    gained: int  # at least one effect


class Intervals(BaseModel):
    cases: int
    held: int  # the true gain
    too_low: int


class Record(BaseModel):
    by_decision: dict[str, Outcomes]  # of all the cases
    test: Intervals
    others: Intervals  # the published agents and the small SmolVLA


class TrackRecord(BaseModel):
    probe: Record
    pilot: Record


def track_record() -> TrackRecord:
    return TrackRecord.model_validate_json(RECORD_FILE.read_bytes())
