"""Which starts a training uses, and the check that it is measured on others."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from grpo_probe.errors import InputError
from grpo_probe.probe.checks import Check
from grpo_probe.sim.messages import Release, Reset, TimeStep, start_digest
from grpo_probe.sim.pool import Pool, ask_all
from grpo_probe.sim.start import Start
from grpo_probe.training.grpo.settings import TrainSettings

_FIRST_HELD_OUT_SEED = 1_000_000
_FIRST_VALIDATION_SEED = 1_500_000
_FIRST_TRAINING_SEED = 2_000_000
_TO_A_SPARE = 100_003  # a prime, so that it shares no factor with a pattern in the bad seeds
_HELD_OUT_SHARE, _VALIDATION_SHARE = 0.2, 0.1
_REMEDY = "Have the env's reset draw its start from the seed, and show it in the observation."


class TrainingStarts:
    """The tasks take turns. A task that stores its starts keeps its last ones for evaluation.

    Held-out starts measure the gain. Validation starts draw the curve and choose the best weights.
    """

    def __init__(self, tasks: Sequence[str | None], stored_starts: Mapping[str, int]) -> None:
        self._tasks = tasks
        self._stored = {task: stored_starts.get(task or "") for task in tasks}
        if 1 in self._stored.values():
            raise InputError("env: a task stores a single start, so none can be held out.")

    @property
    def are_all_stored(self) -> bool:
        return all(self._stored.values())

    def seeds_to_probe(self, planned: tuple[int, ...]) -> tuple[int, ...]:
        """Seeds that were not trained on. Those of a plan are, if the env stores its starts."""
        stored, *others = set(self._stored.values())
        if stored is None or others:
            return planned
        return tuple(range(stored - _kept_back(stored), stored))

    def held_out(self, count: int) -> list[Start]:
        """The held-out starts. They are fewer than `count` if the tasks do not keep so many."""
        starts = []
        for number in range(count):
            turn, place = divmod(number, len(self._tasks))
            task, seed = self._tasks[place], _FIRST_HELD_OUT_SEED + number
            stored = self._stored[task]
            if stored is None:
                starts.append(Start(seed, task))
            elif turn < _kept_back(stored):
                starts.append(Start(_seed_of(stored - 1 - turn, stored, number), task))
        return sorted(starts, key=lambda start: self._tasks.index(start.task))

    def validation(self, count: int) -> list[Start]:
        """The validation starts. A larger count gives the same ones first; stored ones repeat."""
        starts = []
        for number in range(count):
            turn, place = divmod(number, len(self._tasks))
            task, seed = self._tasks[place], _FIRST_VALIDATION_SEED + number
            stored = self._stored[task]
            if stored is not None:
                index = stored - _kept_back(stored) - 1 - turn % max(1, _set_aside(stored))
                seed = (_FIRST_VALIDATION_SEED // stored + number) * stored + index
            starts.append(Start(seed, task))
        return starts

    def of_step(self, data_seed: int, step: int, groups: int) -> list[Start]:
        """The starts of a batch. No seed comes twice, and all are under 2**31, as envs may need."""
        first = _FIRST_TRAINING_SEED + int(np.random.default_rng(data_seed).integers(2**30))
        starts = []
        for number in range(step * groups, (step + 1) * groups):
            turn, place = divmod(number, len(self._tasks))
            task, seed = self._tasks[place], first + number
            stored = self._stored[task]
            if stored is not None:
                usable = stored - _kept_back(stored) - _set_aside(stored)
                epoch, position = divmod(turn, usable)
                order = np.random.default_rng([data_seed, place, epoch]).permutation(usable)
                seed = _seed_of(int(order[position]), stored, first // stored + turn)
            starts.append(Start(seed, task))
        return sorted(starts, key=lambda start: self._tasks.index(start.task))

    def spare_for(self, start: Start) -> Start | None:
        """A start of the same set, for one that cannot be reset. A stored start has none."""
        return (
            None if self._stored.get(start.task) else start._replace(seed=start.seed + _TO_A_SPARE)
        )

    def identities(self, pool: Pool, starts: Sequence[Start], at_once: int) -> list[object]:
        """What tells starts apart. LIBERO moves its furniture with the seed, so no hash would."""
        hashed = [start for start in starts if self._stored[start.task] is None]
        digests = dict(zip(hashed, _digests(pool, hashed, at_once), strict=True))
        return [
            (start.task, digests.get(start) or start.seed % (self._stored[start.task] or 1))
            for start in starts
        ]


def starts_to_watch(task: str, count: int, stored: int | None) -> list[Start]:
    """The starts of a task that is never trained on, so that any of them will do."""
    return [Start(_FIRST_HELD_OUT_SEED + n, task) for n in range(min(count, stored or count))]


def _kept_back(stored: int) -> int:
    return max(1, round(_HELD_OUT_SHARE * stored))


def _set_aside(stored: int) -> int:
    return round(_VALIDATION_SHARE * stored)


def _seed_of(index: int, stored: int, lap: int) -> int:
    """A seed that takes this stored start. Each lap gives another, and so other noise."""
    return (_FIRST_HELD_OUT_SEED // stored + lap) * stored + index


def check_starts(
    pool: Pool, starts: TrainingStarts, settings: TrainSettings, at_once: int
) -> tuple[Check, Check]:
    """Check that the data seed changes the starts, and that none that is held out is trained on.

    The env is reset at each seed, since other seeds need not give other starts.
    """

    def trained_on(data_seed: int, steps: int) -> list[object]:
        arm = [each for n in range(steps) for each in starts.of_step(data_seed, n, settings.groups)]
        return starts.identities(pool, arm, at_once)

    ours = trained_on(settings.data_seed, settings.steps)
    theirs = trained_on(settings.data_seed + 1, 1)
    held_out = starts.identities(pool, starts.held_out(settings.held_out_seeds), at_once)
    is_ignored = Counter(ours[: settings.groups]) == Counter(theirs)
    return (
        _data_seed_check(is_ignored, starts.are_all_stored, settings.data_seed),
        _held_out_check(held_out, set(ours)),
    )


def _data_seed_check(is_ignored: bool, are_all_stored: bool, data_seed: int) -> Check:
    if not is_ignored:
        detail = "The next data seed gives its first batch other starts."
        return Check(name="data-seed", status="passed", detail=detail)
    if are_all_stored:
        detail = "A batch holds every stored start, so another data seed changes only the noise."
        return Check(name="data-seed", status="skipped", detail=detail)
    detail = (
        f"Data seeds {data_seed} and {data_seed + 1} give the same first batch of starts, so such "
        f"trainings differ only in their noise. {_REMEDY}"
    )
    return Check(name="data-seed", status="failed", detail=detail)


def _held_out_check(held_out: Sequence[object], trained_on: set[object]) -> Check:
    shared, count = sum(each in trained_on for each in held_out), len(held_out)
    if not shared:
        detail = f"None of the {count} held-out starts is one of the {len(trained_on)} trained on."
        return Check(name="held-out", status="passed", detail=detail)
    detail = (
        f"{shared} of the {count} held-out seeds give a start that was trained on, so the gain may "
        f"not carry over to new starts. {_REMEDY}"
    )
    return Check(name="held-out", status="failed", detail=detail)


def _digests(pool: Pool, starts: Sequence[Start], at_once: int) -> list[str]:
    """A hash of each start, from `at_once` envs at a time."""
    digests: dict[Start, str] = {}
    for first in range(0, len(starts), at_once):
        waiting = {pool.new_episode_id(): start for start in starts[first : first + at_once]}

        def answer(
            episode_id: int, first: TimeStep, waiting: dict[int, Start] = waiting
        ) -> Release:
            digests[waiting[episode_id]] = start_digest(first.observation, first.state)
            return Release(episode_id)

        ask_all(pool, [Reset(*each) for each in waiting.items()], answer, skips_crashes=True)
    return [digests.get(start, f"the spare of {start}") for start in starts]
