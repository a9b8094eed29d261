"""What the experiments share: sessions past the gate, a temporary table, and the warehouse as SHOW has it."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.session import TAG, TIMEOUT
from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.executions.logins import Parameters, log_in
from airflow_dex.executions.sql_api.hook import SqlApiHook
from airflow_dex.guard import Name, display, quote

TABLE = "dex_selftest"
LONGEST_STATEMENT = 20


class Unexpected(Exception):
    """Snowflake did something that no reading foresees. The message names nothing of the account's."""


class Untested(Exception):
    """The experiment cannot be made here. The message says what it needs."""


class Noted(dict[str, Any]):
    """What one experiment leaves for a later one."""

    def __missing__(self, key: str) -> Any:
        raise Untested("it rests on an experiment that was not made")


@dataclass
class Lab:
    account: AccountContext
    parameters: Parameters
    warehouse: str
    tag: str
    api: SqlApiHook | None
    task: Name | None
    noted: Noted = field(default_factory=Noted)
    cycles: dict[float, float] = field(default_factory=dict)
    """When each cycle of the test resumed, and when it was seen to have ended."""
    closing: ExitStack = field(default_factory=ExitStack)
    _session: Any = None

    @property
    def session(self) -> Any:
        """The session that owns the temporary table."""
        self._session = self._session or self.log_in()
        return self._session

    def log_in(self, warehouse: str | None = None) -> Any:
        ours = {TAG: self.tag, TIMEOUT: LONGEST_STATEMENT, "AUTOCOMMIT": True}
        named = warehouse or display(self.warehouse)
        arguments = {**self.parameters(), "warehouse": named, "session_parameters": ours}
        return self.closing.enter_context(closing(log_in({**arguments, "autocommit": True})))

    def run(self, *statements: str, **options: Any) -> list[Any]:
        """Run the statements, and return the rows of the last."""
        return [self.session.cursor().execute(sql, **options).fetchall() for sql in statements][-1]

    def row(self) -> Row:
        if (row := self.account.metadata.warehouse(self.warehouse)) is None:
            raise refusals.warehouse_not_found(self.account.policy, self.warehouse)
        return row

    def wakes(self, work: Callable[[], object]) -> bool:
        """Whether the work resumes the warehouse, which is suspended."""
        before = self.row()
        work()
        after = self.row()
        return after["state"] != "SUSPENDED" or after.get("resumed_on") != before.get("resumed_on")

    def suspend(self) -> None:
        self.account.metadata.rows(f"alter warehouse {quote(self.warehouse)} suspend")

    def await_suspended(self, seconds: float) -> bool:
        """Waits for the warehouse to suspend, and records the cycle."""
        if not until(lambda: self.row()["state"] == "SUSPENDED", seconds, every=min(1, seconds / 40)):
            return False
        snapshot = self.account.snapshot(self.warehouse)
        self.cycles.setdefault(snapshot.resumed_on or snapshot.at, snapshot.at)
        return True


def busy_for(seconds: float) -> str:
    """A query that neither metadata nor the cache can answer."""
    return f"select system$wait({round(seconds * 1000)}, 'MILLISECONDS') from {TABLE} where n = 1 and random() <> 0"


def until(condition: Callable[[], object], seconds: float, every: float = 0.2) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(every)
    return True
