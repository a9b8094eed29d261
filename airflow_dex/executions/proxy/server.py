"""HTTP on loopback, with a thread for each connection."""

from __future__ import annotations

import socket
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

import h11

from airflow_dex.executions.proxy.acceptor import Acceptor

_READ = 1 << 18


class TooLarge(Exception):
    pass


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: dict[str, str]
    """The headers, by lower-case name."""
    read: Callable[[int], bytes]
    """Reads the body and unzips it. Raises TooLarge beyond the given number of bytes."""
    on_hang_up: set[Callable[[], None]]
    """Callbacks for the end of the request's connection."""


@dataclass(frozen=True)
class Response:
    body: bytes | Iterable[bytes]
    status: int = 200
    headers: tuple[tuple[str, str], ...] = (("Content-Type", "application/json"),)


class Server(Acceptor):
    def __init__(self, listener: socket.socket, answer: Callable[[Request], Response]) -> None:
        self._answer = answer
        super().__init__(listener)

    def serve(self, client: socket.socket) -> None:
        connection = _Connection(client)
        with suppress(OSError, h11.ProtocolError):
            while request := connection.request():
                connection.respond(self._answer(request))
        for callback in connection.on_hang_up:
            callback()


class _Connection:
    def __init__(self, client: socket.socket) -> None:
        self._client, self._http = client, h11.Connection(h11.SERVER)
        self.on_hang_up: set[Callable[[], None]] = set()

    def request(self) -> Request | None:
        if self._http.our_state is not h11.IDLE:
            if (self._http.our_state, self._http.their_state) != (h11.DONE, h11.DONE):
                return None
            self._http.start_next_cycle()
        if not isinstance(event := self._next(), h11.Request):
            return None
        headers = {name.decode(): value.decode("latin-1") for name, value in event.headers}
        zipped = headers.get("content-encoding") == "gzip"
        return Request(
            event.method.decode(),
            event.target.decode(),
            headers,
            lambda most: self._read(most, zipped),
            self.on_hang_up,
        )

    def respond(self, response: Response) -> None:
        http, body, headers = self._http, response.body, list(response.headers)
        if isinstance(body, bytes):
            headers.append(("Content-Length", str(len(body))))
        pending = http.send(h11.Response(status_code=response.status, headers=headers)) or b""
        if isinstance(body, bytes):
            pending += http.send(h11.Data(body)) or b""
        else:
            for part in body:
                self._client.sendall(pending + (http.send(h11.Data(part)) or b""))
                pending = b""
        self._client.sendall(pending + (http.send(h11.EndOfMessage()) or b""))

    def _read(self, most: int, zipped: bool) -> bytes:
        if self._http.they_are_waiting_for_100_continue:
            self._client.sendall(
                self._http.send(h11.InformationalResponse(status_code=100, headers=[])) or b""
            )
        body, unzip = bytearray(), zlib.decompressobj(wbits=31)
        while isinstance(event := self._next(), h11.Data):
            body += unzip.decompress(event.data, most + 1 - len(body)) if zipped else event.data
            if len(body) > most:
                raise TooLarge
        return bytes(body)

    def _next(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(self._client.recv(_READ))
        return event
