"""One batched simulator: how it is built, and how its slots are given their starts."""

import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import gymnasium as gym
import numpy as np

from grpo_probe.arrays import Observation, leaves
from grpo_probe.errors import InputError
from grpo_probe.extras import Extra, require_extra
from grpo_probe.factories import load_callable, users_code
from grpo_probe.sim.batched import ADAPTERS, adapter_of
from grpo_probe.sim.config import METADATA_KEY, EnvConfig, EnvInfo
from grpo_probe.sim.loading import check_action_space, describe_env
from grpo_probe.sim.protocols import OptionalEnvMembers
from grpo_probe.sim.recording import EnvRules
from grpo_probe.sim.scoring import Scoring

VectorEnv = gym.vector.VectorEnv[Any, Any, Any]
_TRIAL_SEEDS = (0, 1), (2, 3)  # two pairs, since one start may be broken


class Slots:
    """A `VectorEnv` of one task, in which each slot can be given a start."""

    def __init__(self, config: EnvConfig, task: str | None, count: int, device: str | None) -> None:
        self.config, self.task = config, task
        self.env = _build(config.for_task(task), count, device)
        self.count: int = self.env.num_envs
        metadata, inner = self.env.metadata, self.env.unwrapped
        self._rate = metadata.get("render_fps")
        self.rules = EnvRules(
            config,
            Scoring(config),
            check_action_space(config.env, self.env.single_action_space),
            metadata.get(METADATA_KEY),
            config.most_ticks(self._rate),
        )
        # Gymnasium 1.0 has neither this mode nor its enum.
        self.needs_resets = str(metadata.get("autoreset_mode")).endswith(("DISABLED", "Disabled"))
        self.instruction = getattr(inner, "task_description", None)
        self.setup_remarks = list(getattr(inner, "setup_remarks", []))
        if hasattr(inner, "seeds_each_slot"):
            self.seeds_each_slot = bool(inner.seeds_each_slot)
        else:
            self.seeds_each_slot = any(map(self._slots_follow_their_seeds, _TRIAL_SEEDS))

    def _slots_follow_their_seeds(self, pair: tuple[int, int]) -> bool:
        """Some envs take a list of seeds, and yet seed all their slots from one of them."""
        seeds: Any = [pair[number % 2] for number in range(self.count)]
        try:
            first = [x.copy() for _, x in leaves(self.env.reset(seed=seeds)[0])]
            second = [x for _, x in leaves(self.env.reset(seed=seeds[1:] + seeds[:1])[0])]
        except Exception:  # if it raises for a single seed too, its episodes will report that
            return False
        return all(np.array_equal(np.roll(a, -1, 0), b) for a, b in zip(first, second, strict=True))

    def place(self, seeds: Sequence[int]) -> dict[int, int]:
        """Which of these seeds, by their places, can start together, and the slot of each.

        If the slots cannot be seeded one by one, seed n is what the slot n mod `count` holds after
        the whole simulator is reset with the first seed of that round, n - n mod `count`. That
        suits an env that gives slot i the seed plus i. A start's draws then run in turn.
        """
        if self.seeds_each_slot:
            return {place: place for place in range(min(len(seeds), self.count))}
        places: dict[int, int] = {}
        for place, seed in enumerate(seeds):
            if seed // self.count == seeds[0] // self.count:
                places.setdefault(seed % self.count, place)
        return {place: slot for slot, place in places.items()}

    def reset(self, seeds: dict[int, int]) -> tuple[Observation, dict[str, Any]]:
        """`seeds` is by slot, as `place` chose them."""
        first = next(iter(seeds.values()))
        if not self.seeds_each_slot:
            return self.env.reset(seed=first - first % self.count)
        return self.env.reset(seed=[seeds.get(slot, first) for slot in range(self.count)])  # type: ignore[arg-type]

    def env_info(self) -> EnvInfo:
        inner = self.env.unwrapped
        seeding = "apart" if self.seeds_each_slot else "as one"
        provenance = {"slots": f"{self.count}, seeded {seeding}"}
        if adapter_of(self.config.env):
            provenance |= cast(OptionalEnvMembers, inner).provenance
        device = str(getattr(inner, "device", "cpu"))
        info = describe_env(
            self.config,
            self.env.metadata,
            self.rules.space,
            self.env.single_observation_space.sample(),
            ticks_per_second=self._rate,
            own_limit=getattr(inner, "max_episode_steps", None),
            instruction=self.instruction,
            stored_starts=getattr(inner, "stored_starts", None),
            provenance=provenance,
        )
        return replace(
            info,
            slots=self.count,
            slot_order="packed" if self.seeds_each_slot else "by start",
            unkeyed_luck=tuple(getattr(inner, "unkeyed_luck", ())),
            gpu=device if device.startswith("cuda") else None,
        )

    def close(self) -> None:
        self.env.close()


def _usual_device() -> str:
    import torch

    return "cuda:0" if torch.cuda.is_available() else "cpu"


def _build(config: EnvConfig, count: int, device: str | None) -> VectorEnv:
    keywords = {"num_envs": count} | config.env_kwargs
    if name := adapter_of(config.env):
        require_extra(cast(Extra, name), "env")
        with users_code("env", config.env):
            adapter = pkgutil.resolve_name(ADAPTERS[name])
            given = {"task": config.env.partition(":")[2], "device": device or _usual_device()}
            return cast(VectorEnv, adapter(**given | keywords))
    factory = load_callable(config.env, "env")
    with users_code("env", config.env):
        env = factory(**keywords)
    if not isinstance(env, gym.vector.VectorEnv):
        raise InputError(
            f"env: {config.env} takes num_envs, and gave a {type(env).__name__}; return a "
            "gymnasium.vector.VectorEnv."
        )
    return env
