"""One address for all coordinators, as a Kubernetes Service is.

It deals new connections in turn to those that passed their last probe. It does not try a second one, and it never
moves or ends a connection.
"""

import contextlib
import itertools
import socket
import threading
import time
from collections.abc import Callable

from .cluster import FLIGHT_PORT, Node

PROBE_EVERY = 0.5


def _spawn(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


class Balancer:
    def __init__(self, coordinators: list[Node]) -> None:
        self.ready = {node: node.is_ready() for node in coordinators}
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"grpc://127.0.0.1:{self._listener.getsockname()[1]}"
        for node in coordinators:
            _spawn(self._probe, node)
        _spawn(self._accept)

    def _probe(self, node: Node) -> None:
        while True:
            time.sleep(PROBE_EVERY)
            self.ready[node] = node.is_ready()

    def _accept(self) -> None:
        for turn in itertools.count():
            client, _ = self._listener.accept()
            if ready := [node for node, is_ready in self.ready.items() if is_ready]:
                _spawn(self._join, client, ready[turn % len(ready)])
            else:
                client.close()

    def _join(self, client: socket.socket, node: Node) -> None:
        with client, contextlib.suppress(OSError):
            with socket.create_connection((node.host.address, FLIGHT_PORT), timeout=5) as server:
                server.settimeout(None)
                _spawn(_copy, client, server)
                _copy(server, client)
