"""The Python files that a user's code rests on. Installed libraries are left out.

A stored row may be reused only if these are as they were. A change to anything else, such as a data
file, shows when a resume recomputes a stored row.
"""

import ast
import hashlib
import importlib
import os
import site
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType

_INSTALLED = (sys.prefix, sys.base_prefix, site.getusersitepackages(), str(Path(__file__).parent))

_digests: dict[str, dict[Path, str | None]] = {}  # by reference: its files, as they were loaded
_homes: dict[str, Path] = {}  # by reference: the folder of its source file
_added_folders: list[Path] = []


def make_importable(folder: Path) -> None:
    """Put a folder last on the path, so that a user's file never shadows an installed library."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _added_folders.append(folder)


def forget_users_code() -> None:
    """Have the next run import the user's files anew, as another process would.

    Modules that the user could have imported too stay loaded, unless a file of theirs has changed.
    """
    stale: set[str] = set()
    for reference, digests in list(_digests.items()):
        changed = {path for path, digest in digests.items() if _digest(path) != digest}
        folders = list(_added_folders)
        if changed:
            folders.append(_homes[reference])  # its neighbours may import from a changed file
            del _digests[reference]
        stale |= {str(p) for p in digests if p in changed or any(map(p.is_relative_to, folders))}
    # A package goes as a whole, since it holds on to its modules.
    modules = {name: each for name, each in sys.modules.copy().items() if name != "__main__"}
    packages = {
        name.partition(".")[0]
        for name, module in modules.items()
        if type(module) is ModuleType and vars(module).get("__file__") in stale
    }
    for name in modules:
        if name.partition(".")[0] in packages:
            del sys.modules[name]
    sys.path[:] = [each for each in sys.path if Path(each) not in _added_folders]
    _added_folders.clear()
    importlib.invalidate_caches()


def record_imports(reference: str, source: Path) -> None:
    """Hash a source file, and the user's files that it imports, within functions too."""
    if source in _digests.get(reference, {}):
        return
    digests: dict[Path, str | None] = {}
    waiting = [source]
    while waiting:
        path = waiting.pop()
        if path not in digests and _is_the_users(path):
            digests[path] = _digest(path)
            with suppress(SyntaxError, ValueError, OSError):  # such a file imports nothing
                waiting += _imported_by(path)
    _digests[reference] = digests
    _homes[reference] = source.parent


def file_digests(references: Iterable[str]) -> dict[str, str]:
    """The hash of each file behind these references, by a name that a move of the project keeps."""
    return {
        f"{os.path.relpath(path, _homes[reference])} (used by {Path(reference).name})": digest
        for reference in references
        for path, digest in sorted(_digests.get(reference, {}).items())
        if digest is not None
    }


def changed_files(stored: Mapping[str, str], present: Mapping[str, str]) -> list[str]:
    """The files whose hashes differ. One comes or goes only by an edit of one that imports it."""
    return [name for name, digest in stored.items() if present.get(name, digest) != digest]


def _digest(path: Path) -> str | None:
    with suppress(OSError):
        return hashlib.sha256(path.read_bytes()).hexdigest()[:24]
    return None


def _is_the_users(path: Path) -> bool:
    return os.path.isfile(path) and not any(map(path.is_relative_to, _INSTALLED))  # noqa: PTH113


def _imported_by(source: Path) -> Iterator[Path]:
    """Where the modules of its import statements would be. Most of these files do not exist."""
    on_the_path = [Path(each).absolute() for each in sys.path]
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _module_files(alias.name, on_the_path)
        elif isinstance(node, ast.ImportFrom):
            folders = source.parents[node.level - 1 : node.level] if node.level else on_the_path
            for alias in node.names:
                yield from _module_files(f"{node.module or ''}.{alias.name}".lstrip("."), folders)


def _module_files(name: str, folders: Iterable[Path]) -> Iterator[Path]:
    """The files of a dotted name, and of the packages above it, in each of these folders."""
    if name.startswith("grpo_probe"):
        return
    for path in folders:
        for part in name.split("."):
            path /= part
            yield from (path.with_suffix(".py"), path / "__init__.py")
