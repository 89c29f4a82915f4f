"""How a run tells its caller what is going on."""

from grpo_probe.probe.checks import Check


class Progress:
    """Hears how a run is going. This base class keeps quiet."""

    def log(self, text: str) -> None:
        """A line about the work in progress. What a result says is a `Note`."""

    def resumable_by(self, call: str) -> None:
        """The work holds live objects, so only this Python call can go on with it."""

    def checked(self, oracle: Check) -> None:
        """An oracle has its result."""

    def add_work(self, episodes: int) -> None:
        """This many more episodes are to run."""

    def episode_ended(self, cell: str) -> None:
        """One more row is on disk."""
