"""Name, check and lock a folder that can be resumed: a run's, or a training's."""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from filelock import FileLock, Timeout

from grpo_probe import live
from grpo_probe.errors import InputError, StoppedError, first_few
from grpo_probe.probe.plan.frozen import differences, file_changes, plan_hash
from grpo_probe.probe.plan.settings import Plan

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Identity(NamedTuple):
    """All that a folder's results depend on. The last two are known once the plan is loaded."""

    plan: Plan
    settings: Mapping[str, Any] = {}
    provenance: Mapping[str, Any] | None = None
    files: Mapping[str, str] = {}


class FolderKind(Protocol):
    noun: str
    identity_file: str

    def identity(self, folder: Path) -> Identity:
        """The stored one, with its files where they are now. It raises an InputError if damaged."""

    def has_results(self, folder: Path) -> bool:
        """Whether anything in it would be lost or mixed up under another identity."""

    def files_in_the_way(self, folder: Path) -> list[str]:
        """Those that rule out a folder which has no identity file."""

    def keys_that_may_change(self, stored: Plan, present: Plan) -> set[str]: ...


def default_folder(kind: FolderKind, plan: Plan) -> Path:
    """The folder that is named from the plan, or the one that it had before its project moved."""
    named = Path("runs", plan_hash(plan))
    if named.exists():
        return named
    alike = f"{'?' * len(plan_hash(plan))}/{kind.identity_file}"
    for path in sorted(named.parent.glob(alike)):
        with suppress(InputError):  # another folder's damage is no concern of this plan's
            if kind.identity(path.parent).plan == plan:
                return path.parent
    return named


def check_folder(kind: FolderKind, folder: Path, present: Identity) -> None:
    """Refuse a folder that must not be written to under this identity. It changes nothing."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"out: {nearest} is not a folder that you can write to; choose another.")
    if not (folder / kind.identity_file).exists():
        if taken := kind.files_in_the_way(folder):
            raise InputError(
                f"out: {folder} holds {first_few(taken)} but no {kind.identity_file}; choose "
                "another folder."
            )
        return
    stored = kind.identity(folder)
    if not kind.has_results(folder):
        return
    if changed := _changed_settings(kind, stored, present):
        if stored.plan.live_settings.items() - present.plan.live_settings.items():
            raise InputError(
                f"out: {folder} holds a {kind.noun} already; choose another. {live.LIMITS}"
            )
        raise InputError(
            f"out: {folder} holds another {kind.noun} ({'; '.join(changed)}); choose another "
            "folder."
        )
    if stored.provenance is None or present.provenance is None:
        return
    changed = differences(stored.provenance, present.provenance)
    changed = changed or file_changes(stored.files, present.files)
    if changed:
        raise InputError(
            f"out: the {kind.noun} in {folder} came from another set-up ({'; '.join(changed)}), "
            "and new results cannot be pooled with it; choose another folder."
        )


@contextmanager
def open_folder(kind: FolderKind, folder: Path, present: Identity) -> Iterator[None]:
    """Be the only writer of a folder that is new, or that this identity may resume."""
    check_folder(kind, folder, present)  # so that a refusal leaves not even a lock behind
    with _locked(folder):
        check_folder(kind, folder, present)
        yield


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Create and lock a folder. If the disk fills up meanwhile, raise a StoppedError."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
        yield
    except Timeout:
        raise InputError(
            f"out: another run is writing to {folder}; wait for it, or choose another folder."
        ) from None
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise StoppedError(
                f"{folder}: {error.strerror}. The rows so far are safe; make room, then run the "
                "same command again."
            ) from None
        if lock.is_locked and not error.filename:
            raise
        raise InputError(
            f"out: cannot write to {error.filename or folder} ({error.strerror}); choose another "
            "folder."
        ) from None
    finally:
        lock.release()


def _changed_settings(kind: FolderKind, stored: Identity, present: Identity) -> list[str]:
    plan = stored.plan.renamed(stored.plan.moves_to(present.plan))
    free = kind.keys_that_may_change(plan, present.plan)
    return differences(
        plan.model_dump(mode="json", exclude=free) | dict(stored.settings),
        present.plan.model_dump(mode="json", exclude=free) | dict(present.settings),
    )
