"""What the experiments share: sessions past the gate, a temporary table, and the warehouse as SHOW has it."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from airflow_dex.gate.link import Link
from airflow_dex.gate.session import TAG, TIMEOUT
from airflow_dex.guard import Name, display, quote
from airflow_dex.hooks.sql_api import SqlApiHook
from airflow_dex.runtime.job import Parameters, log_in
from airflow_dex.snowflake.control import Row

TABLE = "dex_selftest"
LONGEST_STATEMENT = 20


class Unexpected(Exception):
    """Snowflake did something that no reading foresees. The message names nothing of the account's."""


class Untested(Exception):
    """The experiment cannot be made here. The message says what it needs."""


@dataclass
class Lab:
    link: Link
    parameters: Parameters
    warehouse: str
    tag: str
    api: SqlApiHook | None
    task: Name | None
    noted: dict[str, Any] = field(default_factory=dict)
    """What one experiment leaves for a later one."""
    cycles: dict[float, float] = field(default_factory=dict)
    """When each cycle of the test resumed, and when it was seen to have ended."""
    closing: ExitStack = field(default_factory=ExitStack)
    _session: Any = None

    @property
    def session(self) -> Any:
        """The one that has the table."""
        self._session = self._session or self.log_in()
        return self._session

    def log_in(self) -> Any:
        ours = {TAG: self.tag, TIMEOUT: LONGEST_STATEMENT, "AUTOCOMMIT": True}
        arguments = {**self.parameters(), "warehouse": display(self.warehouse), "session_parameters": ours}
        return self.closing.enter_context(closing(log_in({**arguments, "autocommit": True})))

    def run(self, *statements: str, **options: Any) -> list[Any]:
        """The last one's rows."""
        return [self.session.cursor().execute(sql, **options).fetchall() for sql in statements][-1]

    def row(self) -> Row:
        if (row := self.link.control.warehouse(self.warehouse)) is None:
            raise self.link.not_found(self.warehouse)
        return row

    def wakes(self, work: Callable[[], object]) -> bool:
        """Whether the work resumes the warehouse, which is suspended."""
        before = self.row()
        work()
        after = self.row()
        return after["state"] != "SUSPENDED" or after.get("resumed_on") != before.get("resumed_on")

    def suspend(self) -> None:
        self.link.control.rows(f"alter warehouse {quote(self.warehouse)} suspend")

    def await_suspended(self, seconds: float) -> bool:
        """Notes the cycle that has ended."""
        if not until(lambda: self.row()["state"] == "SUSPENDED", seconds, every=min(1, seconds / 40)):
            return False
        sighting = self.link.sight(self.warehouse)
        self.cycles.setdefault(sighting.resumed_on or sighting.at, sighting.at)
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
