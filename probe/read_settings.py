"""The settings of `read`."""

from pathlib import Path

from pydantic import ConfigDict

from grpo_probe.probe.importers.settings import ColumnSettings
from grpo_probe.probe.plan.settings import Scale
from grpo_probe.probe.plan.training_budget import TrainingBudget
from grpo_probe.probe.trainers import TrainerName
from grpo_probe.settings import setting


class ReadSettings(ColumnSettings, Scale, TrainingBudget):
    model_config = ConfigDict(strict=False)  # so that NumPy's numbers are taken too

    trainer: TrainerName | None = setting(
        None,
        "Forecast for this trainer, and give overrides in its own keys. By default, the run's own.",
    )
    report: Path | None = setting(None, "Write a self-contained page too.", metavar="FILE.html")

    @property
    def asks_about_training(self) -> bool:
        """Whether a flag is given that means nothing to a comparison of evaluations."""
        asked = self.goal, self.trainer, self.trainer_config, self.train_episodes, self.knock_away
        asked_too = self.train_batch, self.best_reward
        return any(each is not None for each in (*asked, *asked_too)) or bool(
            self.family or self.anchor
        )
