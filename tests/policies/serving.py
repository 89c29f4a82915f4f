"""openpi's own server class, on a free port of 127.0.0.1."""

import asyncio
import contextlib
import socket
import threading
import time

from openpi_server import WebsocketPolicyServer


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def serving(policy, port=None, metadata=None, server_class=WebsocketPolicyServer):
    """Yield its address. The policy can call `policy.stop()` to take it down."""
    port, loop = port or free_port(), asyncio.new_event_loop()
    task = loop.create_task(server_class(policy, "127.0.0.1", port, metadata).run())
    policy.stop = lambda: loop.call_soon_threadsafe(task.cancel)

    def serve():
        with contextlib.suppress(asyncio.CancelledError):
            loop.run_until_complete(task)

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    while thread.is_alive():
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                break
        time.sleep(0.01)
    try:
        yield f"ws://127.0.0.1:{port}"
    finally:
        policy.stop()
        thread.join(5)
