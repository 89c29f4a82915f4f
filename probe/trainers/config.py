"""What the user's own config of a trainer says, in the form in which a run folder keeps it."""

from typing import Any, Literal

from pydantic import BaseModel, JsonValue

from grpo_probe.notes import Note


class TrainerConfig(BaseModel, frozen=True, defer_build=True):
    format: Literal[2] = 2
    trainer: str
    file: str
    values: dict[str, JsonValue]  # of the keys that we read or may override
    older_keys: dict[str, str] = {}  # the config's own spelling of some of those
    model_type: str
    plan: dict[str, Any]  # what it would train, under the plan's keys
    missing: dict[str, str] = {}  # the plan's keys that it cannot give, each with the reason
    train_episodes: int | None = None
    train_batch: int | None = None  # the episodes of an iteration
    update: dict[str, Any] = {}  # its own clips, as settings of `train`
    success_band: tuple[float, float] | None = None  # that its filter keeps; None if it has none
    notes: list[Note] = []

    def episodes_at(self, draws: int | None) -> int | None:
        return self._at(self.train_episodes, draws)

    def batch_at(self, draws: int | None) -> int | None:
        return self._at(self.train_batch, draws)

    def _at(self, episodes: int | None, draws: int | None) -> int | None:
        """Under the overrides, which keep the number of groups if their size changes."""
        own = self.plan.get("draws")
        return int(episodes // own * draws) if episodes and own and draws else episodes
