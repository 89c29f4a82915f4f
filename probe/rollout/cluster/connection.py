"""Start a private Ray on this machine, or join a cluster."""

import contextlib
import logging
import os
import signal
import socket
from collections.abc import Iterator
from unittest import mock
from urllib.parse import urlsplit

from grpo_probe.errors import InputError, describe
from grpo_probe.extras import require_extra

_CONNECTING_SECONDS = 10
_PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """A Ray started in here binds to loopback, and contacts nothing.

    Ray has no public switch for either, so this is the one place that uses its private names.
    That is why pyproject.toml allows only the release of Ray that the tests run on.
    """
    with (
        mock.patch.dict(os.environ, _PRIVATE),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with usage stats off, this server queries the cloud providers' metadata addresses.
        mock.patch("ray._private.services.start_api_server", return_value=(None, None)),
    ):
        yield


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
            exits.enter_context(loopback_only())
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address, logging_level=logging.ERROR, include_dashboard=False)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"ray: cannot join {address} ({describe(error)}).") from None
        exits.callback(ray.shutdown)
        # Ray takes over SIGTERM. Off the main thread it cannot, and neither can we.
        with contextlib.suppress(ValueError):
            signal.signal(signal.SIGTERM, on_sigterm)
        yield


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
