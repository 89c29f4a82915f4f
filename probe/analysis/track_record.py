"""How often each piece of advice came true in the validation study, which writes the record."""

from pathlib import Path

from pydantic import BaseModel

RECORD_FILE = Path(__file__).with_name("track_record.json")


class Outcomes(BaseModel):
    cases: int
    gained: int


class TrackRecord(BaseModel):
    """The held-out cases, by the basis of the advice and then by what it said."""

    learnability: dict[str, Outcomes]
    spread: dict[str, Outcomes]
