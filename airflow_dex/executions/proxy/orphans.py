"""Answers the clients of a task that has been killed.

A driver retries a refused connection without end, so a dbt whose task had died would never exit. A small process
shares the proxy's socket, and takes over if the task dies. It runs this file, and has no credential.
"""

from __future__ import annotations

import sys

_ENDS_AFTER = 600
"""The process exits after this many seconds with no request."""

_ANSWER = (
    b'{"success": false, "code": "390111", "data": {"sqlState": "08001"}, '
    b'"message": "[not_gated] The Airflow task has gone, so nothing more is sent."}'
)


def _refuse_all(descriptor: int) -> None:
    import socket
    from http.server import BaseHTTPRequestHandler

    class Refuse(BaseHTTPRequestHandler):
        timeout = 5

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n" + _ANSWER)

        do_GET = do_POST

    with socket.socket(fileno=descriptor) as listener:
        listener.settimeout(_ENDS_AFTER)
        while True:
            client, address = listener.accept()
            with client:
                try:
                    Refuse(client, address, None)  # type: ignore[arg-type]
                except (OSError, ValueError):
                    continue


if __name__ == "__main__":
    sys.stdin.read()  # It ends when the task does.
    _refuse_all(int(sys.argv[1]))
