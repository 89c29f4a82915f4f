"""The episodes that a batched simulator runs side by side, from one reset until the last has ended.

No slot begins another episode meanwhile. So it makes no difference how the simulator resets a slot
whose episode has ended, nor whether it can reset one slot alone.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from grpo_probe.arrays import Array, Digest, Observation, copied, each_leaf, on_host, take
from grpo_probe.sim.batched.infos import UNCLEAR, Infos
from grpo_probe.sim.batched.slots import Slots
from grpo_probe.sim.messages import Advance, Replies, Reset, Steps, TimeStep, observed_state
from grpo_probe.sim.physics import NON_FINITE_ACTION
from grpo_probe.sim.recording import FirstTick, LastTick, Recording
from grpo_probe.sim.view import View


class Wave:
    def __init__(self, slots: Slots, resets: dict[int, Reset]) -> None:
        """`resets` is by slot."""
        self._slots, self._resets, count = slots, resets, slots.count
        self.live = {reset.episode_id: slot for slot, reset in resets.items()}
        self._episode_ids = np.full(count, -1)
        self._episode_ids[list(resets)] = list(self.live)
        self._slots_by_id = np.argsort(self._episode_ids)
        self._is_live = self._episode_ids >= 0
        self._has_view: dict[View, Array] = {}
        for slot, reset in resets.items():
            if reset.view not in self._has_view:
                self._has_view[reset.view] = np.zeros(count, bool)
            self._has_view[reset.view][slot] = True

        observations, raw_infos = slots.reset({n: each.start.seed for n, each in resets.items()})
        history = max(view.history or 1 for view in self._has_view)
        # Observations are copied, since a simulator may go on writing to them.
        self._recent = deque([copied(observations)] * history, history)
        infos, on_the_host = Infos(raw_infos, count), each_leaf(on_host, self._recent[-1])
        firsts = {}
        for slot in resets:
            seen = take(on_the_host, slot)
            firsts[slot] = FirstTick(seen, observed_state(seen), infos.of_slot(slot))
        self._first_states = {slot: first.state for slot, first in firsts.items()}
        self._recording = Recording(slots.rules, count, firsts)
        self._planned_ticks = np.zeros(count, int)  # how far each slot's actions are written
        self._rewards = np.zeros((1, count))  # (ticks, slots)
        self._chunk_rewards = np.zeros(count)
        space = slots.rules.space
        self._idle_action = np.clip(np.zeros_like(space.low), space.low, space.high)

    @property
    def live_resets(self) -> list[Reset]:
        return [self._resets[slot] for slot in self.live.values()]

    def first_steps(self) -> Iterator[Steps]:
        for steps in self._steps(self._is_live):
            states = [self._first_states[self.live[each]] for each in steps.episode_ids.tolist()]
            yield steps._replace(states=[(state, state.size) for state in states])

    def plan(self, advance: Advance) -> None:
        found = np.searchsorted(self._episode_ids, advance.episode_ids, sorter=self._slots_by_id)
        slots, recording = self._slots_by_id[found], self._recording
        actions = advance.actions.swapaxes(0, 1)
        recording.write_chunks(slots, actions)
        for slot in slots[advance.hold_still].tolist():
            recording.write_chunks(slot, np.tile(recording.hold_action(slot), (len(actions), 1)))
        self._planned_ticks[slots] = recording.ticks + len(actions)

    def drop(self, episode_id: int) -> None:
        self._is_live[self.live.pop(episode_id)] = False

    @property
    def can_step(self) -> bool:
        lacks_actions = self._is_live & (self._planned_ticks <= self._recording.ticks)
        return bool(self.live) and not lacks_actions.any()

    def step(self, replies: Replies) -> None:
        """One tick. The episodes that have come to the end of a chunk are added to the replies."""
        recording, slots = self._recording, self._slots
        actions = recording.actions[recording.ticks]
        is_acting = self._is_live & np.isfinite(actions).all(axis=1)
        observations, rewards, *ends, raw_infos = slots.env.step(
            np.where(is_acting[:, None], actions, self._idle_action)
        )
        if recording.ticks == len(self._rewards):
            self._rewards = np.concatenate([self._rewards, np.zeros_like(self._rewards)])
        rewards = self._rewards[recording.ticks] = np.where(
            is_acting, on_host(rewards).ravel(), 0.0
        )
        recording.ticks += 1
        infos = Infos(raw_infos, slots.count)
        self._recent.append(copied(observations))
        self._chunk_rewards += rewards
        self._note_success(infos, is_acting, rewards)

        terminated, truncated = (on_host(each).ravel().astype(bool) for each in ends)
        is_done, is_out_of_time = terminated | truncated, recording.ticks >= slots.rules.max_ticks
        has_ended = self._is_live & (is_done | ~is_acting | is_out_of_time)
        is_due = has_ended | (self._is_live & (self._planned_ticks == recording.ticks))
        np.add(recording.returns, self._chunk_rewards, out=recording.returns, where=is_due)
        if has_ended.any():
            ended = np.flatnonzero(has_ended).tolist()
            timesteps = self._last_timesteps(ended, infos, terminated & ~truncated, is_acting)
            for slot, timestep in zip(ended, timesteps, strict=True):
                self.drop(self._resets[slot].episode_id)
                replies.over.append((self._resets[slot].episode_id, timestep))
        if slots.needs_resets and self.live and is_done.any():
            slots.env.reset(options={"reset_mask": is_done})
        replies.going.extend(self._steps(is_due & ~has_ended))
        self._chunk_rewards[is_due] = 0

    def _steps(self, is_due: Array) -> Iterator[Steps]:
        for view, has_view in self._has_view.items():
            slots = np.flatnonzero(is_due & has_view)
            if len(slots):
                shown = self._shown(view, slots)
                yield Steps(self._episode_ids[slots], shown, self._chunk_rewards[slots])

    def _shown(self, view: View, slots: Any) -> Observation:
        recent = list(self._recent)[-(view.history or 1) :]
        return view.show([take(each, slots) for each in recent], self._slots.instruction or "")

    def _note_success(self, infos: Infos, is_acting: Array, rewards: Array) -> None:
        scoring = self._slots.rules.scoring
        if scoring.success_reads_observation:
            signals = np.full(self._slots.count, UNCLEAR)
        else:
            signals = np.maximum.reduce([infos.signals(key) for key in scoring.success_keys])
        to_ask = np.flatnonzero(is_acting & (signals == UNCLEAR)).tolist()
        for slot, seen in zip(to_ask, self._observations_on_host(to_ask, infos), strict=True):
            signals[slot] = scoring.success(infos.of_slot(slot), seen, float(rewards[slot]))
        self._recording.note_success(is_acting, signals[is_acting])

    def _observations_on_host(self, slots: list[int], infos: Infos) -> list[Observation]:
        """Each slot's, of the episode that it had as this tick began."""
        if not slots:
            return []
        batch = each_leaf(on_host, take(self._recent[-1], slots))
        return [
            each_leaf(on_host, infos.last_observation(slot))
            if infos.has_reset[slot]
            else take(batch, row)
            for row, slot in enumerate(slots)
        ]

    def _last_timesteps(
        self, slots: list[int], infos: Infos, is_terminated: Array, is_acting: Array
    ) -> list[TimeStep]:
        recording = self._recording
        observations = self._observations_on_host(slots, infos)
        states = list(map(observed_state, observations))
        lasts = []
        for row, slot in enumerate(slots):
            actions = recording.actions[: recording.ticks, slot]
            rewards = self._rewards[: recording.ticks, slot]
            digest = Digest().add(actions, rewards, states[row]).text()
            failure = None if is_acting[slot] else NON_FINITE_ACTION
            info, terminated = infos.of_slot(slot), bool(is_terminated[slot])
            lasts.append(LastTick(observations[row], info, terminated, failure, digest))
        timesteps = []
        for slot, state, outcome in zip(
            slots, states, recording.outcomes(slots, lasts), strict=True
        ):
            shown = None
            if self._slots.config.sends_last_observation:
                shown = take(self._shown(self._resets[slot].view, [slot]), 0)
            reward = self._chunk_rewards.item(slot)
            timesteps.append(TimeStep(shown, state, reward, outcome, state.size))
        return timesteps
