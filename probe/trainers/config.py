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
    success_band: tuple[float, float] | None = None  # that its filter keeps; None if it has none
    notes: list[Note] = []

    def episodes_at(self, draws: int | None) -> int | None:
        """The budget under the overrides, which keep the number of groups if their size changes."""
        own = self.plan.get("draws")
        if not (self.train_episodes and own and draws):
            return self.train_episodes
        return int(self.train_episodes // own * draws)
