"""The episodes that a batched simulator runs side by side, from one reset until the last has ended.

No slot begins another episode meanwhile. So it makes no difference how the simulator resets a slot
whose episode has ended, nor whether it can reset one slot alone.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np
from gymnasium.vector import AutoresetMode

from grpo_probe.arrays import Array, Digest, Observation, on_host, rows_of
from grpo_probe.remembering import with_memory
from grpo_probe.sim.batched.infos import Infos
from grpo_probe.sim.batched.slots import Slots
from grpo_probe.sim.messages import Advance, Reset, TimeStep, observed_state
from grpo_probe.sim.outcome import EndedEpisode, outcome_of, start_fields
from grpo_probe.sim.physics import NON_FINITE_ACTION
from grpo_probe.sim.simulator import first_hold, is_centred

_NO_STATE = np.empty(0)  # between an episode's ends, the observation stays on its device
_FIRST_ROOM_TICKS = 64


class Wave:
    def __init__(self, slots: Slots, resets: dict[int, Reset]) -> None:
        """`resets` is by slot."""
        self._slots, self._resets = slots, resets
        count = slots.count
        self.live = {reset.episode_id: slot for slot, reset in resets.items()}
        self._is_live = np.isin(np.arange(count), list(resets))
        observations, infos = slots.reset({n: each.start.seed for n, each in resets.items()})
        self._seen = rows_of(observations, count)
        first = Infos(infos, count)
        self._reset_infos = {slot: first.of_slot(slot) for slot in resets}
        self._first_states = {slot: observed_state(self._seen[slot]) for slot in resets}
        self._first_seen = self._seen
        self._starts = {
            slot: start_fields(
                self._seen[slot], self._first_states[slot], slots.scoring.is_solved_at_reset(info)
            )
            for slot, info in self._reset_infos.items()
        }
        history = max(each.view.history or 0 for each in resets.values())
        self._recent = deque([self._seen] * history, history)
        self._ticks = 0
        # (ticks, slots, ...) Each slot's actions are written ahead, up to its `_planned` tick.
        self._actions = np.zeros((_FIRST_ROOM_TICKS, count, *slots.space.shape), slots.space.dtype)
        self._rewards = np.zeros((_FIRST_ROOM_TICKS, count))
        self._planned = np.zeros(count, int)
        self._returns, self._chunk_rewards = np.zeros(count), np.zeros(count)
        self._has_said, self._has_succeeded = np.zeros(count, bool), np.zeros(count, bool)
        self._says_now, self._succeeds_now = np.zeros(count, bool), np.zeros(count, bool)
        self._idle_action = np.clip(
            np.zeros_like(slots.space.low), slots.space.low, slots.space.high
        )

    def first_timesteps(self) -> Iterator[tuple[int, TimeStep]]:
        for slot, reset in self._resets.items():
            state = self._first_states[slot]
            shown = with_memory(self._shown(slot), reset.view.first_memory)
            yield reset.episode_id, TimeStep(shown, state, 0.0, None, state.size)

    def plan(self, advance: Advance) -> None:
        slot, actions = self.live[advance.episode_id], advance.actions
        if advance.hold_still:
            actions = np.tile(self._hold_action(slot), (len(actions), 1))
        end = self._ticks + len(actions)
        while end > len(self._actions):
            self._actions = np.concatenate([self._actions, np.zeros_like(self._actions)])
            self._rewards = np.concatenate([self._rewards, np.zeros_like(self._rewards)])
        self._actions[self._ticks : end, slot] = actions
        self._planned[slot] = end

    def _hold_action(self, slot: int) -> Array:
        if self._ticks and not is_centred(self._slots.space):
            return np.asarray(self._actions[self._ticks - 1, slot])
        return first_hold(self._slots.space, self._first_seen[slot])

    def drop(self, episode_id: int) -> None:
        self._is_live[self.live.pop(episode_id)] = False

    @property
    def can_step(self) -> bool:
        return bool(self.live) and bool((self._planned[self._is_live] > self._ticks).all())

    def step(self) -> Iterator[tuple[int, TimeStep]]:
        """One tick. It yields the episodes that have come to the end of a chunk."""
        actions, env = self._actions[self._ticks], self._slots.env
        is_broken = self._is_live & ~np.isfinite(actions).all(axis=1)
        is_acting = self._is_live & ~is_broken
        observations, rewards, *ends, raw = env.step(
            np.where(is_acting[:, None], actions, self._idle_action)
        )
        self._seen, infos = rows_of(observations, len(actions)), Infos(raw, len(actions))
        self._recent.append(self._seen)
        self._rewards[self._ticks] = np.where(is_acting, on_host(rewards).ravel(), 0.0)
        self._chunk_rewards += self._rewards[self._ticks]
        self._note_success(infos, is_acting)
        self._ticks += 1
        terminated, truncated = (on_host(each).ravel().astype(bool) for each in ends)
        is_done, self._is_terminated = terminated | truncated, terminated & ~truncated
        has_ended = is_done | is_broken | (self._ticks >= self._slots.max_ticks)
        is_due = self._is_live & (has_ended | (self._planned == self._ticks))
        self._returns[is_due] += self._chunk_rewards[is_due]
        for slot in np.flatnonzero(is_due).tolist():
            episode_id, reward = self._resets[slot].episode_id, self._chunk_rewards.item(slot)
            if has_ended[slot]:
                self.drop(episode_id)
                yield episode_id, self._last_timestep(slot, infos, reward, is_broken[slot])
            else:
                yield episode_id, TimeStep(self._shown(slot), _NO_STATE, reward, None)
        self._chunk_rewards[is_due] = 0
        needs_resets = env.metadata.get("autoreset_mode") == AutoresetMode.DISABLED
        if needs_resets and self.live and is_done.any():
            env.reset(options={"reset_mask": is_done})

    def _note_success(self, infos: Infos, is_acting: Array) -> None:
        scoring = self._slots.scoring
        self._says_now[:] = self._succeeds_now[:] = False
        if scoring.success_reads_observation:
            to_ask = is_acting
        else:  # only a slot that states something other than false needs a closer look
            flags = [infos.flags(key) for key in scoring.success_keys]
            self._says_now |= is_acting & np.any([has for has, _ in flags], axis=0)
            to_ask = is_acting & np.any([has & (values != 0) for has, values in flags], axis=0)
        for slot in np.flatnonzero(to_ask).tolist():
            seen, reward = self._observation(slot, infos), self._rewards.item(self._ticks, slot)
            success = scoring.success(infos.of_slot(slot), seen, reward)
            if success is not None:
                self._says_now[slot], self._succeeds_now[slot] = True, success
        self._has_said |= self._says_now
        self._has_succeeded |= self._succeeds_now

    def _observation(self, slot: int, infos: Infos) -> Observation:
        return infos.last_observation(slot) if infos.has_reset[slot] else self._seen[slot]

    def _shown(self, slot: int) -> Observation:
        recent = [rows[slot] for rows in self._recent]
        return self._resets[slot].view.show(self._seen[slot], recent, self._slots.instruction or "")

    def _last_timestep(self, slot: int, infos: Infos, reward: float, is_broken: bool) -> TimeStep:
        slots, seen = self._slots, self._observation(slot, infos)
        actions, state = self._actions[: self._ticks, slot], observed_state(seen)
        ending = EndedEpisode(
            self._starts[slot],
            self._reset_infos[slot],
            infos.of_slot(slot),
            seen,
            actions,
            self._returns.item(slot),
            bool(self._has_succeeded[slot]) if self._has_said[slot] else None,
            bool(self._succeeds_now[slot]) if self._says_now[slot] else None,
            NON_FINITE_ACTION if is_broken else None,
            Digest().add(actions, self._rewards[: self._ticks, slot], state).text(),
            Digest().add(actions).text(),
            bool(self._is_terminated[slot]),
        )
        outcome = outcome_of(
            ending, slots.config.env, slots.scoring, slots.diagnostics, slots.space
        )
        last = self._shown(slot) if slots.config.sends_last_observation else None
        return TimeStep(last, state, reward, outcome, state.size)
