"""Reports the progress of long work. Short work prints nothing."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_AT_ONCE = 8

EVERY = 2.0
"""Seconds between two progress lines."""


@dataclass
class Progress:
    say: Callable[[str], None]
    _said_at: float | None = None

    def over(self, label: str, items: Iterable[T], total: int) -> Iterator[T]:
        """Yield the items, and report how many are done."""
        self._said_at = self._said_at or time.monotonic()
        for done, item in enumerate(items, 1):
            yield item
            self._tell(f"{label}: {done:,} of {total:,}")

    def each(self, label: str, ask: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Call `ask` on several items at a time, since each call mostly waits for Snowflake. Keep their order."""
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            return list(self.over(label, pool.map(ask, items), len(items)))
        finally:
            pool.shutdown(cancel_futures=True)

    def _tell(self, line: str) -> None:
        now = time.monotonic()
        if now - (self._said_at or now) >= EVERY:
            self._said_at = now
            self.say(line)
