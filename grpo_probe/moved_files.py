"""Follow a plan's files when their project has moved. Their hashes say if they are the same."""

from pathlib import Path

from grpo_probe.factories import source_file


def relocated(reference: str, near: Path) -> str:
    """A stored path or `file.py:name`. If its file is gone, the likeliest one around `near`."""
    path = source_file(reference) or Path(reference)
    if not path.is_absolute() or path.exists():
        return reference
    for first in range(1, len(path.parts)):  # the longest ending of the old path comes first
        for folder in near.resolve().parents:
            if (candidate := folder.joinpath(*path.parts[first:])).exists():
                return str(candidate) + reference.removeprefix(str(path))
    return reference


def differ_only_in_folder(stored: str, present: str) -> bool:
    paths = Path(stored), Path(present)
    return all(path.is_absolute() for path in paths) and paths[0].name == paths[1].name
