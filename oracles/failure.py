"""How an oracle fails. One that passes returns a sentence on what it showed."""


class OracleFailedError(Exception):
    """The harness is at fault. `inexact` marks the faults that accept-noise-floor excuses."""

    def __init__(self, detail: str, inexact: bool = False) -> None:
        super().__init__(detail)
        self.inexact = inexact
