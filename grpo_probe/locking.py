"""Be the only writer of a run folder or a training folder."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from grpo_probe.errors import InputError, StoppedError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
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
