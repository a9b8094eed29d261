"""Snowflake's time, threads and deadlines: all that differs from run to run. The simulation replaces the clock.

Workers' clocks may differ by minutes, so the ledger takes none of them.
"""

from __future__ import annotations

import math
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")

_PRECISE = 0.5
_MAX_READINGS = 3


class DeadlineMissed(TimeoutError):
    """A call gave no answer in time. It may still take effect."""


class Bell:
    """Wakes a waiting thread. Unlike an Event, it is safe to ring from a signal handler."""

    def __init__(self) -> None:
        self._rings: SimpleQueue[None] = SimpleQueue()

    def ring(self) -> None:
        self._rings.put(None)

    def wait(self, seconds: float) -> None:
        """Return at once if the bell has rung since the last wait."""
        with suppress(Empty):
            self._rings.get(timeout=min(max(0.0, seconds), threading.TIMEOUT_MAX))
            while True:
                self._rings.get_nowait()


class Clock:
    def __init__(self) -> None:
        self._offset = time.time() - self.elapsed()
        self._synced = False
        self.error = 0.0
        """How far this clock may be from Snowflake's."""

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

    def new_bell(self) -> Bell:
        return Bell()

    def spawn(self, work: Callable[[], object], name: str) -> None:
        """Run `work` in a daemon thread. Raises RuntimeError if none can start, as when the interpreter exits."""
        threading.Thread(target=work, name=name, daemon=True).start()

    def now(self) -> float:
        return self.elapsed() + self._offset

    def sync(self, read: Callable[[], float]) -> None:
        """Set the time from `read`, which asks Snowflake. Only once: time must not jump while a window is open.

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


class Call(Generic[T]):
    """A call that runs in a thread of its own, so that whoever waits for it can give up.

    >>> Call(Clock(), lambda: 6 * 7).result(seconds=5)
    42
    """

    def __init__(self, clock: Clock, call: Callable[[], T]) -> None:
        self._call, self._bell = call, clock.new_bell()
        self._answer: list[T] = []
        self._error: BaseException | None = None
        self._was_missed = False
        try:
            clock.spawn(self._run, "dex-call")
        except RuntimeError:
            self._run()

    @property
    def has_answer(self) -> bool:
        return bool(self._answer)

    @property
    def is_given_up(self) -> bool:
        """True if the call has failed, or has missed a deadline and still has no answer."""
        return not self._answer and (self._was_missed or self._error is not None)

    def result(self, seconds: float) -> T:
        """Wait for the answer. Raises the call's own error, or DeadlineMissed. Several threads may wait at once."""
        if not self._answer and self._error is None:
            self._bell.wait(seconds)
        if not self._answer and self._error is None:
            self._was_missed = True
            raise DeadlineMissed(f"No answer came within {seconds:g} s.")
        self._bell.ring()  # For the next thread that waits.
        if self._error:
            raise self._error
        return self._answer[0]

    def _run(self) -> None:
        try:
            self._answer.append(self._call())
        except BaseException as error:
            self._error = error
        self._bell.ring()
