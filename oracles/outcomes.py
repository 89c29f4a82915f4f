"""How an oracle ends when it does not pass. One that passes returns what it showed."""


class FailedError(Exception):
    """The harness is at fault. `inexact` marks the faults that a noise floor can stand for."""

    def __init__(self, detail: str, inexact: bool = False) -> None:
        super().__init__(detail)
        self.inexact = inexact


class SkippedError(Exception):
    """The oracle does not apply, for the reason given."""
