"""Start a private Ray on this machine, or join a cluster."""

import contextlib
import logging
import os
import pkgutil
import signal
import socket
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from grpo_probe.errors import InputError, StoppedError, describe
from grpo_probe.extras import require_extra
from grpo_probe.processes import kill_with_descendants
from grpo_probe.text import shorten

_CONNECTING_SECONDS = 10
_PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
_START_PROCESS = "ray._private.services.start_ray_process"


@contextlib.contextmanager
def private_ray() -> Iterator[None]:
    """A Ray that is started in here binds to loopback, contacts nothing, and ends with the block.

    Ray has no public switch for any of these, so this is the one file that uses its private names.
    That is why pyproject.toml allows only the release of Ray that the tests run on.
    """
    with (
        mock.patch.dict(os.environ, _PRIVATE),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with usage stats off, this server queries the cloud providers' metadata addresses.
        mock.patch("ray._private.services.start_api_server", return_value=(None, None)),
        _ending_its_processes(),
    ):
        yield


@contextlib.contextmanager
def _ending_its_processes() -> Iterator[None]:
    """Kill what Ray has started meanwhile. Ray itself forgets those of a start that failed."""
    start_process = pkgutil.resolve_name(_START_PROCESS)
    started: list[subprocess.Popen[bytes]] = []

    def start_and_record(*arguments: Any, **keywords: Any) -> Any:
        info = start_process(*arguments, **keywords)
        started.append(info.process)
        return info

    def kill_all() -> None:
        for process in started:
            kill_with_descendants(process)

    # Both run on a thread of their own, where no Ctrl-C can come between a start and its record.
    with ThreadPoolExecutor(1) as thread:

        def start_on_thread(*arguments: Any, **keywords: Any) -> Any:
            return thread.submit(start_and_record, *arguments, **keywords).result()

        try:
            with mock.patch(_START_PROCESS, start_on_thread):
                yield
        finally:
            thread.submit(kill_all).result()


@contextlib.contextmanager
def ray_connection(address: str) -> Iterator[None]:
    """If the calling program has connected to Ray already, that is used and left open."""
    require_extra("ray", "ray")
    import ray

    if ray.is_initialized():
        yield
        return
    with contextlib.ExitStack() as exits:
        if address == "local" or _host_of(address) in ("localhost", "127.0.0.1", "::1"):
            exits.enter_context(private_ray())
        exits.callback(ray.shutdown)  # a start that failed may have come half way
        _connect(address)
        yield


def _connect(address: str) -> None:
    import ray

    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, include_dashboard=False)
    except Exception as error:  # Ray raises a bare Exception when a node times out
        cause = shorten(describe(error), 300)
        if address == "local":
            raise StoppedError(
                f"ray: it did not start on this machine ({cause}). If the machine was busy, run "
                "the same command again; or leave out --ray."
            ) from error
        raise InputError(f"ray: cannot join {address} ({cause}).") from error
    finally:
        # Ray takes over SIGTERM. Off the main thread it cannot, and neither can we.
        with contextlib.suppress(ValueError):
            signal.signal(signal.SIGTERM, on_sigterm)


def _host_of(address: str) -> str | None:
    """The address's host, if it answers. Ray would retry a wrong address for many minutes."""
    if address == "auto":
        return None
    try:
        parts = urlsplit(f"//{address}")
        if "://" in address or parts.port is None:
            raise ValueError("no port")
        socket.create_connection((parts.hostname, parts.port), _CONNECTING_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"ray: no cluster answers at {address} ({error}); give local, auto, or the HOST:PORT "
            "that `ray start --head` printed."
        ) from None
    return parts.hostname
