"""The difference between enforce mode and observe mode.

Each account has a mode, since one task can have connections in both. Observe mode sets no timeout, pins no warehouse
and refuses nothing. The rest follows from that: the watchdog cancels only work that has a timeout, and a session
follows its own warehouse unless it is pinned.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from airflow_dex.core.clock import Clock
from airflow_dex.core.gate.work import Withdrawn
from airflow_dex.exceptions import DexRefusal

log = logging.getLogger(__name__)

_SLOW_FAILURE, _RESTS_FOR = 1.0, 20
"""After a slow failure to record, observe mode does not try again for this many times as long."""


class Warned(Protocol):
    """The budget holder that observe mode tells what it let through."""

    def warn(self, refusal: DexRefusal) -> None: ...
    def note_incomplete(self, *kinds: str) -> None: ...


class Mode:
    """Enforce mode. A refusal or an error is raised."""

    enforces = True
    """Whether work gets a timeout and the pinned warehouse, and waits for its budgets."""

    patience: tuple[float, ...] = (10, 20, 30)
    """The deadline of each try, for a call to Snowflake that work cannot start without."""

    @property
    def records(self) -> bool:
        return True

    def warehouse(self, named: str | None, usual: str | None) -> str | None:
        """Choose between the warehouse that the task `named` and the one that a stock task would use."""
        return named

    def refuse_or_warn(self, refusal: DexRefusal, holder: Warned | None = None) -> None:
        """`holder` is the task's own by default, here and below."""
        raise refusal

    @contextmanager
    def warn_on_refusal(self, holder: Warned | None = None) -> Iterator[None]:
        """In observe mode, a refusal only ends the block."""
        try:
            yield
        except DexRefusal as refusal:
            self.refuse_or_warn(refusal, holder)

    @contextmanager
    def ignore_errors_if_observing(self, holder: Warned | None = None) -> Iterator[None]:
        """In observe mode, a fault of the gate's only ends the block, and the work goes on unrecorded."""
        yield


class Observe(Mode):
    enforces, patience = False, (10,)

    def __init__(self, clock: Clock, holder: Warned) -> None:
        self._clock, self._holder = clock, holder
        self._resting_until = -math.inf

    @property
    def records(self) -> bool:
        return self._clock.elapsed() >= self._resting_until

    def warehouse(self, named: str | None, usual: str | None) -> str | None:
        return usual

    def refuse_or_warn(self, refusal: DexRefusal, holder: Warned | None = None) -> None:
        if refusal.code == "snowflake_unreachable":  # Enforce mode would have waited longer.
            (holder or self._holder).note_incomplete("not_recorded")
        else:
            (holder or self._holder).warn(refusal)

    @contextmanager
    def ignore_errors_if_observing(self, holder: Warned | None = None) -> Iterator[None]:
        began, holder = self._clock.elapsed(), holder or self._holder
        try:
            yield
        except Withdrawn:
            raise
        except Exception as error:
            log.warning("Observe mode cannot record this: %s", error)
            holder.note_incomplete("not_recorded")
            if isinstance(error, DexRefusal) and not error.retryable:
                holder.warn(error)
            if (took := self._clock.elapsed() - began) > _SLOW_FAILURE:
                self._resting_until = began + _RESTS_FOR * took
