"""The task of a SQL API operator, ours or an adopted stock one."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from airflow.providers.snowflake.operators.snowflake import SnowflakeSqlApiOperator

from airflow_dex.core.gate.admitting import Request
from airflow_dex.core.gate.session import TAG, TIMEOUT, Session, with_upper_case_names
from airflow_dex.core.gate.work import Outcome
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.connector import credit_savings
from airflow_dex.executions.logins import log_in, new_session
from airflow_dex.guard import parse_name, quote
from airflow_dex.integration.requests.task import RequestTask
from airflow_dex.integration.task.logins import parameters_of


class Statements(RequestTask):
    tag: str | None = None
    """The request's own query tag, in place of the connection's."""

    def prepare(self) -> None:
        if not isinstance(self.operator.sql, str):
            raise DexRefusal(
                "bad_argument", "The SQL API takes sql as one string. Join the statements with `;`."
            )

    def request(self) -> Request:
        session = self.session()
        return Request(session, self.gate.check(session, self.operator.sql), self.operator.sql)

    def arguments(self) -> dict[str, Any]:
        return {key: getattr(self.operator, key) for key in ("sql", "statement_count", "bindings", "timeout")}

    def finish(self, outcome: Outcome) -> Any:
        if outcome.ok and "warehouse" in self.operator.sql.lower():
            with suppress(Exception):  # Observe mode sends what the guard cannot read.
                session = self.session()
                credit_savings(self.gate, session, self.gate.guard.check(session, self.operator.sql))
        event: dict[str, Any] = {"status": "success", "statement_query_ids": self.operator.query_ids}
        event = event if outcome.ok else {"status": "error", "message": outcome.message}
        # A subclass expects its own `execute_complete` to be called only after a deferral.
        kind: Any = type(self.operator) if self.resumed else SnowflakeSqlApiOperator
        return kind.execute_complete(self.operator, self.context, event)

    def session(self) -> Session:
        return self.session_on(self.hook.warehouse)

    def session_on(self, warehouse: str | None, *, keeps_warehouse: bool = False) -> Session:
        parameters = parameters_of(self.hook)
        account = self.gate_context.account(self.hook.snowflake_conn_id, parameters)
        given = parameters()
        if not account.mode.enforces:
            warehouse = self.usual_warehouse(given)
        tag = with_upper_case_names(given["session_parameters"]).get(TAG) if self.tag is None else self.tag
        given |= {"warehouse": warehouse, "session_parameters": {TAG: tag, TIMEOUT: self.operator.timeout}}
        rules = replace(self.gate_context.rules(account, self.options), keeps_warehouse=keeps_warehouse)
        session = new_session(self.gate, rules, given, warehouse)
        session.move_to(_stored(given["database"]), _stored(given["schema"]))
        return session

    def usual_warehouse(self, given: dict[str, Any]) -> str | None:
        """The warehouse that the stock operator would use: its own, its connection's, or its user's default."""
        if given["warehouse"]:
            return str(given["warehouse"])
        with log_in(given) as connection:
            return quote(connection.warehouse) if connection.warehouse else None


class Adopted(Statements):
    def session(self) -> Session:
        """Build a session on the warehouse that the stock operator would have used, and never on the pin."""
        usual = self.usual_warehouse(self.hook._get_conn_params())
        return self.session_on(usual, keeps_warehouse=not usual)


def _stored(name: str | None) -> str | None:
    return parse_name(name)[-1] if name else None
