"""Settlements that the ledger could not take, kept on this host until it can."""

from __future__ import annotations

import logging
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import DecodeError

from airflow_dex.core.billing.spans import Span
from airflow_dex.core.ledger import stored_json
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.records import Settlement

log = logging.getLogger(__name__)

_ROOM = 8192
"""Bytes set aside for each open window. A SQLite ledger that fills its disk fills the outbox's too."""

_MAX_SPANS = 50
_ABANDONED_AFTER = 8 * 86400
"""No window is open for this long, so room that is older was left by a worker that died."""


class Outbox:
    """A folder of settlements. If the host is lost, their windows lapse and are charged as expiries."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def make_room(self, window_id: str) -> None:
        """Reserve disk space for a settlement, before its window opens.

        A failure is ignored: without the room, the settlement is lost only if a second fault follows.
        """
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._room(window_id).write_bytes(b" " * _ROOM)

    def release(self, window_id: str) -> None:
        with suppress(OSError):
            self._room(window_id).unlink()

    def keep(self, settlement: Settlement) -> None:
        room = self._room(settlement.window.id)
        for version in (settlement, _shortened(settlement)):
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                room.touch()
                with room.open("r+b") as file:  # Opening it with "w" would give its room away.
                    file.write(stored_json.encode(version).encode())
                    file.truncate()
                room.replace(room.with_suffix(".json"))
                return
            except OSError as error:
                cause = error
        log.warning("The settlement cannot be kept (%s), so its window will be charged as an expiry.", cause)

    def deliver(self, ledger: Ledger, now: float) -> None:
        for path in sorted(self._folder.glob("*")):
            try:
                if path.suffix == ".json":
                    ledger.settle(stored_json.decode(path.read_text("utf-8"), Settlement), now)
                    path.unlink()
                elif path.suffix == ".room" and path.stat().st_mtime < time.time() - _ABANDONED_AFTER:
                    path.unlink()
            except FileNotFoundError:
                pass  # Another task on this host has seen to it.
            except (OSError, DecodeError, UnicodeError):
                log.warning("%s is unreadable, so its window is charged as an expiry. Delete the file.", path)

    def _room(self, window_id: str) -> Path:
        return self._folder / f"{window_id}.room"


def _shortened(settlement: Settlement) -> Settlement:
    """Shrink a settlement to fit its room: no query ids, no timings, and short pauses taken as busy."""
    usage = settlement.usage
    usage = replace(usage, busy=_fewer(usage.busy), light=_fewer(usage.light), used=usage.used[-1:])
    return replace(settlement, usage=usage, samples=(), detail={**settlement.detail, "query_ids": []})


def _fewer(spans: tuple[Span, ...]) -> tuple[Span, ...]:
    step = len(spans) // _MAX_SPANS + 1
    return tuple((spans[i][0], spans[i : i + step][-1][1]) for i in range(0, len(spans), step))
