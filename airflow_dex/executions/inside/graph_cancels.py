"""Cancels a graph task by task. Snowflake has no cancel for a whole graph, and ignores one for a scheduled task."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial

from snowflake.connector.errors import ProgrammingError

from airflow_dex.core.clock import Call
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.work import CANCEL_TAKES
from airflow_dex.core.snowflake.text import literal
from airflow_dex.executions.inside.reading import AT_ONCE
from airflow_dex.guard import Name, display

log = logging.getLogger(__name__)

_ROUND_EVERY = 0.5


class GraphCancels:
    """Sends rounds of cancels, one round at a time. A round has one cancel for each task."""

    def __init__(self, account: AccountContext, tasks: Sequence[Name], has_ended: Callable[[], bool]) -> None:
        """Stop sending once the run `has_ended`, since a cancel could then only hit another run."""
        self._account, self._tasks, self._has_ended = account, tasks, has_ended
        self._round: list[Call[None]] = []
        self._active_at = -math.inf
        """When the latest cancel was sent."""

    def send(self) -> None:
        """Start a round, unless the last one is recent or is still making progress."""
        clock = self._account.clock
        is_answered = all(call.has_answer for call in self._round)
        if clock.elapsed() < self._active_at + (_ROUND_EVERY if is_answered else CANCEL_TAKES):
            return
        shares = (self._tasks[first::AT_ONCE] for first in range(AT_ONCE))
        self._active_at = clock.elapsed()
        self._round = [Call(clock, partial(self._cancel, share)) for share in shares if share]

    def wait(self, seconds: float) -> None:
        """Raise unless Snowflake answers the latest round within these seconds."""
        deadline = self._account.clock.elapsed() + seconds
        for call in self._round:
            call.result(max(0.0, deadline - self._account.clock.elapsed()))

    def _cancel(self, tasks: Sequence[Name]) -> None:
        for name in (display(*task) for task in tasks if not self._has_ended()):
            self._active_at = self._account.clock.elapsed()
            try:
                self._account.metadata.rows(
                    f"select system$user_task_cancel_ongoing_executions({literal(name)})"
                )
            except ProgrammingError as error:  # It has been dropped, or the role may not operate it.
                log.warning("Task %s cannot be cancelled: %s", name, error)
