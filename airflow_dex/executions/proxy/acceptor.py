"""Accepts connections on loopback, and serves each on a thread of its own."""

from __future__ import annotations

import logging
import socket
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from weakref import WeakSet

log = logging.getLogger(__name__)

HOST = "127.0.0.1"

_serving: WeakSet[Acceptor] = WeakSet()

_ACCEPT_AGAIN = 0.1


def is_ours(port: object) -> bool:
    """Whether this process serves on a port."""
    return str(port) in {each.port for each in list(_serving)}


def listen() -> socket.socket:
    return socket.create_server((HOST, 0), backlog=256)


class Acceptor(ABC):
    def __init__(self, listener: socket.socket) -> None:
        self._listener, self.port = listener, str(listener.getsockname()[1])
        _serving.add(self)
        self._clients: set[socket.socket] = set()
        self._closed = threading.Event()
        threading.Thread(target=self._accept, name="dex-proxy", daemon=True).start()

    @abstractmethod
    def serve(self, client: socket.socket) -> None:
        """Talk to one client. An OSError ends the connection quietly."""

    def close(self) -> None:
        self._closed.set()
        _serving.discard(self)
        for each in (self._listener, *list(self._clients)):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        """Accept clients until closed. If descriptors or threads run out, retry while clients wait in the backlog."""
        client, has_warned = None, False
        while not self._closed.is_set():
            try:
                self._clients.add(client := client or self._listener.accept()[0])
                threading.Thread(target=self._serve, args=(client,), name="dex-proxy", daemon=True).start()
                client, has_warned = None, False
            except (OSError, RuntimeError) as error:
                if not (self._closed.wait(_ACCEPT_AGAIN) or has_warned):
                    log.warning("The proxy cannot take a client just now, and keeps trying: %s", error)
                has_warned = True

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.serve(client)
        self._clients.discard(client)
