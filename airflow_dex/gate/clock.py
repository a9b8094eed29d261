"""Snowflake's time. Workers' clocks may differ by minutes, so the ledger takes none of them."""

from __future__ import annotations

import time


class Clock:
    def __init__(self) -> None:
        self._offset = time.time() - self.elapsed()
        self._synced = False

    def elapsed(self) -> float:
        """Monotonic seconds, for deadlines that were set before Snowflake's time was known."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def now(self) -> float:
        return self.elapsed() + self._offset

    def sync(self, server_time: float, elapsed: float) -> None:
        """Take the first reading only: time must not jump while a window is open."""
        if not self._synced:
            self._offset, self._synced = server_time - elapsed, True
