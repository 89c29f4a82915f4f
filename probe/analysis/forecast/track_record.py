"""How often the forecast and its advice came true in the study, which writes the record."""

from pathlib import Path
from typing import Literal, TypeAlias

from pydantic import BaseModel

from grpo_probe.probe.analysis.forecast.results import Forecast, ForecastBasis
from grpo_probe.probe.trainers import own

RECORD_FILE = Path(__file__).with_name("track_record.json")
Kind: TypeAlias = Literal["success", "shaped", "suite", "rlinf"]


class Outcomes(BaseModel):
    cases: int
    gained: int  # at least one effect, under the usual evaluation


class Record(BaseModel):
    """Of the test cases of one kind."""

    cases: int
    held: int  # the true gain, in the 80% interval
    by_decision: dict[str, Outcomes] = {}


class PublishedRecord(BaseModel):
    """Along the published curves of VLAs, each suite left out of the fit in turn."""

    curves: int
    held_share: float
    mean_error: float  # of a success rate


class TrackRecord(BaseModel):
    cases: dict[ForecastBasis, dict[Kind, Record]]
    published: PublishedRecord


def kind_of(trainer: str, is_suite: bool, is_two_valued: bool) -> Kind:
    if trainer != own.NAME:
        return "rlinf"
    return "suite" if is_suite else "success" if is_two_valued else "shaped"


def track_record() -> TrackRecord:
    return TrackRecord.model_validate_json(RECORD_FILE.read_bytes())


def record_of_cases_like(forecast: Forecast) -> tuple[Kind, Record] | None:
    """None for a large policy, since the study had none."""
    kind = kind_of(forecast.trainer, bool(forecast.tasks), forecast.is_two_valued)
    record = track_record().cases[forecast.basis].get(kind)
    return None if record is None or forecast.is_large_policy else (kind, record)
