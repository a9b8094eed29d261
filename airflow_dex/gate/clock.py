"""Snowflake's time. Workers' clocks may differ by minutes, so the ledger takes none of them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

_PRECISE = 0.5
_MOST_READINGS = 3


class Clock:
    def __init__(self) -> None:
        self._offset = time.time() - self.elapsed()
        self._synced = False
        self.error = 0.0
        """How far from Snowflake's it may be."""

    def elapsed(self) -> float:
        """Monotonic seconds, for deadlines that were set before Snowflake's time was known."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def now(self) -> float:
        return self.elapsed() + self._offset

    def sync(self, read: Callable[[], float]) -> None:
        """Set it from `read`, which asks for Snowflake's time. Only once: time must not jump while a window is open.

        A reading was taken somewhere between its question and its answer, so a late one is taken again.
        """
        least, most = -math.inf, math.inf
        for _ in range(_MOST_READINGS):
            asked = self.elapsed()
            server_time = read()
            least, most = max(least, server_time - self.elapsed()), min(most, server_time - asked)
            if self._synced or most - least <= _PRECISE:
                break
        if not self._synced:
            self._offset, self.error, self._synced = (least + most) / 2, abs(most - least) / 2, True
