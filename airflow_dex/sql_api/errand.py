"""A task's side of a request: it reserves and sends it, waits or defers, and reports."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate import detached
from airflow_dex.gate.detached import Detached
from airflow_dex.gate.flight import Flight
from airflow_dex.gate.session import Session
from airflow_dex.gate.tab import Tab
from airflow_dex.hooks.sql_api import SqlApiHook
from airflow_dex.runtime.options import Options
from airflow_dex.runtime.task import job_of
from airflow_dex.sql_api.follower import Follower
from airflow_dex.sql_api.rejoining import rejoin
from airflow_dex.sql_api.sending import send
from airflow_dex.sql_api.ticket import Ending, Ticket

log = logging.getLogger(__name__)

_LOGIN = ("account", "region", "role", "authenticator")
_KEY = "dex_ticket"
"""In the task's state store, which outlasts a try, for as long as the request is unsettled."""


def is_under_way(context: Any) -> bool:
    return bool(context["task_state_store"].get(_KEY))


class Errand(ABC):
    """The operator needs `poll_interval`, `cancel_on_kill` and `do_xcom_push`, and gets `query_ids`."""

    ticket_type: type[Ticket] = Ticket

    def __init__(self, operator: Any, context: Any, hook: SqlApiHook, options: Options) -> None:
        self.operator, self.context, self.hook, self.options = operator, context, hook, options
        self.job = job = hook.job = job_of(operator, context)
        self.gate, self.resumed = job.gate, False

    def prepare(self) -> None:  # noqa: B027
        """What the request cannot do without, and so fails the task in observe mode too."""

    @abstractmethod
    def admit(self) -> tuple[Session, Flight | None]: ...

    @abstractmethod
    def request(self) -> dict[str, Any]:
        """The arguments of the hook's `execute_query`."""

    @abstractmethod
    def finish(self, ending: Ending) -> Any:
        """The task's result, or its error, for a request that the gate did not stop."""

    def run(self, defer: Callable[[str], Any] | None, *, reconnect: bool) -> Any:
        """`defer` is given the ticket. With `reconnect`, an earlier try's request is used unless it failed."""
        with self.job.running(self.options):
            follower = self._earlier(reconnect) or self._start()
            try:
                self._note(follower.ticket)
                ending = follower.poll() if defer else self._wait(follower)
            except BaseException:
                self._settle(follower, follower.stop())
                raise
            if ending:
                return self._conclude(follower, ending)
            if follower.flight:
                detached.let_go(self.gate, follower.flight)
            self.job.reported["status"] = "deferred"
        assert defer
        return defer(follower.ticket.model_dump_json())

    def resume(self, event: dict[str, str]) -> Any:
        self.resumed = True
        with self.job.running(self.options):
            follower = self._take_back(self.ticket_type.model_validate_json(event["ticket"]))
            return self._conclude(follower, Ending.model_validate_json(event["ending"]))

    def give_up(self) -> None:
        """The deferral failed or timed out, so no trigger has seen to the request."""
        if ticket := self._stored():
            follower = self._take_back(ticket)
            if stop := self._settle(follower, follower.stop() if ticket.enforced else follower.leave()):
                self.gate.refuse(stop, self.gate.tab)
            self.job.failed = True
            self.job.close()
            self.job.at_rest()

    def follow(self, flight: Flight | None, **fields: Any) -> Follower:
        return Follower(Ticket(**fields), self.hook, self.gate, flight)

    def rejoin(self, ticket: Any, tab: Tab) -> Follower:
        return rejoin(self.job, self.hook, ticket, tab)

    def _start(self) -> Follower:
        hook, tab, session, flight = self.hook, self.gate.tab, None, None
        self.prepare()
        hook.get_headers()  # Signing the token is slow, and must not come out of the window.
        enforced = self.job.policy(hook.snowflake_conn_id).enforced
        try:
            session, flight = self.admit()
        except Exception as error:
            if enforced:
                raise
            log.warning("Observe mode cannot record this request: %s", error)
            tab.incomplete.add("not_recorded")
        reservation = Detached.of(flight) if flight else None
        return self.follow(
            flight,
            conn_id=hook.snowflake_conn_id,
            login={name: value for name in _LOGIN if (value := getattr(hook, name))},
            handles=send(self.gate, hook, session, flight, **self.request()),
            poll_interval=self.operator.poll_interval,
            cancel_on_kill=self.operator.cancel_on_kill,
            reservation=reservation,
            incomplete=tab.incomplete,
            objections={code: refusal.message for code, refusal in tab.objections.items()},
            earlier_tries=self.gate.earlier_tries,
            billed=dict(tab.billed),
        )

    def _earlier(self, reconnect: bool) -> Follower | None:
        """An earlier try's request, if it is to be followed. Otherwise it is ended and settled."""
        if self.gate.work.try_number < 2 or not (ticket := self._stored()):
            return None
        earlier = self.rejoin(ticket, Tab(self.gate.work, self.gate.new_id()))
        ending = earlier.look()
        if reconnect and (ending is None or ending.ok):
            log.info("Reconnecting to query %s of an earlier try.", ticket.handles[0])
            return self.rejoin(ticket, self.gate.tab)
        if ending is None:
            ending = earlier.cancel() if ticket.enforced else earlier.leave()
            ending = ending.model_copy(update={"cancelled": "stop"})
        self._settle(earlier, ending)
        return None

    def _take_back(self, ticket: Ticket) -> Follower:
        tab = self.gate.tab
        tab.incomplete |= ticket.incomplete
        tab.billed |= ticket.billed
        tab.objections |= {code: DexRefusal(code, message) for code, message in ticket.objections.items()}
        self.gate.earlier_tries = ticket.earlier_tries
        self.operator.query_ids = self.hook.query_ids = ticket.handles
        return self.rejoin(ticket, tab)

    def _wait(self, follower: Follower) -> Ending:
        clock = self.gate.clock
        while not self.gate.stopping:
            if (ending := follower.poll()) and (ending.ok or not self.gate.stopping):
                return ending
            until = clock.now() + follower.pause()
            while not self.gate.stopping and clock.now() < until:
                clock.sleep(0.05)
        return follower.stop()

    def _conclude(self, follower: Follower, ending: Ending) -> Any:
        if stop := self._settle(follower, ending):
            raise stop
        return self.finish(ending)

    def _settle(self, follower: Follower, ending: Ending) -> DexRefusal | None:
        stop = follower.settle(ending)
        if not ending.unsure:
            with suppress(Exception):  # A later try would settle it again, which changes nothing.
                self.context["task_state_store"].delete(_KEY)
        return stop

    def _note(self, ticket: Ticket) -> None:
        self.operator.query_ids = self.hook.query_ids = ticket.handles
        try:
            self.context["task_state_store"].set(_KEY, ticket.model_dump_json())
        except Exception as error:
            log.warning("A retry will not find this request, since its ticket cannot be stored: %s", error)
        if self.operator.do_xcom_push and self.job.ti:
            self.job.ti.xcom_push(key="query_ids", value=ticket.handles)

    def _stored(self) -> Ticket | None:
        store = self.context.get("task_state_store")
        with suppress(ValidationError):  # There is none, or another version wrote it.
            return self.ticket_type.model_validate_json("" if store is None else store.get(_KEY) or "")
        return None
