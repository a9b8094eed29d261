"""Says how far long work has come. Short work says nothing."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

EVERY = 2.0
"""Seconds between two lines."""


@dataclass
class Progress:
    say: Callable[[str], None]
    _said_at: float | None = None

    def over(self, label: str, items: Iterable[T], total: int) -> Iterator[T]:
        self._said_at = self._said_at or time.monotonic()
        for done, item in enumerate(items, 1):
            yield item
            self.tell(f"{label}: {done:,} of {total:,}")

    def tell(self, line: str) -> None:
        now = time.monotonic()
        if now - (self._said_at or now) >= EVERY:
            self._said_at = now
            self.say(line)
