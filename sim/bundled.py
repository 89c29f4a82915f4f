"""The bundled task, as pick_place/task.toml describes it.

That is a data file because importing the task's package loads Gymnasium and MuJoCo, which planning
and reading must do without.
"""

import tomllib
from pathlib import Path
from typing import Any, NamedTuple


class BundledTask(NamedTuple):
    id: str
    entry_point: str
    ticks_per_second: int
    cameras: list[str]
    plan: dict[str, Any]
    diagnostics: dict[str, Any]

    def plan_defaults(self, reward: object) -> dict[str, Any]:
        """The defaults of a plan on this task that has this reward, or else the task's own."""
        if reward is None or str(reward).endswith(tuple(self.diagnostics["units"])):
            return self.plan
        return {key: value for key, value in self.plan.items() if key != "effect"}

    def register(self) -> None:
        """Give Gymnasium the task's id. That loads no simulator."""
        import gymnasium

        if self.id not in gymnasium.registry:
            ticks = self.plan["episode_seconds"] * self.ticks_per_second
            gymnasium.register(self.id, self.entry_point, max_episode_steps=ticks)


BUNDLED_TASK = BundledTask(
    **tomllib.loads((Path(__file__).parent / "pick_place/task.toml").read_text("utf-8"))
)
