"""Users' own code, named as `file.py:name` or `module:name`."""

import hashlib
import importlib
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from grpo_probe.errors import InputError, ProbeError, describe, suggest
from grpo_probe.live import is_live, object_of
from grpo_probe.loaded_files import make_importable, record_imports


def is_factory(reference: str) -> bool:
    """Tell `module:factory` from Gymnasium's `module:Name-v0` and from plain names."""
    source, _, name = reference.rpartition(":")
    return is_live(reference) or (bool(source) and name.isidentifier())


def source_file(reference: str) -> Path | None:
    """The file of a `file.py:name` reference."""
    source = reference.rpartition(":")[0]
    return Path(source) if source.endswith(".py") else None


def load_callable(reference: str, field: str) -> Callable[..., Any]:
    """Import what `reference` names. `field` is the plan key that it came from."""
    if is_live(reference):
        with users_code(field, reference):
            return cast(Callable[..., Any], object_of(reference, field))
    source, _, name = reference.rpartition(":")
    path = source_file(reference)
    if path is not None and not path.is_file():
        raise InputError(f"{field}: there is no file {source}; check the path.")
    with users_code(field, reference):
        module = _import_module(source) if path is None else _import_file(path.resolve())
    file = getattr(module, "__file__", None)  # a module that is built in has none
    if file:
        record_imports(reference, Path(file))
    found = getattr(module, name, None)
    if not callable(found):
        names = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        fix = suggest(name, names) if names else "define it there."
        raise InputError(f"{field}: {source} has no function {name!r}; {fix}")
    return found  # type: ignore[no-any-return]


@contextmanager
def users_code(field: str, reference: str) -> Iterator[None]:
    """Report a failure to build a user's policy or env as bad input, with the line at fault."""
    try:
        yield
    except ProbeError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        hidden = frame.filename.startswith("<") or "grpo_probe" in Path(frame.filename).parts
        where = "" if hidden else f" ({frame.filename}, line {frame.lineno})"
        problem = f"could not be loaded: {describe(error)}{where}"
        raise InputError(f"{field} {reference} {problem}") from error


def _import_module(name: str) -> ModuleType:
    make_importable(Path.cwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    # Named after its path, so that two files called policy.py stay apart.
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    make_importable(path.parent)
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
