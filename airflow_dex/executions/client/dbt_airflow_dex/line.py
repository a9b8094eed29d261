"""Messages between dbt and the gate: one JSON object a line, over a Unix socket."""

from __future__ import annotations

import json
import socket
from typing import Any


class Line:
    def __init__(self, connected: socket.socket) -> None:
        self._socket, self._reader = connected, connected.makefile("rb")

    @classmethod
    def to(cls, path: str) -> Line:
        connected = socket.socket(socket.AF_UNIX)
        connected.connect(path)
        return cls(connected)

    def say(self, **message: Any) -> None:
        self._socket.sendall(json.dumps(message, default=str).encode() + b"\n")

    def hear(self) -> dict[str, Any]:
        if not (text := self._reader.readline()).endswith(b"\n"):
            raise ConnectionError("the other side has gone")
        message: dict[str, Any] = json.loads(text)
        return message

    def close(self) -> None:
        self._reader.close()
        self._socket.close()
