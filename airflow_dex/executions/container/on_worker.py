"""The worker's side of a container: it reserves before the start, renews the lease, and settles from the log."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from airflow_dex.core.billing.warehouse import CACHED_WITHIN, MINIMUM
from airflow_dex.core.billing.windows import LEASE
from airflow_dex.core.gate.admitting import Request
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.session import Rules
from airflow_dex.core.gate.work import Delegated, Execution, Outcome
from airflow_dex.core.ledger.records import Settlement
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.container.messages import ContainerOutcome, ContainerReservation
from airflow_dex.guard import display

START_UP = 300.0
"""Seconds reserved beyond the task's budget, for the container's start and dbt's work between statements."""

STOPS_WITHIN = 30.0
"""Seconds from the worker's request to stop a container until the container's gate has cancelled its statements."""


class ContainerRun(Execution):
    """One run of a container, which the operator starts and stops. Call `settle` however the run ends."""

    cancel_on_stop = False

    def __init__(
        self,
        gate: Gate,
        rules: Rules,
        warehouse: str | None,
        stop: Callable[[], None],
        others: Sequence[str] = (),
    ) -> None:
        """Reserve `warehouse` and each of the `others`, all for the whole run. `stop` sends the container SIGTERM."""
        self._gate, self._account, self._stop = gate, rules.account, stop
        used = gate.holder.used(gate.clock.now())
        session = gate.login(rules, warehouse, {})
        warehouses = (session.warehouse, *others) if session.warehouse else ()
        delegated = Delegated(STOPS_WITHIN, warehouses, start_up=START_UP)
        self._running = gate.reserve(Request(session, delegated=delegated))
        self.reservation = self._running.reservation
        sources = tuple(display(*entry) for entry in rules.sources)
        # A reservation that observe mode could not record has no policy.
        told = replace(self.reservation, policy=self.reservation.policy or rules.account.portable_policy)
        self.message = ContainerReservation(
            reservation=told, task_key=gate.task_key, used=used, more_time=gate.more_time, sources=sources
        )
        gate.run(self._running, self, wait=False)

    def start(self, on_resend: Callable[[], None]) -> None:
        return None

    def poll(self) -> Outcome:
        """Report that the work may still be running. Only the container's log can tell that it has ended."""
        return Outcome(ok=False, may_be_running=True)

    def cancel(self) -> None:
        """Stop the container if its lease cannot be renewed. The gate in the container keeps the deadline itself."""
        if self._running.cancelled_for:
            self._stop()

    def withdraw(self) -> None:
        """Release the reservation of a container that never started. Nothing is charged."""
        self._finish(Outcome(ok=False, sent=False))

    def settle(self, lines: Iterable[str], *, has_exited: bool = False, succeeded: bool = False) -> bool:
        """Settle from the container's log. False if the log has no outcome.

        Without an outcome, the window stays open unless the work is proved to have ended.
        """
        gate, holder = self._gate, self._gate.holder
        reported = ContainerOutcome.found(lines, self.reservation.id)
        if stop := None if succeeded else self._why_stopped(reported):
            gate.refuse(stop)
        if not reported:
            # A task that has been told to stop has no time to wait for a proof.
            proved = self._proved_over() if has_exited and not gate.stopping else None
            self._finish(proved or self.poll())
            return False
        holder.note_queries(*reported.query_ids)
        holder.note_incomplete(*reported.incomplete)
        self._account.note_needs(*reported.needs)
        refusals = [DexRefusal(*refusal) for refusal in reported.refusals]
        # The container knows only that it was told to stop, and not why.
        refusals = [refusal for refusal in refusals if not (stop and refusal.retryable)]
        try:  # A final refusal goes before one that a retry might cure.
            for refusal in sorted(refusals, key=lambda refusal: refusal.retryable):
                self._account.mode.refuse_or_warn(refusal)
        except DexRefusal as refusal:
            gate.refuse(refusal)
        for part in reported.parts:
            if part.window.warehouse not in self.reservation.before:
                self._charge_unreserved(part)
        snapshots = tuple(reported.snapshots)
        self._finish(Outcome(ok=True, parts=tuple(reported.parts), snapshots=snapshots))
        return True

    def _why_stopped(self, reported: ContainerOutcome | None) -> DexRefusal | None:
        """The worker's reason for stopping the container. It is retried if the container had held much unused time."""
        stop, elapsed = self._running.cancelled_for, self._gate.clock.now() - self.reservation.started
        used = sum(part.statement_seconds for part in reported.parts) if reported else 0.0
        if stop and not stop.retryable and elapsed - used > LEASE + STOPS_WITHIN:
            return DexRefusal(
                "stopped",
                f"The container was stopped, because {stop.budget} could not cover any more of it. It had held "
                "time that it did not use, so retry it.",
            )
        return stop

    def _charge_unreserved(self, part: Settlement) -> None:
        """Charge work that observe mode let run on a warehouse with no reservation."""
        holder, key = self._gate.holder, self._account.stamped(self._gate.task_key)
        window = replace(part.window, task_key=key, is_unreserved=True)
        if settled := holder.ledger.settle(
            replace(part, window=window, detail={**part.detail, "tab": holder.id})
        ):
            holder.note_charge(window.warehouse, settled[0], part.statement_seconds)
        else:
            holder.note_incomplete("not_yet_in_ledger")

    def _finish(self, outcome: Outcome) -> None:
        self._gate.finish(self._running, outcome)
        self._gate.flush()

    def _proved_over(self) -> Outcome | None:
        """Return an outcome if the warehouses prove that an exited container's work has ended.

        Each warehouse counts as busy until now, unless it stayed suspended.
        """
        reservation, clock = self.reservation, self._gate.clock
        clock.sleep(CACHED_WITHIN)  # A statement that still compiles is not counted as running.
        busy = {}
        for warehouse, before in reservation.before.items():
            if not (after := self._account.glance(warehouse)):
                return None
            # With a shorter tail, resumes that nobody saw may have cost more than the time that has passed.
            if after.resuming or not after.proves_idle(before) or (after.up and after.pricing.tail < MINIMUM):
                return None
            busy[warehouse] = [(reservation.started, clock.now())] if after.up else []
        ended = clock.now() if any(busy.values()) else reservation.started
        return Outcome(ok=False, ran=(reservation.started, ended), busy=busy)
