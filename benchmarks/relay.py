"""A slow network in front of a server on this machine."""

from __future__ import annotations

import asyncio
import json
import os
import threading
from contextlib import suppress
from typing import Self


class Relay:
    """Each byte takes half of `round_trip` each way, and opening a connection takes a whole one."""

    def __init__(self, port: int) -> None:
        self._to, self.round_trip = port, 0.0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.port: int = self._server.sockets[0].getsockname()[1]
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._server.close)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await asyncio.sleep(self.round_trip)
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._to)
        await asyncio.gather(self._carry(reader, to_server), self._carry(from_server, writer))

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        under_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def deliver() -> None:
            while True:
                due, data = await under_way.get()
                await asyncio.sleep(due - self._loop.time())
                if not data:
                    return writer.close()
                writer.write(data)

        delivering, data = asyncio.create_task(deliver()), b"x"
        while data:
            data = b""
            with suppress(OSError):
                data = await reader.read(1 << 16)
            under_way.put_nowait((self._loop.time() + self.round_trip / 2, data))
        await delivering


def connection_through(relay: Relay) -> dict[str, str]:
    """The environment in which `snowflake_default` goes through the relay."""
    connection = json.loads(os.environ["AIRFLOW_CONN_SNOWFLAKE_DEFAULT"])
    connection["extra"]["port"] = relay.port
    return {"AIRFLOW_CONN_SNOWFLAKE_DEFAULT": json.dumps(connection)}
