"""The gate for a dbt that compiles or tests on a tool's behalf."""

from __future__ import annotations

from typing import Any

from airflow_dex.client.dbt_airflow_dex.line import Line
from airflow_dex.cosmos.server import GateServer
from airflow_dex.gate.session import Session
from airflow_dex.gate.tab import Tab


class OneBudgetServer(GateServer):
    """No node is built, so a node's own budget adds nothing to the tool's, and its history stays as it is."""

    def _tab_of(self, node: str, meta: Any) -> Tab:
        return self._gate.tab

    def _execute(self, line: Line, session: Session, sql: str, tab: Tab, node: str) -> None:
        super()._execute(line, session, sql, tab, "")
