"""The settings of `read`."""

from pathlib import Path

from pydantic import ConfigDict

from grpo_probe.probe.importers.settings import ColumnSettings
from grpo_probe.probe.plan import Scale
from grpo_probe.settings import setting


class ReadSettings(ColumnSettings, Scale):
    model_config = ConfigDict(strict=False)  # so that NumPy's numbers are taken too

    report: Path | None = setting(None, "Write a self-contained page too.", metavar="FILE.html")
