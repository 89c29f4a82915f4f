"""Carry the user's factory files, and the Python files beside them, to other machines."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grpo_probe.errors import InputError
from grpo_probe.factories import is_factory, source_file
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.settings import as_tuple

_MAX_BYTES = 50 << 20


@dataclass(frozen=True)
class Shipment:
    folders: dict[Path, dict[Path, bytes]]
    import_from: Path | None  # the folder that holds a `module:factory`, if it is not installed

    def unpack(self, plan: Plan, into: Path) -> Plan:
        """The plan for this machine. Files that it shares with the driver are used in place."""
        moved = {}
        for number, (folder, files) in enumerate(self.folders.items()):
            if not all(_holds(folder / name, content) for name, content in files.items()):
                moved[folder] = into / str(number)
                for name, content in files.items():
                    (moved[folder] / name).parent.mkdir(parents=True, exist_ok=True)
                    (moved[folder] / name).write_bytes(content)
        if self.import_from is not None:
            sys.path.append(str(moved.get(self.import_from, self.import_from)))

        def relocated(reference: Any) -> Any:
            if isinstance(reference, tuple):
                return tuple(map(relocated, reference))
            file = source_file(reference or "")
            if reference is None or file is None or file.parent not in moved:
                return reference
            return f"{moved[file.parent] / file.name}:{reference.rpartition(':')[2]}"

        code = plan.model_dump(include=Plan.keys_that("code"))
        return plan.model_copy(update={key: relocated(each) for key, each in code.items()})


def pack(plan: Plan) -> Shipment:
    """The user's files that a plan's factories need on another machine."""
    code = plan.model_dump(include=Plan.keys_that("code"), exclude_none=True)
    references = [str(each) for value in code.values() for each in as_tuple(value)]
    folders, import_from = [], None
    for reference in filter(is_factory, references):
        top = Path(reference.partition(":")[0].partition(".")[0]).absolute()
        if file := source_file(reference):
            folders.append(file.parent)
        elif top.is_dir() or top.with_suffix(".py").is_file():
            import_from = Path.cwd()
            folders.append(import_from)
    return Shipment({folder: _python_files(folder) for folder in folders}, import_from)


def _python_files(folder: Path) -> dict[Path, bytes]:
    packages = [marker.parent for marker in folder.glob("*/__init__.py")]
    paths = [*folder.glob("*.py"), *(path for each in packages for path in each.rglob("*.py"))]
    if sum(path.stat().st_size for path in paths) > _MAX_BYTES:
        raise InputError(
            f"ray: the Python files in {folder} pass {_MAX_BYTES >> 20} MiB; put the factory in a "
            "folder of its own, and install the rest on each node."
        )
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content
