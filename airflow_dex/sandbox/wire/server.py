"""Serves an app from a background thread."""

from __future__ import annotations

import asyncio
import socket
import threading
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette


class Server(uvicorn.Server):
    """A server that listens as soon as it is made. With a file of a key and its certificate, it uses TLS."""

    def __init__(self, app: Starlette, host: str, port: int, certificate: Path | None = None) -> None:
        async def serve(scope: Any, receive: Any, send: Any) -> None:
            # ASGI has no way to close a connection without answering.
            cycle = send.__self__

            def hang_up() -> None:
                cycle.disconnected = True
                cycle.transport.abort()

            await app({**scope, "hang_up": hang_up}, receive, send)

        config = uvicorn.Config(
            serve,
            ssl_certfile=certificate,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_keep_alive=3600,
        )
        config.load()
        super().__init__(config)
        self.lifespan = config.lifespan_class(config)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._socket = socket.create_server((host, port), family=family, backlog=1024)
        # Accepted sockets inherit this. Without it each reply waits 40 ms for a delayed ACK.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port: int = self._socket.getsockname()[1]
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), daemon=True)
        self._thread.start()

    def close(self) -> None:
        self.should_exit = True
        self._thread.join()
        self._socket.close()

    async def _run(self) -> None:
        await self.startup([self._socket])
        await self.main_loop()
        # A polite TLS close would wait for idle clients to answer it.
        for listener in self.servers:
            listener.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        if self.server_state.tasks:
            await asyncio.wait(self.server_state.tasks, timeout=1)
        await asyncio.sleep(0)
