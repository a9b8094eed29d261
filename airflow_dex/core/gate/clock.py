"""Snowflake's time, and all else that differs from run to run. The simulation replaces it.

Workers' clocks may differ by minutes, so the ledger takes none of them.
"""

from __future__ import annotations

import math
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager

_PRECISE = 0.5
_MAX_READINGS = 3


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

    def wait(self, seconds: float, until: Callable[[], bool]) -> None:
        """`until` is polled, since the signal handler that makes it true can take no lock."""
        end = self.elapsed() + seconds
        while not until() and (left := end - self.elapsed()) > 0:
            self.sleep(min(left, 0.05))

    def new_id(self) -> str:
        return uuid.uuid4().hex

    def new_lock(self) -> AbstractContextManager[object]:
        return threading.RLock()

    def now(self) -> float:
        return self.elapsed() + self._offset

    def sync(self, read: Callable[[], float]) -> None:
        """Set it from `read`, which asks for Snowflake's time. Only once: time must not jump while a window is open.

        A reading was taken somewhere between its question and its answer, so a late one is taken again.
        """
        least, most = -math.inf, math.inf
        for _ in range(_MAX_READINGS):
            asked = self.elapsed()
            server_time = read()
            least, most = max(least, server_time - self.elapsed()), min(most, server_time - asked)
            if self._synced or most - least <= _PRECISE:
                break
        if not self._synced:
            self._offset, self.error, self._synced = (least + most) / 2, abs(most - least) / 2, True
