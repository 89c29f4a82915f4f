"""One WebSocket to an openpi server: a map of metadata, then one reply to each observation."""

import os
from contextlib import ExitStack
from typing import Any

import msgpack
import numpy as np
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode
from websockets.sync.client import ClientConnection, connect

from grpo_probe.errors import InputError, ProbeError, StoppedError, describe
from grpo_probe.policies import watchdog
from grpo_probe.policies.server import API_KEY_VARIABLE

_TRACEBACK_LINES = 6
_MOST_REPLY_BYTES = 256 << 20
_KEPT = "The rows so far are kept"


class Connection:
    def __init__(self, address: str) -> None:
        self._address, self._key = address, os.environ.get(API_KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{API_KEY_VARIABLE} must be one line of ASCII; set it again.")
        self._socket: ClientConnection | None = None
        self._exits = ExitStack()
        try:
            self.metadata = self._open()
        except (OSError, ValueError, WebSocketException) as error:
            fix = "check the address, and that the server has finished loading"
            if isinstance(error, InvalidStatus) and error.response.status_code in (401, 403):
                fix = f"set {API_KEY_VARIABLE} to its API key"
            raise InputError(
                f"policy: cannot connect to {address} ({self._safe(describe(error))}); {fix}."
            ) from None

    def _open(self) -> bytes:
        """Connect, and return the server's metadata as it was sent."""
        headers = {"Authorization": f"Api-Key {self._key}"} if self._key else None
        # A server answers no ping while it infers, so none is sent.
        opening = connect(
            self._address,
            additional_headers=headers,
            compression=None,
            max_size=_MOST_REPLY_BYTES,
            open_timeout=_patience_s(),
            close_timeout=0.1,
            ping_interval=None,
        )
        self._socket = self._exits.enter_context(opening)
        return self._receive(self._socket)

    def infer(self, observation: dict[str, Any]) -> Any:
        """The server keeps no state, so after a dropped connection it is simply asked again."""
        request = msgpack.packb(observation, default=_pack_array)
        try:
            try:
                reply = self._ask(request)
            except (ConnectionClosed, ConnectionError):
                self.close()
                reply = self._ask(request)
        except (OSError, WebSocketException) as error:
            raise StoppedError(
                f"the connection to {self._address} was lost ({self._safe(describe(error))}). "
                f"{_KEPT}; start the server, then run the same command again."
            ) from None
        try:
            return msgpack.unpackb(reply, object_hook=_unpack_array)
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(
                f"policy: the reply of {self._address} is not in openpi's format "
                f"({self._safe(describe(error))}); check that it is an openpi server."
            ) from None

    def _ask(self, request: bytes) -> bytes:
        if self._socket is None and self._open() != self.metadata:
            self.close()
            raise ProbeError(
                f"{self._address} came back with other metadata, so it may serve another policy. "
                f"{_KEPT}; start the server as it was, then run the same command again."
            )
        assert self._socket is not None
        watchdog.restart_clock()
        self._socket.send(request)
        return self._receive(self._socket)

    def _receive(self, socket: ClientConnection) -> bytes:
        try:
            message = socket.recv(timeout=_patience_s())
        except ConnectionClosed as closed:
            if closed.sent is None or closed.sent.code != CloseCode.MESSAGE_TOO_BIG:
                raise
            self.close()
            raise ProbeError(
                f"a reply of {self._address} is over the limit of {_MOST_REPLY_BYTES >> 20} MiB. "
                f"{_KEPT}; have the server send only its actions, then run the same command again."
            ) from None
        except TimeoutError:
            self.close()  # or its late reply would be taken for the next one's
            raise StoppedError(
                f"{self._address} did not answer within {watchdog.patience_s():g} s "
                f"(timeout-seconds). {_KEPT}; check the server or raise the timeout, then run the "
                "same command again."
            ) from None
        if isinstance(message, str):  # the server's traceback, after which it hangs up
            self.close()
            ending = "\n".join(self._safe(message).rstrip().splitlines()[-_TRACEBACK_LINES:])
            raise ProbeError(
                f"the server at {self._address} raised:\n{ending[-2000:]}\n{_KEPT}; mend that, "
                "then run the same command again. --server-inputs sets what the server is sent."
            )
        return message

    def _safe(self, text: str) -> str:
        return text.replace(self._key, "[the API key]") if self._key else text

    def close(self) -> None:
        watchdog.restart_clock()  # a server that hangs is slow to say goodbye too
        self._exits.close()
        self._socket = None


def _patience_s() -> float:
    """A little less than the watchdog's, whose message could not name the server."""
    return 0.9 * watchdog.patience_s()


def _pack_array(value: object) -> object:
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}
    if not isinstance(value, np.ndarray) or value.dtype.kind in "OVc":
        raise InputError(f"server-inputs: a {type(value).__name__} of the env's cannot be sent.")
    layout = {b"dtype": value.dtype.str, b"shape": value.shape}
    return {b"__ndarray__": True, b"data": value.tobytes()} | layout


def _unpack_array(fields: dict[Any, Any]) -> object:
    if b"__ndarray__" not in fields:
        return fields
    # Unlike the ndarray constructor, frombuffer refuses to make objects out of a stranger's bytes.
    return np.frombuffer(fields[b"data"], fields[b"dtype"]).reshape(fields[b"shape"])
