"""The files that a user's code rests on: the modules that it imports, and the data that it opens.

A stored row may be reused only if these are as they were. Installed libraries are left out.
"""

import ast
import hashlib
import importlib
import os
import re
import site
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from grpo_probe.duck_typing import HasFile, follows

_NOT_THE_USERS = (
    *(sys.prefix, sys.base_prefix, site.getusersitepackages(), str(Path(__file__).parent)),
    *("/bin", "/etc", "/lib", "/proc", "/sys", "/usr/lib", "/usr/share"),
)
_READS = re.compile(r"load|read|open|from_xml")
_WRITE_MODE = re.compile(r"[wax][bt+]*|r[bt]?\+b?")
_Stamp = tuple[int, int] | None

_files: dict[str, dict[Path, _Stamp]] = {}  # by the reference that loaded them
_homes: dict[str, Path] = {}  # by reference: the folder of its source file
_added_folders: list[Path] = []
_listeners: list[list[tuple[str, int]]] = []


def make_importable(folder: Path) -> None:
    # Last on the path, so that a user's file never shadows an installed library.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _added_folders.append(folder)


def forget_users_code() -> None:
    """Have the next run import the user's files anew, as another process would.

    Modules that the user could have imported too stay loaded, unless a file of theirs has changed.
    """
    stale: set[str] = set()
    for reference, files in list(_files.items()):
        changed = {path for path, stamp in files.items() if _stamp(path) != stamp}
        folders = list(_added_folders)
        if changed and reference in _homes:  # its neighbours may have imported from a changed file
            folders.append(_homes[reference])
        stale |= {str(p) for p in files if p in changed or any(map(p.is_relative_to, folders))}
        if changed:
            del _files[reference]
    # A package goes as a whole, since it holds on to its modules.
    modules = {name: each for name, each in sys.modules.copy().items() if name != "__main__"}
    packages = {
        name.partition(".")[0]
        for name, module in modules.items()
        if type(module) is ModuleType and follows(module, HasFile) and module.__file__ in stale
    }
    for name in (each for each in modules if each.partition(".")[0] in packages):
        del sys.modules[name]
    sys.path[:] = [each for each in sys.path if Path(each) not in _added_folders]
    _added_folders.clear()
    importlib.invalidate_caches()


@contextmanager
def recording_opened_files(reference: str) -> Iterator[None]:
    """Note the files that Python code reads meanwhile, and does not write."""
    _listen()
    opened: list[tuple[str, int]] = []
    _listeners.append(opened)
    try:
        yield
    finally:
        _listeners.pop()
    written = {name for name, flags in opened if flags & (os.O_WRONLY | os.O_RDWR)}
    read = {name for name, _ in opened if not name.endswith((".py", ".pyc"))} - written
    _note(reference, (path for name in read if _is_the_users(path := Path(name).absolute())))


def record_imports(reference: str, source: Path) -> None:
    """Note a source file, and the user's files that it imports or names, within functions too."""
    if reference in _homes and source in _files.get(reference, {}):
        return
    _homes[reference], found, waiting = source.parent, set[Path](), [source]
    roots = [Path(each).absolute() for each in sys.path]
    while waiting:
        if (path := waiting.pop()) not in found and _is_the_users(path):
            found.add(path)
            with suppress(SyntaxError, ValueError, OSError):
                nodes = list(ast.walk(ast.parse(path.read_bytes())))
                waiting += _imported_by(path, nodes, roots)
                found.update(filter(_is_the_users, _read_by(path, nodes)))
    _note(reference, found)


def file_digests(references: Iterable[str]) -> dict[str, str]:
    """A hash of each file behind these references, by a name that a move of the project keeps."""
    digests = {}
    for reference in filter(_homes.__contains__, references):
        for path in sorted(_files.get(reference, ())):
            name = f"{os.path.relpath(path, _homes[reference])} (used by {Path(reference).name})"
            with suppress(OSError), path.open("rb") as file:
                digests[name] = hashlib.file_digest(file, "sha256").hexdigest()[:24]
    return digests


def changed_files(stored: dict[str, str], present: dict[str, str]) -> list[str]:
    """A new file alone is no change, since a cache is read only once it exists."""
    was_replaced = bool(present.keys() - stored.keys())
    return [
        name
        for name, digest in stored.items()
        if present.get(name) != digest and (name in present or was_replaced)
    ]


@cache
def _listen() -> None:
    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if _listeners and event == "open" and not isinstance(arguments[0], int):
            _listeners[-1].append((os.fsdecode(arguments[0]), arguments[2]))

    sys.addaudithook(on_event)


def _note(reference: str, paths: Iterable[Path]) -> None:
    _files[reference] = {path: _stamp(path) for path in paths} | _files.get(reference, {})


def _stamp(path: Path) -> _Stamp:
    with suppress(OSError):
        return (status := path.stat()).st_mtime_ns, status.st_size
    return None


def _is_the_users(path: Path) -> bool:
    return not any(map(path.is_relative_to, _NOT_THE_USERS)) and os.path.isfile(path)  # noqa: PTH113


def _imported_by(source: Path, nodes: list[ast.AST], roots: Sequence[Path]) -> Iterator[Path]:
    """Every file that one of its import statements could mean."""
    for node in nodes:
        names, bases = [], roots
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
            bases = source.parents[node.level - 1 : node.level] if node.level else roots
        for parts in (name.split(".") for name in names if not name.startswith("grpo_probe")):
            for stem in (b.joinpath(*parts[: n + 1]) for b in bases for n in range(len(parts))):
                yield from (stem.with_suffix(".py"), stem / "__init__.py")


def _read_by(source: Path, nodes: list[ast.AST]) -> Iterator[Path]:
    """The files named in its calls that read. They may be read later, or by native code."""
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if _READS.search(ast.unparse(call.func).rpartition(".")[2]):
            constants = [each.value for each in ast.walk(call) if isinstance(each, ast.Constant)]
            texts = [each for each in constants if isinstance(each, str)]
            if not any(map(_WRITE_MODE.fullmatch, texts)):
                yield from (
                    folder / text for text in texts for folder in (source.parent, Path.cwd())
                )
