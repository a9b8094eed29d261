"""A gate with its policy and its connections: a task's try, or a hook or command outside Airflow."""

from __future__ import annotations

import atexit
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from airflow_dex.billing.amounts import Amount
from airflow_dex.billing.budgets import Work
from airflow_dex.client.dbt_airflow_dex.logins import with_key_loaded
from airflow_dex.client.dbt_airflow_dex.routing import Send, route
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate import report
from airflow_dex.gate.gate import Gate
from airflow_dex.gate.link import Link
from airflow_dex.gate.session import TAG, TIMEOUT, Reply, Rules, Session
from airflow_dex.gate.tab import Tab
from airflow_dex.gate.tags import query_tag
from airflow_dex.guard import display, narrow, parse_name
from airflow_dex.policy import file
from airflow_dex.policy.model import Policy
from airflow_dex.runtime import credentials, ending, paths, settings
from airflow_dex.runtime.errors import for_airflow
from airflow_dex.runtime.options import Options
from airflow_dex.snowflake import catalog
from airflow_dex.snowflake.control import Control

log = logging.getLogger(__name__)

Parameters = Callable[[], dict[str, Any]]
"""Gives the connector's arguments, anew for each login, since tokens expire."""


class Job:
    def __init__(
        self, work: Work | None = None, policy_path: Path | None = None, time_limit: float = math.inf
    ) -> None:
        self.gate = Gate(work or Work(), settings.ledger, settings.outbox(), time_limit=time_limit)
        self.policy_path = policy_path or paths.policy_path()
        self.ti: Any = None
        """The task instance, if it is a task's."""
        self.reported: dict[str, Any] = {}
        """What its report has besides, or in place of, the usual figures."""
        self._open = 0
        self._price: float | None = None
        self._method: str | None = None
        self.failed = False
        """Whether the latest statement, or attempt at one, went wrong."""

    def policy(self, conn_id: str) -> Policy:
        return file.read(self.policy_path).policy(self.gate.work.dag_id, conn_id)

    def link(self, conn_id: str, parameters: Parameters) -> Link:
        given = parameters()
        key = (conn_id, *(given.get(name) for name in ("account", "region", "role")))
        if key not in self.gate.links:
            policy = self.policy(conn_id)
            self._price, self._method = policy.snowflake.credit_price_usd, credentials.method(given)
            own = {TAG: query_tag(self.gate.work)}

            def connect() -> Any:
                pin = policy.snowflake.warehouse
                arguments = {**parameters(), "warehouse": _as_login(pin), "session_parameters": own}
                return log_in({"network_timeout": 90, **arguments})

            if self.ti:
                self._join_try(policy)
            self.gate.links[key] = Link(policy, Control(connect), self.gate.clock, conn_id)
        return self.gate.links[key]

    def rules(self, link: Link, options: Options) -> Rules:
        policy, listed = link.policy, link.policy.snowflake
        sources = listed.readable
        if options.scope:
            scope = [options.scope] if isinstance(options.scope, str) else options.scope
            sources = narrow(sources, scope, catalog.schemas(link.control, (name[0] for name in sources)))
        budget = own_budget(policy, options)
        return Rules(
            link, options.access or listed.default_access, budget, tuple(sources), options.ignore_estimate
        )

    def login(
        self, rules: Rules, parameters: dict[str, Any], warehouse: str | None
    ) -> tuple[Session, dict[str, Any]]:
        """A session, and the connector's arguments for it. `warehouse` is one that the task itself named."""
        given = parameters.get("session_parameters") or {}
        if not rules.link.policy.enforced:
            warehouse = parameters.get("warehouse")
        try:
            session = self.gate.login(rules, parse_name(warehouse)[-1] if warehouse else None, given)
        except ValueError as error:
            raise DexRefusal("warehouse_not_listed", f"The task's warehouse is not a name: {error}") from None
        ours = session.login_parameters()
        kept = {key: value for key, value in given.items() if key.upper() not in ours}
        return session, {
            **parameters,
            "warehouse": _as_login(session.warehouse),
            "session_parameters": kept | ours,
        }

    def connect(
        self,
        conn_id: str,
        parameters: Parameters,
        options: Options,
        warehouse: str | None = None,
        *,
        keep_warehouse: bool = False,
    ) -> Any:
        """A connection of the connector's own class, whose every request passes the gate.

        With `keep_warehouse`, it is on whichever warehouse the login gives it, and not on the pin.
        """
        with self.refusing(options):
            rules = replace(
                self.rules(self.link(conn_id, parameters), options), keeps_warehouse=keep_warehouse
            )
            given = parameters()
            session, arguments = self.login(
                rules, {**given, "warehouse": None} if keep_warehouse else given, warehouse
            )
        if keep_warehouse:
            arguments["warehouse"] = given.get("warehouse")
        connection = log_in(arguments)
        session.id, session.database, session.schema = (
            connection.session_id,
            connection.database,
            connection.schema,
        )
        if keep_warehouse or not rules.link.policy.enforced:
            session.warehouse = connection.warehouse or None
            self.gate.tab.warehouse = self.gate.tab.warehouse or session.warehouse

        def execute(sql: str, own_parameters: dict[str, Any], send: Send) -> None:
            if rules.link.policy.enforced and (
                connection.session_id != session.id or TIMEOUT in map(str.upper, own_parameters)
            ):
                with self.refusing(options):
                    raise DexRefusal(
                        "timeout_change",
                        "The request sets its own timeout, or its connection has logged in again without ours. "
                        "Use budget= to limit it, and get each connection from the hook.",
                    )
            self.failed = True

            def sending(text: str, is_clients: bool) -> Reply:
                reply = Reply(**send(text, is_clients))
                self.failed = not reply.ok if is_clients else self.failed
                return reply

            try:
                self.gate.execute(session, sql, sending)
            except DexRefusal as refusal:
                raise self._raised(refusal, options) from None

        self._open += 1
        atexit.unregister(self.gate.close)
        atexit.register(self.gate.close)
        route(connection, execute, self._closed)
        return connection

    @contextmanager
    def refusing(self, options: Options) -> Iterator[None]:
        """Puts a refusal from outside the gate on record, like the gate's own."""
        try:
            yield
        except DexRefusal as refusal:
            raise self._raised(self.gate.refuse(refusal, self.gate.tab), options) from None

    def for_airflow(self, refusal: DexRefusal, options: Options) -> DexRefusal:
        # A task that has done part of its work must not look as if it was never started.
        untouched = not any(tab.watch.done for tab in self.gate.tabs)
        return for_airflow(refusal, may_skip=options.on_refusal == "skip" and untouched)

    def report(self, tabs: list[Tab] | None = None) -> dict[str, Any]:
        failed = any(tab.refusal for tab in tabs) if tabs else self.failed
        figures = report.report(
            tabs or self.gate.tabs, self.gate.clock.now(), failed=failed, price=self._price
        )
        return {
            **figures,
            "earlier_tries": self.gate.earlier_tries,
            "auth_method": self._method,
            **self.reported,
        }

    def at_rest(self) -> None:
        """No connection is open, or something was just refused."""
        if not self._open and not self.gate.flights:
            self.close()

    def close(self) -> None:
        with self._settling():
            self.gate.close()
        atexit.unregister(self.gate.close)

    def _join_try(self, policy: Policy) -> None:
        if policy.snowflake.suspend_when_done:
            ending.follow(self.ti)
        if not self.gate.links and (known := getattr(self.ti, "_ti_context_from_server", None)):
            self.gate.tab.id = f"{self.ti.id}:{self.ti.try_number}"
            self.gate.resumed = bool(known.task_reschedule_count or known.next_method)

    @contextmanager
    def _settling(self) -> Iterator[None]:
        """In observe mode, a failure to settle is not the task's."""
        try:
            yield
        except Exception as error:
            if any(link.policy.enforced for link in self.gate.links.values()):
                raise
            log.warning("Observe mode cannot settle: %s", error)
            self.gate.tab.incomplete.add("not_recorded")

    def _raised(self, refusal: DexRefusal, options: Options) -> DexRefusal:
        self.failed = True
        self.gate.rest()
        self.at_rest()
        return self.for_airflow(refusal, options)

    def _closed(self) -> None:
        self._open -= 1
        if not self._open:
            with self._settling():
                self.gate.watchdog.cancel_overruns()
                self.gate.rest()
            self.at_rest()


def own_budget(policy: Policy, options: Options) -> Amount | None:
    return priced(policy, policy.budget.ceiling if options.budget is None else options.budget, "budget")


def priced(policy: Policy, written: object, key: str) -> Amount | None:
    try:
        return None if written is None else policy.priced(Amount.parse(written))
    except ValueError as error:
        raise DexRefusal("policy_invalid", f"{key}: {error}") from None


def log_in(arguments: dict[str, Any]) -> Any:
    import snowflake.connector  # It takes half a second, and some tasks never log in.

    return snowflake.connector.connect(**with_key_loaded(arguments))


def _as_login(warehouse: str | None) -> str | None:
    return display(warehouse) if warehouse else None
