"""Keeps dbt's statements to their ticket: the guard's rules, one warehouse, the budget and the deadline."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import snowflake.connector
from dbt_common.events.contextvars import get_node_info
from snowflake.connector.errors import ProgrammingError

from airflow_dex.billing.warehouse import CACHED_WITHIN
from airflow_dex.client.dbt_airflow_dex import logins
from airflow_dex.client.dbt_airflow_dex.routing import route
from airflow_dex.container.allowance import Allowance
from airflow_dex.estimator.estimate import Statement
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate.clock import Clock
from airflow_dex.gate.guarding import Guard
from airflow_dex.gate.link import Link
from airflow_dex.gate.papers import Ran, Receipt, Ticket
from airflow_dex.gate.session import TAG, Reply, Rules, Send, Session, users_timeout
from airflow_dex.gate.tags import query_tag
from airflow_dex.guard import Cost, Verdict, display, exact_hash, fingerprint, parse_name, quote
from airflow_dex.policy.model import Policy
from airflow_dex.snowflake.control import Control

_FREE_TIMEOUT = 60


@dataclass
class Connection:
    """What dbt's module expects of a connection to the gate."""

    connection: Any
    session: Session

    @property
    def in_transaction(self) -> bool:
        return self.session.begun

    def release(self) -> None:
        """Every node shares the one window, so there is nothing to settle."""


