"""What a user says about the trainer whose logs are audited."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from grpo_probe.settings import Settings, setting
from grpo_probe.training.grpo.settings import Normaliser


class AuditSettings(Settings):
    model_config = ConfigDict(strict=False)  # so that NumPy's numbers are taken too

    forecast_step: Annotated[int, Field(ge=1, le=10**15)] | None = setting(
        None, "The step to forecast the score for. By default, twice the log's last.", example=500
    )
    effect: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = setting(
        None,
        "The least further gain that is worth going on for. By default 0.1 of a success rate, or "
        "else a tenth of the rise so far.",
        example=0.05,
    )
    report: Path | None = setting(None, "Write a self-contained page too.", metavar="FILE.html")
    epochs: Annotated[int, Field(ge=1)] = setting(
        1, "For how many logged steps a batch is meant to be used."
    )
    normaliser: Normaliser | None = setting(None, "The normaliser that the trainer is said to use.")
    score_metric: Annotated[str, Field(pattern=r"\w")] | None = setting(
        None,
        "The logged metric to watch, in which higher is better. By default, the trainer's usual "
        "success rate or reward.",
        metavar="NAME",
    )
    step_metric: Annotated[str, Field(pattern=r"\w")] | None = setting(
        None, "The column or logged metric that counts the steps.", metavar="NAME"
    )
    decimal: Literal["point", "comma"] | None = setting(
        None, "The decimal mark, where a table leaves it in doubt."
    )
