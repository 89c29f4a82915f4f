"""A batched simulator as a `Pool`. It runs in the policy's process, to share its GPU."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Self

from grpo_probe.errors import ProbeError, describe
from grpo_probe.sim.batched.slots import Slots
from grpo_probe.sim.batched.wave import Wave
from grpo_probe.sim.config import EnvConfig, EnvInfo
from grpo_probe.sim.memory import PoolSize
from grpo_probe.sim.messages import Advance, Command, Crash, Replies, Reset
from grpo_probe.sim.pool import Pool
from grpo_probe.sim.start import Start
from grpo_probe.sim.survey import survey
from grpo_probe.timing import Timing
from grpo_probe.watchdog import Hung, TimedCall, Watchdog

_BUILDING_SECONDS = 1800  # it may compile its kernels


class BatchedPool(Pool):
    """It holds the simulator of one task at a time. New episodes wait for the next wave.

    A wave that raises or hangs does not say which slot did. So its starts run again in halves,
    until one is alone and takes the blame.
    """

    def __init__(
        self,
        config: EnvConfig,
        slots: int,
        timeout_seconds: float,
        warn: Callable[[str], object] = str,
        device: str | None = None,
        surveys: bool = False,
    ) -> None:
        self._config, self._count, self._device = config, slots, device
        self._timeout_seconds, self._warn = timeout_seconds, warn
        self._watchdog = Watchdog(
            f"{config.env} hung, and could not be interrupted (timeout-seconds). The rows so far "
            "are kept; mend the env or raise the timeout, then run it again."
        )
        self._slots: Slots | None = None
        self._wave: Wave | None = None
        self._waiting: dict[int, Reset] = {}
        self._suspects: list[set[Start]] = []  # each set gets a wave of its own, the last first
        self._replies = Replies([], [])
        with ExitStack() as exits:
            exits.enter_context(self._watchdog)
            exits.callback(self.close_idle_envs)
            tasks = survey(config, self._built) if surveys else {}
            first = self._slots_for(next(iter(config.tasks), None))
            info = first.env_info()
            luck = {each for env in (info, *tasks.values()) for each in env.unkeyed_luck}
            self._env_info = replace(info, suite=tasks, unkeyed_luck=tuple(sorted(luck)))
            self._exits = exits.pop_all()
        self.size, self.timing = PoolSize(1, first.count), Timing()
        for remark in first.setup_remarks:
            warn(f"{config.env} {remark}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    @contextmanager
    def _timed(self, timeout_seconds: float) -> Iterator[None]:
        self._watchdog.call = TimedCall(timeout_seconds)
        try:
            yield
        except Hung as hung:
            error = TimeoutError(f"the simulator hung for {timeout_seconds:g} s (timeout-seconds)")
            raise error.with_traceback(hung.__traceback__) from None
        finally:
            self._watchdog.call = None

    def _built(self, task: str | None) -> Slots:
        try:
            with self._timed(max(self._timeout_seconds, _BUILDING_SECONDS)):
                return Slots(self._config, task, self._count, self._device)
        except TimeoutError as error:
            raise ProbeError(f"the env cannot be built: {error}.") from None

    def _slots_for(self, task: str | None) -> Slots:
        if self._slots is None or self._slots.task != task:
            self.close_idle_envs()
            self._slots = self._built(task)
        return self._slots

    def env_info(self) -> EnvInfo:
        return self._env_info

    def has_room(self) -> bool:
        """A wave is chosen only when the one before is over, and every lane is free."""
        return not self._is_running and len(self._waiting) < self.size.max_envs

    def is_worth_adding(self, episodes: int) -> bool:
        """A second cell in a wave takes a second policy call a tick, so it must save a wave."""
        room = self.size.max_envs - len(self._waiting)
        return not self._waiting or 0 < episodes % self.size.max_envs <= room

    @property
    def _is_running(self) -> bool:
        return self._wave is not None and bool(self._wave.live)

    def has_idle_worker(self) -> bool:
        return False

    def waits_for_actions(self) -> bool:
        return self._wave is not None and self._is_running and not self._wave.can_step

    def close_idle_envs(self) -> None:
        slots, self._slots = self._slots, None
        if slots is None:
            return
        try:
            with self._timed(self._timeout_seconds):
                slots.close()
        except Exception as error:
            self._warn(f"Warning: closing the env failed ({describe(error)}). No row is lost.")

    def footprint(self, starts: Sequence[Start]) -> None:
        """Its slots are those of the plan."""

    def grow(self, size: PoolSize) -> None:
        """Its slots are those of the plan."""

    def submit(self, command: Command) -> None:
        wave = self._wave
        if isinstance(command, Advance):
            if wave is not None:
                wave.plan(command)
        elif isinstance(command, Reset):
            if command.own_env:  # such an episode runs alone, and the one before it is over
                self._wave = None
            self._waiting[command.episode_id] = command
        else:
            self._waiting.pop(command.episode_id, None)
            if wave is not None and command.episode_id in wave.live:
                wave.drop(command.episode_id)
            self._replies.over.append((command.episode_id, None))

    def flush(self) -> None:
        """The work is done in `collect`."""

    def collect(self, block: bool) -> Replies:
        started = time.perf_counter()
        if self._waiting and block and not self._is_running:
            self._begin_wave()
            self.timing.resetting_s += time.perf_counter() - started
        while self._wave is not None and self._wave.can_step:
            self._step(self._wave)
        self.timing.physics_s += time.perf_counter() - started
        replies, self._replies = self._replies, Replies([], [])
        return replies

    def _begin_wave(self) -> None:
        candidates = self._next_candidates()
        slots = self._slots_for(candidates[0].start.task)
        places = slots.place([each.start.seed for each in candidates])
        by_slot = {slot: candidates[place] for place, slot in places.items()}
        try:
            with self._timed(self._timeout_seconds):
                self._wave = Wave(slots, by_slot)
        except ProbeError:
            raise
        except Exception:
            crash = self._blame(list(by_slot.values()))
            if not crash.is_culprit:
                return  # they still wait, and nothing need know of it
            self._replies.over.extend((each.episode_id, crash) for each in by_slot.values())
        else:
            self.timing.waves += 1
            self._replies.going.extend(self._wave.first_steps())
        for reset in by_slot.values():
            del self._waiting[reset.episode_id]

    def _next_candidates(self) -> list[Reset]:
        """The waiting episodes that may share the next wave."""
        while self._suspects:
            suspects = self._suspects.pop()
            resets = [each for each in self._waiting.values() if each.start in suspects]
            if resets:
                return resets
        task = next(iter(self._waiting.values())).start.task
        return [each for each in self._waiting.values() if each.start.task == task]

    def _step(self, wave: Wave) -> None:
        try:
            with self._timed(self._timeout_seconds):
                wave.step(self._replies)
        except ProbeError:
            raise
        except Exception:
            crash = self._blame(wave.live_resets)
            self._replies.over.extend((episode_id, crash) for episode_id in wave.live)

    def _blame(self, resets: list[Reset]) -> Crash:
        """Handle the exception of a wave, and say whether these episodes of it are at fault."""
        crash, starts = Crash.of_exception("the env raised"), sorted({r.start for r in resets})
        # Slots that share a seed hold the same starts in every try, so halving would find nothing.
        can_halve = len(starts) > 1 and self._env_info.slot_order == "packed"
        self._wave = None
        self.timing.restarts += 1
        self.close_idle_envs()  # an env that raised may be in any state
        if not can_halve:
            self._suspects.append(set(starts))
            return crash
        if not self._suspects:
            self._warn(
                f"Warning: a wave of {len(starts)} starts failed, so they run again in halves "
                f"({crash.error.splitlines()[-1]})."
            )
        self._suspects += set(starts[len(starts) // 2 :]), set(starts[: len(starts) // 2])
        return crash._replace(is_culprit=False)
