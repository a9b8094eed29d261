"""Gates a connection that a DAG file or its helper opened on import, before its task began.

The connection logs in again at its first statement in the task, and is given back its settings.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from airflow_dex.guard import look_backs
from airflow_dex.integration.gate_all import refusals
from airflow_dex.integration.task import running
from airflow_dex.integration.wrap import overriding

if TYPE_CHECKING:
    from airflow_dex.executions.child.airflow_dex_logins import Attempt

_SETS_UP = re.compile(r"\s*(use\b|alter\s+session\b|unset\b|set\b[^(]*$)", re.IGNORECASE)
"""Statements that can be replayed in a new session. Setting a variable from a function or a query cannot."""
_LEAVES_NOTHING = re.compile(
    r"\s*(select|with|show|desc|describe|commit|rollback|create(?!(\s+\w+){0,3}\s+(temp|temporary|volatile)\b))\b",
    re.IGNORECASE,
)
_HAS_STATE = (
    "its connection was opened on import, and has state that a new login would lose. Open it in the task"
)


class OpenedEarly:
    def __init__(self, attempt: Attempt, log_in: Callable[[Attempt], None]) -> None:
        """Watch a new connection. `log_in` later makes the same connection again, in the running task."""
        self._attempt, self._connection, self._log_in = attempt, attempt.connection, log_in
        self._settings: list[str] = []
        self._has_state = self._is_moving = False
        self._lock = threading.RLock()
        self._request = self._connection.cmd_query
        self._connection.cmd_query = self

    def __call__(self, sql: str, *args: Any, **kwargs: Any) -> Any:
        if running.current():
            with self._lock:
                if self._is_moving:  # This thread is asking whether the user has MFA.
                    return self._request(sql, *args, **kwargs)
                if self._connection.cmd_query is self:
                    self._has_state |= bool(look_backs.MENTION.search(sql))
                    with overriding(self, _is_moving=True):
                        self._move_into_task()
            return self._connection.cmd_query(sql, *args, **kwargs)
        answer = self._request(sql, *args, **kwargs)
        if not _SETS_UP.match(sql):
            self._has_state |= not _LEAVES_NOTHING.match(sql)
        elif answer.get("success"):
            self._settings.append(sql)
        return answer

    def _move_into_task(self) -> None:
        if self._has_state or self._attempt.needs_a_person():
            refusals.report(_HAS_STATE if self._has_state else refusals.NEEDS_A_PERSON)
            del self._connection.cmd_query
            return
        del self._connection.cmd_query
        self._connection.close()
        self._log_in(self._attempt)
        for sql in self._settings:
            self._connection.cursor().execute(sql)
