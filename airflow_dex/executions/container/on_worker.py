"""The worker's side of a container: it reserves before the start, and settles from the log."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence

from airflow_dex.core.billing.warehouse import CACHED_WITHIN, MINIMUM
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.life_cycle import Execution, Outcome, Prepaid, Request
from airflow_dex.core.gate.session import Rules
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.container.messages import ContainerOutcome, ContainerReservation
from airflow_dex.guard import display

log = logging.getLogger(__name__)

START_UP = 300.0
"""Held beyond the task's budget, for a container to start and for dbt's own work between statements."""


class ContainerRun(Execution):
    """The operator starts and stops the container. Call `settle` however that ends."""

    cancel_on_stop = False

    def __init__(self, gate: Gate, rules: Rules, warehouse: str | None, others: Sequence[str] = ()) -> None:
        """It reserves the `others` too, each for the whole time."""
        self._gate, self._account = gate, rules.account
        used = gate.usage.used(gate.clock.now())
        session = gate.login(rules, warehouse, {})
        warehouses = (session.warehouse, *others) if session.warehouse else ()
        self.reservation = gate.reserve(Request(session, prepaid=Prepaid(None, warehouses, START_UP)))
        sources = tuple(display(*entry) for entry in rules.sources)
        self.message = ContainerReservation(
            reservation=self.reservation, used=used, more_time=gate.more_time, sources=sources
        )
        gate.start(self.reservation, self)

    def start(self) -> None:
        return None

    def poll(self) -> Outcome:
        """Only the container's log can tell that it has ended."""
        return Outcome(ok=False, may_be_running=True)

    def cancel(self) -> None:
        """The gate in the container keeps the deadline."""

    def withdraw(self) -> None:
        """No container was started, so nothing is charged."""
        self._gate.settle(self.reservation, Outcome(ok=False, sent=False))

    def settle(self, lines: Iterable[str], *, has_exited: bool = False) -> bool:
        """False if the log has no outcome. Then the window is charged in full, unless the work is proved over."""
        gate, usage = self._gate, self._gate.usage
        if not (reported := ContainerOutcome.found(lines, self.reservation.id)):
            # A task that has been told to stop has no time to wait for a proof.
            proved = self._proved_over() if has_exited and not gate.stopping else None
            gate.settle(self.reservation, proved or self.poll())
            return False
        usage.query_ids += reported.query_ids
        usage.incomplete |= reported.incomplete
        self._account.needs |= reported.needs
        refusals = [DexRefusal(*refusal) for refusal in reported.refusals]
        try:  # A final refusal goes before one that a retry might cure.
            for refusal in sorted(refusals, key=lambda refusal: refusal.retryable):
                gate.mode.object(self._account.policy, usage, refusal)
        except DexRefusal as refusal:
            gate.refuse(refusal)
        snapshots = tuple(reported.snapshots)
        gate.settle(self.reservation, Outcome(ok=True, parts=tuple(reported.parts), snapshots=snapshots))
        return True

    def _proved_over(self) -> Outcome | None:
        """After the container has exited. Each warehouse counts as busy until now, unless it stayed suspended."""
        reservation, clock = self.reservation, self._gate.clock
        clock.sleep(CACHED_WITHIN)  # A statement that still compiles is not counted as running.
        busy = {}
        for window, before in zip(reservation.windows, reservation.snapshots, strict=True):
            try:
                after = self._account.snapshot(window.warehouse)
            except Exception as error:
                log.warning("Cannot tell whether the container's statements have ended: %s", error)
                return None
            # With a shorter tail, resumes that nobody saw may have cost more than the time that has passed.
            if after.resuming or not after.proves_idle(before) or (after.up and after.pricing.tail < MINIMUM):
                return None
            busy[window.warehouse] = [(reservation.started, clock.now())] if after.up else []
        ended = clock.now() if any(busy.values()) else reservation.started
        return Outcome(ok=False, ran=(reservation.started, ended), busy=busy)
