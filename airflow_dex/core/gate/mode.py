"""The difference between enforce mode, observe mode, and enforce mode with its budgets switched off.

Each account has a mode, since one task can have connections in both. Observe mode sets no timeout, pins no warehouse
and refuses nothing. The rest follows from that: the watchdog cancels only work that has a timeout, and a session
follows its own warehouse unless it is pinned.

The switch lifts only what budgets and the ledger decide. The guard, the pin and the protection of dbt's tables stay.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from airflow_dex.core.clock import Call, Clock
from airflow_dex.core.gate.work import Withdrawn
from airflow_dex.exceptions import DexRefusal

log = logging.getLogger(__name__)

_SLOW_FAILURE, _RESTS_FOR = 1.0, 20
"""After a slow failure to record, observe mode does not try again for this many times as long."""


SWITCH_READ_EVERY = 10.0
"""Work that a budget holds back reads the switch no more often than this."""

LIFTED = frozenset(
    [
        *("no_budget", "budget_spent", "budget_too_small", "estimate_over_budget", "killed_at_budget"),
        *("task_timeouts", "budget_held", "killed_by_holds"),
        *("ledger_unreachable", "ledger_too_new", "ledger_not_shared"),
    ]
)
"""The codes that the switch turns into warnings."""


class Warned(Protocol):
    """The budget holder that observe mode tells what it let through."""

    def warn(self, refusal: DexRefusal) -> None: ...
    def note_incomplete(self, *kinds: str) -> None: ...


class Mode:
    """Enforce mode. A refusal or an error is raised."""

    enforces = True
    """Whether the guard refuses, and sessions get the gate's timeout and the pinned warehouse."""

    caps = True
    """Whether work is held to its budgets, and needs the ledger."""

    patience: tuple[float, ...] = (10, 20, 30)
    """The deadline of each try, for a call to Snowflake that work cannot start without."""

    @property
    def records(self) -> bool:
        return True

    def is_lifted(self, *, fresher_than: float = 1.0, deadline: float = 5.0) -> bool:
        """Whether the budgets are switched off, as of those seconds ago. No answer in time means that they are not."""
        return False

    @contextmanager
    def unless_lifted(self) -> Iterator[None]:
        """Let a refusal by the ledger only end the block, if the budgets are switched off."""
        yield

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


class Switchable(Mode):
    """Enforce mode, until the switch is seen on. The budgets then stay off for the rest of the try."""

    def __init__(self, clock: Clock, holder: Warned, read_switch: Callable[[], bool] | None) -> None:
        self._clock, self._holder, self._read_switch = clock, holder, read_switch
        self._read_at = clock.elapsed()
        self._reading: Call[bool] | None = None

    def lift(self) -> None:
        self.caps = False

    def is_lifted(self, *, fresher_than: float = 1.0, deadline: float = 5.0) -> bool:
        if self.caps and self._read_switch and self._clock.elapsed() > self._read_at + fresher_than:
            self._read_at, self._reading = self._clock.elapsed(), Call(self._clock, self._read_switch)
        if self.caps and (reading := self._reading):
            with suppress(Exception):
                if reading.result(max(0.0, self._read_at + deadline - self._clock.elapsed())):
                    self.lift()
        return not self.caps

    def refuse_or_warn(self, refusal: DexRefusal, holder: Warned | None = None) -> None:
        if self.caps or refusal.code not in LIFTED:
            raise refusal
        (holder or self._holder).warn(refusal)

    @contextmanager
    def unless_lifted(self) -> Iterator[None]:
        with self.warn_on_refusal():
            yield


class Observe(Mode):
    enforces, caps, patience = False, False, (10,)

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
