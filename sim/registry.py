"""The bundled task's Gymnasium id. Registering it loads no simulator."""

import gymnasium

from grpo_probe.sim.config import PICK_PLACE_ID, PICK_PLACE_SECONDS, PICK_PLACE_TICKS_PER_SECOND


def register_pick_place() -> None:
    if PICK_PLACE_ID not in gymnasium.registry:
        gymnasium.register(
            PICK_PLACE_ID,
            "grpo_probe.sim.pick_place:PickPlaceEnv",
            max_episode_steps=PICK_PLACE_SECONDS * PICK_PLACE_TICKS_PER_SECOND,
        )