class Keeper:
    def __init__(self, ticket: Ticket, login: dict[str, Any]) -> None:
        self._ticket, self._login = ticket, login
        self._clock, self._guard, self._lock = Clock(), Guard(), threading.Lock()
        own = {TAG: query_tag(ticket.window.work)}
        arguments = {**login, "warehouse": display(ticket.window.warehouse), "session_parameters": own}
        control = Control(partial(snowflake.connector.connect, **{"network_timeout": 90, **arguments}))
        self._link = Link(_policy(ticket), control, self._clock)
        self.allowance = Allowance(ticket, self._link)
        self._receipt = Receipt(window_id=ticket.window.id)
        self._running: set[int] = set()

    def log_in(self, connect: Callable[..., Any], wanted: dict[str, Any], builds: list[str]) -> Connection:
        ticket, login = self._ticket, logins.merged(self._login, wanted)
        with self._lock:
            account = self._link.account.name  # This also sets the clock to Snowflake's.
        if account != ticket.window.account:
            problem = f"The container logs in to {account}, but its window is in {ticket.window.account}."
            self._object(DexRefusal("credentials", f"{problem} Give it the connection's account."))
        sources = (*ticket.sources, *map(parse_name, builds)) if ticket.sources else ()
        warehouse = parse_name(login["warehouse"])[-1] if login["warehouse"] else ticket.window.warehouse
        session = Session(ticket.window.work, Rules(self._link, "write", ticket.limit, sources), warehouse)
        given = {key.upper(): value for key, value in login["session_parameters"].items()}
        session.want_tag(str(given.get(TAG) or ""))
        session.tag, session.users_timeout = session.wanted_tag, users_timeout(self._link, given)
        session.timeout = (
            min(_FREE_TIMEOUT, session.users_timeout or _FREE_TIMEOUT) if ticket.enforced else None
        )
        parameters = {**given, **session.login_parameters()}
        connection = connect(**{**login, "warehouse": display(warehouse), "session_parameters": parameters})
        session.id, session.database, session.schema = (
            connection.session_id,
            connection.database,
            connection.schema,
        )
        route(connection, partial(self._execute, session), lambda: None)
        return Connection(connection, session)

    def finish(self) -> Receipt | None:
        """None if a statement may still be running."""
        self.allowance.stopping = True
        for _ in range(4):
            for session_id in list(self._running):
                self._link.control.cancel(session_id)
                time.sleep(0.25)
        self._link.control.close()
        self._receipt.sightings = list(self.allowance.sightings.values())
        return None if self._running else self._receipt

    def _execute(self, session: Session, sql: str, _: dict[str, Any], request: Callable[..., Any]) -> None:
        def send(text: str, is_clients: bool) -> Reply:
            return Reply(**request(text, is_clients))

        verdict, reply = Verdict(Cost.BILLED, runs_code=True), Reply(ok=False)
        try:
            session.finish_rollback(send)
            try:
                verdict = self._guard.check(session, sql)
                self._must_fit(session, verdict)
            except DexRefusal as refusal:
                self._object(refusal)
            if verdict.cost:
                reply = self._spend(session, sql, verdict, send)
            else:
                session.spare_commit(verdict, send, self._clock)
                reply = send(session.as_meant(sql, verdict), True)
            session.note(sql, verdict, reply)
            self._guard.created.update(verdict.creates if reply.ok else ())
        except DexRefusal as refusal:
            self._object(refusal, always=True)
        finally:
            if not reply.ok:  # dbt would go on to its next node in the same transaction.
                session.roll_back(send)

    def _must_fit(self, session: Session, verdict: Verdict) -> None:
        """Refuses what would need a reservation of its own, which only the worker can make."""
        ticket, node = self._ticket, get_node_info()
        on_worker = "Run it in LOCAL, VIRTUALENV or WATCHER mode"
        if any(change.resumes or change.settings for change in verdict.warehouse_changes):
            raise DexRefusal(
                "not_gated", f"In a container, dbt cannot resume or alter a warehouse. {on_worker}."
            )
        if other := self._elsewhere(session, verdict):
            raise DexRefusal(
                "warehouse_not_listed",
                f"A container has one window, here on {display(ticket.window.warehouse)}, so it cannot use "
                f"{display(other)}. {on_worker}, or in a task of its own whose profile names that warehouse.",
            )
        if (node.get("meta") or {}).get("dex") is not None and node["unique_id"] != ticket.node:
            raise DexRefusal(
                "not_gated",
                f"{node['unique_id']} has meta.dex, which a container keeps only for the node that Cosmos made "
                f"the task for. {on_worker}, or in a task of its own.",
            )

    def _elsewhere(self, session: Session, verdict: Verdict) -> str | None:
        used = (name or session.warehouse for name in verdict.warehouses if verdict.cost)
        return next((name for name in used if name != self._ticket.window.warehouse), None)

    def _spend(self, session: Session, sql: str, verdict: Verdict, send: Send) -> Reply:
        if self._elsewhere(session, verdict):  # Only observe mode gets this far.
            self._receipt.unrecorded = True
            return send(session.as_meant(sql, verdict), True)
        start, cause = self._take_off(session, send)
        # Each statement of a batch or a procedure starts the server's clock anew.
        timeout, reply = session.timeout if self._ticket.enforced else None, None
        watchdog = threading.Timer(timeout and timeout + 0.5, self._link.control.cancel, [session.id])  # type: ignore[arg-type]
        watchdog.daemon = True
        if timeout:
            watchdog.start()
        try:
            reply = send(session.as_meant(sql, verdict), True)
            return reply
        finally:
            watchdog.cancel()
            # With no reply the statement may be running still, and then no receipt is printed.
            if reply or self._link.control.cancel(session.id):
                reply, sent = reply or Reply(ok=False), start
                start, end = self._link.true_span(reply.query_id, (sent, self._clock.now()))
                timed_out = timeout and timeout != session.users_timeout and end - start > timeout - 0.1
                stopped_by = "signal" if self.allowance.stopping else cause if timed_out else None
                self._land(session, sql, verdict, reply, sent, start=start, end=end, stopped_by=stopped_by)

    def _take_off(self, session: Session, send: Send) -> tuple[float, str | None]:
        allowance = self.allowance
        while True:
            with self._lock:
                allowance.look(self._clock.now())
                now, timeout, cause = self._clock.now(), None, None
                if self._ticket.enforced:
                    most, cause = allowance.timeout(now)
                    most = min(most, session.users_timeout or most)
                    # A deadline draws nearer while the timeout is being set.
                    spare = int(1 + 2 * session.set_up_took) if cause == "window" else 0
                    still_good = session.timeout and most - spare - 1 <= session.timeout <= most
                    timeout = session.timeout if still_good else max(1, most - spare)
                if not session.settings_for(timeout):
                    allowance.watch.start(now)
                    self._running.add(session.id)
                    return now, cause
            session.set_up(send, timeout, self._clock)

    def _land(
        self, session: Session, sql: str, verdict: Verdict, reply: Reply, sent: float, **how: Any
    ) -> None:
        node, writes = get_node_info().get("unique_id") or "", verdict.writes_rows or bool(verdict.creates)
        statement = Statement(fingerprint(sql), exact_hash(sql), self._ticket.size, None, writes, node)
        billed = verdict.cost is Cost.BILLED
        ran = Ran(
            statement=statement,
            billed=billed,
            query_id=reply.query_id,
            ok=reply.ok,
            outside_spend=verdict.outside_spend,
            **how,
        )
        with self._lock:
            self.allowance.watch.stop(sent, (ran.start, ran.end))
            if billed and (writes or ran.end - ran.start > CACHED_WITHIN):
                self.allowance.busy_until = ran.end
            self._receipt.ran.append(ran)
            self._running.discard(session.id)

    def _object(self, refusal: DexRefusal, *, always: bool = False) -> None:
        """Refuse; or in observe mode, note what would have been refused."""
        if all(code != refusal.code for code, *_ in self._receipt.refusals):
            self._receipt.refusals.append((refusal.code, refusal.message, refusal.budget))
        if self._ticket.enforced or always:
            raise ProgrammingError(str(refusal)) from None


def _policy(ticket: Ticket) -> Policy:
    """As much of the worker's as the guard and a session consult."""
    listed = [quote(name) for name in ticket.warehouses]
    keys = {
        "warehouse": next(iter(listed), None),
        "other_warehouses": listed[1:],
        "allow_outside_spend": ticket.allow,
    }
    mode = "enforce" if ticket.enforced else "observe"
    return Policy.model_validate({"snowflake": keys, "budget": {"mode": mode}, "source": "the policy"})
