"""All that the model takes from a cell's episodes. It is stored with a pilot."""

from pydantic import BaseModel, Field


class _Summary(BaseModel, frozen=True, defer_build=True):
    pass


class Successes(_Summary, frozen=True):
    """The starts of a reward that has two values."""

    gap: float  # between them
    groups: tuple[tuple[int, int, int], ...]  # successes, draws, and how many groups had those

    @property
    def scale(self) -> float:
        return self.gap


class Spreads(_Summary, frozen=True):
    """The starts of any other reward. Only differences within a start come into it."""

    # For each of a few bands of starts, its part of the mean std within a start, and its part of
    # the mean room under the ceiling, if that is known.
    bands: list[tuple[float, float | None]]
    # How far the best of 8 draws lies above their mean, and above the second best, in stds.
    lead: float
    margin: float
    tied_share: float  # of the groups that vary, those whose best reward came more than once

    @property
    def scale(self) -> float:
        return sum(std for std, _ in self.bands)


class Signal(_Summary, frozen=True):
    """What a learnability read measured."""

    z: float
    cosine_error: float  # the mean cosine between two groups' updates is z times this
    varied_groups: int


class TaskSummary(_Summary, frozen=True):
    """Rewards are in their own unit."""

    mean: float
    room: float  # up to the ceiling, or else up to each start's best draws
    has_ceiling: bool
    starts: Successes | Spreads
    # Of the reward that is trained on, which need not be the one that is forecast.
    groups: int
    varied_groups: int
    can_vary: bool = True  # false if the draws take identical actions
    signal: Signal | None = None
    signal_kept: float = 1.0  # by a task that shares each batch with others unlike it
    # How far the usual evaluation lies above the mean, and the standard error of that.
    usual_lead: tuple[float, float] | None = None
    # Where a pilot found the usual evaluation to begin, on the starts that its gain is measured on.
    usual_start: float | None = Field(None, exclude=True)

    @property
    def usual_mean(self) -> float | None:
        if self.usual_start is not None:
            return self.usual_start
        return None if self.usual_lead is None else self.mean + self.usual_lead[0]

    def under(self, best_reward: float | None) -> "TaskSummary":
        """With another ceiling, or with none. A reward of two values keeps its own."""
        if isinstance(self.starts, Successes):
            return self
        std = self.starts.scale
        room = None if best_reward is None else max(best_reward - self.mean, 0)
        changes = {
            "starts": self.starts.model_copy(update={"bands": [(std, room)]}),
            "room": self.starts.lead * std if room is None else room,
            "has_ceiling": room is not None,
        }
        return self.model_copy(update=changes)


class ProbeSummary(_Summary, frozen=True):
    """One cell, for one measure and one method."""

    tasks: dict[str, TaskSummary]  # a single task has no name
    draws: int
    calls: float  # of the policy, in an episode

    def under(self, best_reward: float | None) -> "ProbeSummary":
        tasks = {name: task.under(best_reward) for name, task in self.tasks.items()}
        return self.model_copy(update={"tasks": tasks})

    @property
    def mean(self) -> float:
        return sum(task.mean for task in self.tasks.values()) / len(self.tasks)

    @property
    def room(self) -> float:
        return sum(task.room for task in self.tasks.values()) / len(self.tasks)

    @property
    def has_ceiling(self) -> bool:
        return all(task.has_ceiling for task in self.tasks.values())

    @property
    def is_two_valued(self) -> bool:
        return all(isinstance(task.starts, Successes) for task in self.tasks.values())

    @property
    def varied_share(self) -> float:
        tasks = self.tasks.values()
        return sum(task.varied_groups for task in tasks) / sum(task.groups for task in tasks)

    @property
    def usual_mean(self) -> float | None:
        means = [task.usual_mean for task in self.tasks.values() if task.usual_mean is not None]
        return sum(means) / len(means) if len(means) == len(self.tasks) else None
