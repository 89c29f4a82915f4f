"""A batched simulator as a `Pool`. It runs in the policy's process, to share its GPU."""

import itertools
import time
import traceback
from dataclasses import replace
from typing import Self

from grpo_probe.errors import ProbeError
from grpo_probe.sim.batched.slots import Slots
from grpo_probe.sim.batched.wave import Wave
from grpo_probe.sim.config import EnvConfig, EnvInfo
from grpo_probe.sim.memory import PoolSize
from grpo_probe.sim.messages import Advance, Command, Crash, Reply, Reset
from grpo_probe.sim.survey import survey
from grpo_probe.timing import Timing


class BatchedPool:
    """It holds the simulator of one task at a time. New episodes wait for the next wave."""

    def __init__(self, config: EnvConfig, slots: int, device: str | None, surveys: bool) -> None:
        self._config, self._count, self._device = config, slots, device
        tasks = survey(config, self._built) if surveys else {}
        self._slots: Slots | None = None
        first = self._slots_for(next(iter(config.tasks), None))
        self._env_info = replace(first.env_info(), suite=tasks)
        self.setup_remarks = first.setup_remarks
        self.size, self.timing = PoolSize(1, first.count), Timing()
        self._wave: Wave | None = None
        self._waiting: dict[int, Reset] = {}
        self._replies: list[tuple[int, Reply]] = []
        self._episode_ids = itertools.count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_idle_envs()

    def _built(self, task: str | None) -> Slots:
        return Slots(self._config, task, self._count, self._device)

    def _slots_for(self, task: str | None) -> Slots:
        if self._slots is None or self._slots.task != task:
            self.close_idle_envs()
            self._slots = self._built(task)
        return self._slots

    def env_info(self) -> EnvInfo:
        return self._env_info

    def has_room(self) -> bool:
        return len(self._waiting) < self.size.max_envs

    def has_idle_worker(self) -> bool:
        return False

    def waits_for_actions(self) -> bool:
        return not self._replies and bool(
            self._wave and self._wave.live and not self._wave.can_step
        )

    def close_idle_envs(self) -> None:
        slots, self._slots = self._slots, None
        if slots is not None:
            slots.close()

    def new_episode_id(self) -> int:
        return next(self._episode_ids)

    def submit(self, command: Command) -> None:
        episode_id, wave = command.episode_id, self._wave
        if isinstance(command, Advance):
            if wave is not None and episode_id in wave.live:
                wave.plan(command)
        elif isinstance(command, Reset):
            if command.own_env:  # such an episode runs alone, and the one before it is over
                self._wave = None
            self._waiting[episode_id] = command
        else:
            self._waiting.pop(episode_id, None)
            if wave is not None and episode_id in wave.live:
                wave.drop(episode_id)
            self._replies.append((episode_id, None))

    def flush(self) -> None:
        """The work is done in `collect`."""

    def collect(self, block: bool) -> list[tuple[int, Reply]]:
        started, at_work = time.perf_counter(), list(self._wave.live if self._wave else ())
        try:
            if self._waiting and block and not at_work:
                self._begin_wave(at_work)
            while self._wave is not None and self._wave.can_step:
                self._replies += self._wave.step()
        except ProbeError:
            raise
        except Exception:
            crash = Crash(f"the env raised:\n{traceback.format_exc().rstrip()}")
            answered = {episode_id for episode_id, _ in self._replies}
            self._replies += [(each, crash) for each in at_work if each not in answered]
            self._wave = None
            self.close_idle_envs()  # an env that raised may be in any state
        self.timing.physics_s += time.perf_counter() - started
        replies, self._replies = self._replies, []
        return replies

    def _begin_wave(self, at_work: list[int]) -> None:
        task = next(iter(self._waiting.values())).start.task
        resets = [each for each in self._waiting.values() if each.start.task == task]
        slots = self._slots_for(task)
        places = slots.place([each.start.seed for each in resets])
        by_slot = {
            slot: self._waiting.pop(resets[place].episode_id) for place, slot in places.items()
        }
        at_work += [each.episode_id for each in by_slot.values()]
        try:
            self._wave = Wave(slots, by_slot)
        except ProbeError:
            raise
        except Exception:
            bad_seeds = slots.seeds_that_raise(sorted({r.start.seed for r in by_slot.values()}))
            for reset in by_slot.values():
                if bad_seeds and reset.start.seed not in bad_seeds:  # it waits for the next wave
                    at_work.remove(reset.episode_id)
                    self._waiting[reset.episode_id] = reset
            raise
        self.timing.waves += 1
        self._replies += self._wave.first_timesteps()
