"""Gives a client a way through the connection's corporate proxy, without that proxy's login.

Result chunks, PUT and GET go from the client to cloud storage, and so need the corporate proxy. If that takes a
login, the client uses a tunnel on loopback, which exchanges the task's secret for the login and reads nothing else.
"""

from __future__ import annotations

import hmac
import os
import re
import socket
import threading
from base64 import b64encode
from contextlib import suppress
from functools import cache
from urllib.parse import unquote

from airflow_dex.executions.logins import Arguments
from airflow_dex.executions.proxy import acceptor

_USER = "dex"
_LONGEST_HEAD, _READ = 1 << 16, 1 << 18
_CONNECT_TIMEOUT = 60.0
_END_OF_HEAD = b"\r\n\r\n"


def arguments_for_client(login: Arguments, secret: str) -> Arguments:
    """Return the connector's proxy arguments for a client that has `secret`. Empty if `login` has no proxy."""
    if not (login.get("proxy_host") and login.get("proxy_port")):
        return {}
    host, port = re.sub("^https?://", "", login["proxy_host"]), int(login["proxy_port"])
    if not (login.get("proxy_user") or login.get("proxy_password")):
        return {"proxy_host": host, "proxy_port": str(port)}
    # The connector puts both into a URL as they are, so they may be percent-encoded.
    user, password = (unquote(login.get(key) or "") for key in ("proxy_user", "proxy_password"))
    port = _open((host, port), _basic(user, password), secret, os.getpid())
    return {
        "proxy_host": acceptor.HOST,
        "proxy_port": str(port),
        "proxy_user": _USER,
        "proxy_password": secret,
    }


@cache
def _open(corporate: tuple[str, int], login: bytes, secret: str, pid: int) -> int:
    """Start a tunnel that lasts as long as the process, and return its port."""
    _Tunnel(listener := acceptor.listen(), corporate, login, _basic(_USER, secret))
    return int(listener.getsockname()[1])


class _Tunnel(acceptor.Acceptor):
    def __init__(
        self, listener: socket.socket, corporate: tuple[str, int], login: bytes, expected: bytes
    ) -> None:
        self._corporate, self._login, self._expected = corporate, login, expected
        super().__init__(listener)

    def serve(self, client: socket.socket) -> None:
        head, rest = _read_head(client)
        request_line, *lines = head.split(b"\r\n")
        headers = [
            (name.lower(), value.strip()) for name, _, value in (line.partition(b":") for line in lines)
        ]
        if not hmac.compare_digest(dict(headers).get(b"proxy-authorization", b""), self._expected):
            return _refuse(
                client, b"407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm=airflow-dex"
            )
        try:
            corporate = socket.create_connection(self._corporate, _CONNECT_TIMEOUT)
        except OSError:
            return _refuse(client, b"502 The connection's proxy_host cannot be reached")
        ours = {b"proxy-authorization": self._login}
        if not request_line.startswith(b"CONNECT "):  # Only a connection's first request is given the login.
            ours |= dict.fromkeys((b"connection", b"proxy-connection"), b"close")
        sent = [*(header for header in headers if header[0] not in ours), *ours.items()]
        with corporate:
            corporate.settimeout(None)
            corporate.sendall(b"\r\n".join([request_line, *map(b": ".join, sent)]) + _END_OF_HEAD + rest)
            threading.Thread(target=_copy, args=(client, corporate), name="dex-proxy", daemon=True).start()
            _copy(corporate, client)
        return None


def _read_head(client: socket.socket) -> tuple[bytes, bytes]:
    """Return a request's head, and the bytes that came after it."""
    received = b""
    while _END_OF_HEAD not in received:
        if len(received) > _LONGEST_HEAD or not (part := client.recv(_LONGEST_HEAD)):
            raise ConnectionError("The client sent no request.")
        received += part
    head, _, rest = received.partition(_END_OF_HEAD)
    return head, rest


def _refuse(client: socket.socket, status: bytes) -> None:
    client.sendall(b"HTTP/1.1 " + status + b"\r\nContent-Length: 0\r\nConnection: close" + _END_OF_HEAD)


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while part := source.recv(_READ):
            target.sendall(part)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _basic(user: str, password: str) -> bytes:
    return b"Basic " + b64encode(f"{user}:{password}".encode())
