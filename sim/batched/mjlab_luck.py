"""mjlab's env, with terrain, friction, commands, pushes and noise drawn from each slot's seed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.managers.curriculum_manager import NullCurriculumManager
from torch import Tensor

from grpo_probe.sim.batched.keyed_luck import KeyedLuck, generator_states

_STEPS_AFTER_ANY_CURRICULUM = 10**9
_TRIAL_TICKS = 2


class KeyedEnv(ManagerBasedRlEnv):  # type: ignore[misc]
    """What mjlab draws for a slot once, as it is built, is here drawn for each start.

    A curriculum would make an episode depend on those before it, so it is held at one of its ends.
    """

    curriculum_manager: Any

    def __init__(self, config: Any, device: str, at_curriculums_end: bool) -> None:
        for event in config.events.values():
            event.is_global_time = False  # each start then has a timer of its own
        self._luck, self._is_resetting = KeyedLuck(config.scene.num_envs, device), False
        super().__init__(config, device)
        terrain = self.scene.terrain
        has_tiles = terrain is not None and terrain.terrain_origins is not None
        self.generated_terrain = terrain if has_tiles else None
        if not has_tiles:
            self.scene.env_origins[:] = 0  # other places on a plane only round otherwise
        self._at_curriculums_end = at_curriculums_end
        self.common_step_counter = _STEPS_AFTER_ANY_CURRICULUM if at_curriculums_end else 0
        self.curriculum_manager.compute(env_ids=self._luck.all_slots)
        self.curriculum_manager = NullCurriculumManager()
        self._key_what_draws_in_a_step()

    def _key_what_draws_in_a_step(self) -> None:
        luck, events = self._luck, self.event_manager
        for index, name in enumerate(events.active_terms.get("interval", [])):
            term = events.get_term_cfg(name)
            term.func = _IntervalEvent(luck, name, term, events._interval_term_time_left[index])
        for name in self.command_manager.active_terms:
            command = self.command_manager.get_term(name)
            command._resample = partial(luck.for_slots, name, draw=command._resample)
        observe = self.observation_manager.compute
        self.observation_manager.compute = lambda *given, **named: luck.for_all(
            "observations", partial(observe, *given, **named)
        )

    def unkeyed_luck(self) -> list[str]:
        """What may draw outside the keyed scopes. A short trial shows all but the rare."""
        self.reset_to([0] * self.num_envs)
        before = generator_states(self.device)
        for _ in range(_TRIAL_TICKS):
            self.step(torch.zeros(self.action_space.shape))
        events = [f"the event {name}" for name in self.event_manager.active_terms.get("step", [])]
        if events or generator_states(self.device) == before:
            return events
        return ["what is drawn at every tick"]

    def reset_to(self, seeds: Sequence[int]) -> Any:
        """The first observations of these starts, one for each slot."""
        self._luck.seeds[:] = torch.tensor([seed % 2**63 for seed in seeds])
        self._luck.tick = 0
        self._is_resetting = True
        try:
            return self.reset()[0]
        finally:
            self._is_resetting = False

    def step(self, action: Tensor) -> Any:
        self._luck.tick += 1
        return super().step(action)

    def _reset_idx(self, env_ids: Tensor) -> None:
        """Within a step, mjlab means to reset a slot that has ended, which is not wanted."""
        if not self._is_resetting:
            return
        if self.generated_terrain is not None:
            self._luck.for_slots("terrain", env_ids, self._draw_tiles)
        if "startup" in self.event_manager.available_modes:
            apply: Callable[..., None] = self.event_manager.apply
            self._luck.for_slots("startup", env_ids, partial(apply, "startup"))
        self._luck.for_slots("reset", env_ids, super()._reset_idx)

    def _draw_tiles(self, slots: Tensor) -> None:
        """In the shares that mjlab's training gives to each kind and level of terrain."""
        terrain = self.generated_terrain
        assert terrain is not None
        levels, kinds, _ = terrain.terrain_origins.shape
        if terrain.cfg.max_init_terrain_level is not None and not self._at_curriculums_end:
            levels = min(levels, terrain.cfg.max_init_terrain_level + 1)
        generator, shares = terrain.cfg.terrain_generator, [1.0] * kinds
        if len(generator.sub_terrains) == kinds:
            shares = [each.proportion for each in generator.sub_terrains.values()]
        bounds = torch.tensor(shares, device=self.device).cumsum(0)[:-1] / sum(shares)
        kind = torch.bucketize(torch.rand(len(slots), device=self.device), bounds)
        level = torch.randint(levels, slots.shape, device=self.device)
        terrain.terrain_types[slots], terrain.terrain_levels[slots] = kind, level
        terrain.env_origins[slots] = terrain.terrain_origins[level, kind]


class _IntervalEvent:
    """An event such as a push. It also draws the time until the next, over mjlab's own draw."""

    def __init__(self, luck: KeyedLuck, name: str, term: Any, seconds_left: Tensor) -> None:
        self._luck, self._name, self._event = luck, name, term.func
        self._range_s, self._seconds_left = term.interval_range_s, seconds_left

    def __call__(self, env: Any, env_ids: Tensor, **parameters: Any) -> None:
        def happen(slots: Tensor) -> None:
            self._seconds_left[slots] = self._seconds_left[slots].uniform_(*self._range_s)
            self._event(env, slots, **parameters)

        self._luck.for_slots(self._name, env_ids, happen)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._event, name)
