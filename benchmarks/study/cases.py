"""What the design set and the held-out set have in common."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple


class Subject(NamedTuple):
    """One policy under one reward. It is probed once, with all of its cells, as a user would."""

    name: str
    task: str
    split: Literal["design", "held-out"]
    plan: Callable[[Path], dict]  # builds its policy in a folder, and gives the settings of `run`
    training: dict  # the settings of `train`; without a learning rate, pilots choose one
    data_seeds: tuple[int, ...]
    measure: str  # of the gain: `return` leaves a reward's luck out


class Case(NamedTuple):
    """A way to train a subject. The cases of one subject are rivals."""

    name: str
    subject: Subject
    cell: str
    method: str
    built_to_gain: bool | None = None


def factory_file(folder: Path, name: str, imports: str, call: str) -> str:
    """A policy as the probe loads it. `call` builds it, and may use `HERE` for the folder."""
    path = folder / f"{name.replace('.', '_').replace('-', '_')}.py"
    path.write_text(
        f"from pathlib import Path\n\n{imports}\n\nHERE = Path(__file__).parent\n\n\n"
        f"def make():\n    return {call}\n"
    )
    return f"{path}:make"
