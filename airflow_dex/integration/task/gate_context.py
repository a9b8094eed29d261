"""A gate with its policy and its connections: a task's try, or a hook or command outside Airflow."""

from __future__ import annotations

import atexit
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.gate import report
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.session import TAG, TIMEOUT, Reply, Rules, Session
from airflow_dex.core.gate.tags import query_tag
from airflow_dex.core.gate.usage import BudgetUsage
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.policy import file
from airflow_dex.core.policy.model import Policy
from airflow_dex.core.snowflake import catalog
from airflow_dex.core.snowflake.metadata import MetadataSession
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions import connector
from airflow_dex.executions.client.dbt_airflow_dex.logins import with_key_loaded
from airflow_dex.executions.client.dbt_airflow_dex.routing import Send, route
from airflow_dex.guard import display, narrow, parse_name
from airflow_dex.integration import patches
from airflow_dex.integration.task import credentials, paths, settings
from airflow_dex.integration.task.errors import for_airflow
from airflow_dex.integration.task.options import Options

log = logging.getLogger(__name__)

Parameters = Callable[[], dict[str, Any]]
"""Gives the connector's arguments, anew for each login, since tokens expire."""


class GateContext:
    def __init__(
        self, task_key: TaskKey | None = None, policy_path: Path | None = None, time_limit: float = math.inf
    ) -> None:
        self.ledger: Callable[[], Ledger] = cache(settings.ledger)
        self.gate = Gate(task_key or TaskKey(), self.ledger, settings.outbox(), time_limit=time_limit)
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
        return file.read(self.policy_path).policy(self.gate.task_key.dag_id, conn_id)

    def account(self, conn_id: str, parameters: Parameters) -> AccountContext:
        given = parameters()
        key = (conn_id, *(given.get(name) for name in ("account", "region", "role")))
        if key not in self.gate.accounts:
            policy = self.policy(conn_id)
            self._price, self._method = policy.snowflake.credit_price_usd, credentials.method(given)
            own = {TAG: query_tag(self.gate.task_key)}

            def connect() -> Any:
                pin = policy.snowflake.warehouse
                arguments = {**parameters(), "warehouse": _as_login(pin), "session_parameters": own}
                return log_in({"network_timeout": 90, **arguments})

            self._first_use(policy)
            account = AccountContext(policy, MetadataSession(connect), self.gate.clock, conn_id)
            account.reread_policy, self.gate.accounts[key] = partial(self.policy, conn_id), account
        return self.gate.accounts[key]

    def rules(self, account: AccountContext, options: Options) -> Rules:
        policy, listed = account.policy, account.policy.snowflake
        sources = listed.readable
        if options.scope:
            scope = [options.scope] if isinstance(options.scope, str) else options.scope
            sources = narrow(sources, scope, catalog.schemas(account.metadata, (name[0] for name in sources)))
        budget = own_budget(policy, options)
        return Rules(
            account, options.access or listed.default_access, budget, tuple(sources), options.ignore_estimate
        )

    def login(
        self, rules: Rules, parameters: dict[str, Any], warehouse: str | None
    ) -> tuple[Session, dict[str, Any]]:
        """A session, and the connector's arguments for it. `warehouse` is one that the task itself named."""
        given = parameters.get("session_parameters") or {}
        warehouse = self.gate.mode.warehouse(rules.account.policy, warehouse, parameters.get("warehouse"))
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
            patches.require("connector")
            rules = replace(
                self.rules(self.account(conn_id, parameters), options), keeps_warehouse=keep_warehouse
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
        if not session.pinned:
            session.warehouse = connection.warehouse or None
            self.gate.usage.warehouse = self.gate.usage.warehouse or session.warehouse

        def execute(sql: str, request: dict[str, Any], send: Send) -> None:
            own_timeout = TIMEOUT in map(str.upper, request.get("statement_params") or ())
            if session.is_timed and (connection.session_id != session.id or own_timeout):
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
                connector.execute(
                    self.gate, session, sql, sending, asynchronous=bool(request.get("_no_results"))
                )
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
            raise self._raised(self.gate.refuse(refusal), options) from None

    def for_airflow(self, refusal: DexRefusal, options: Options) -> DexRefusal:
        # A task that has done part of its work must not look as if it was never started.
        untouched = not any(usage.watch.done for usage in self.gate.usages)
        return for_airflow(refusal, may_skip=options.on_refusal == "skip" and untouched)

    def report(self, usages: list[BudgetUsage] | None = None) -> dict[str, Any]:
        failed = any(usage.refusal for usage in usages) if usages else self.failed
        figures = report.report(
            usages or self.gate.usages, self.gate.clock.now(), failed=failed, price=self._price
        )
        return {
            **figures,
            "earlier_tries": self.gate.earlier_tries,
            "auth_method": self._method,
            **self.reported,
        }

    def at_rest(self) -> None:
        """No connection is open, or something was just refused."""
        if not self._open and not self.gate.is_running:
            self.close()

    def close(self) -> None:
        with self._settling():
            self.gate.close()
        atexit.unregister(self.gate.close)

    def _first_use(self, policy: Policy) -> None:
        """Before each connection's account is first used."""

    @contextmanager
    def _settling(self) -> Iterator[None]:
        """In observe mode, a failure to settle is not the task's."""
        policies = (account.policy for account in self.gate.accounts.values())
        with self.gate.mode.sparing(
            max(policies, key=self.gate.mode.enforces, default=Policy()), self.gate.usage
        ):
            yield

    def _raised(self, refusal: DexRefusal, options: Options) -> DexRefusal:
        self.failed = True
        self.gate.rest()
        self.at_rest()
        return self.for_airflow(refusal, options)

    def _closed(self) -> None:
        self._open -= 1
        if not self._open:
            with self._settling():
                self.gate.catch_up()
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
