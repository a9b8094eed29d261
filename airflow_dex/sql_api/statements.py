"""The errand of a SQL API operator, ours or an adopted stock one."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import snowflake.connector
from airflow.providers.snowflake.operators.snowflake import SnowflakeSqlApiOperator

from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate import detached
from airflow_dex.gate.flight import Flight
from airflow_dex.gate.session import TAG, TIMEOUT, Session
from airflow_dex.guard import parse_name, quote
from airflow_dex.runtime.logins import parameters_of
from airflow_dex.sql_api.errand import Errand
from airflow_dex.sql_api.ticket import Ending


class Statements(Errand):
    def prepare(self) -> None:
        if not isinstance(self.operator.sql, str):
            raise DexRefusal(
                "bad_argument", "The SQL API takes sql as one string. Join the statements with `;`."
            )

    def admit(self) -> tuple[Session, Flight | None]:
        session = self.session(self.hook.warehouse)
        return session, detached.reserve(self.gate, session, self.operator.sql)

    def request(self) -> dict[str, Any]:
        return {key: getattr(self.operator, key) for key in ("sql", "statement_count", "bindings", "timeout")}

    def finish(self, ending: Ending) -> Any:
        if ending.ok and "warehouse" in self.operator.sql.lower():
            with suppress(Exception):  # Observe mode sends what the guard cannot read.
                session = self.session(self.hook.warehouse)
                self.gate.credit_savings(session, self.gate.guard.check(session, self.operator.sql))
        event: dict[str, Any] = {"status": "success", "statement_query_ids": self.operator.query_ids}
        event = event if ending.ok else {"status": "error", "message": ending.message}
        # A subclass expects its own to be called only after a deferral.
        kind: Any = type(self.operator) if self.resumed else SnowflakeSqlApiOperator
        return kind.execute_complete(self.operator, self.context, event)

    def session(self, warehouse: str | None) -> Session:
        parameters = parameters_of(self.hook)
        link = self.job.link(self.hook.snowflake_conn_id, parameters)
        given = parameters()
        if not link.policy.enforced:
            warehouse = self.usual_warehouse(given)
        tag = {key.upper(): value for key, value in (given["session_parameters"] or {}).items()}.get(TAG)
        given |= {"warehouse": warehouse, "session_parameters": {TAG: tag, TIMEOUT: self.operator.timeout}}
        session, _ = self.job.login(self.job.rules(link, self.options), given, warehouse)
        session.database, session.schema = (_stored(given[key]) for key in ("database", "schema"))
        return session

    def usual_warehouse(self, given: dict[str, Any]) -> str | None:
        """The one that the stock operator would use: its own, its connection's, or its user's default."""
        if given["warehouse"]:
            return str(given["warehouse"])
        with snowflake.connector.connect(**given) as connection:
            return quote(connection.warehouse) if connection.warehouse else None


class Adopted(Statements):
    def admit(self) -> tuple[Session, Flight | None]:
        warehouse = self.usual_warehouse(self.hook._get_conn_params())
        session = self.session(warehouse)
        if not warehouse:
            session.warehouse = None
        return session, detached.reserve(self.gate, session, self.operator.sql)


def _stored(name: str | None) -> str | None:
    return parse_name(name)[-1] if name else None
