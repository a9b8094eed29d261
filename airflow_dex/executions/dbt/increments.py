"""Puts one transaction around an increment that dbt would write in several statements without one.

Microbatch deletes and then inserts, in separate requests. The transaction opens before the first write that follows
the node's temporary relation, and is committed before dbt drops that relation.
"""

from __future__ import annotations

from collections.abc import Callable

from airflow_dex.core.gate.session import Session
from airflow_dex.executions.dbt.invocation import Node
from airflow_dex.executions.dbt.statements import Statement


class Increment:
    def __init__(self, session: Session, run: Callable[[str], object]) -> None:
        self._session, self._run = session, run
        self._has_rows = self._is_open = False

    def before(self, statement: Statement, node: Node) -> None:
        if self._is_open and not (statement.writes_rows or statement.only_looks):
            self.finish()
        if statement.verb in ("create", "drop") and "__DBT_TMP" in statement.name[-1].upper():
            self._has_rows = statement.verb == "create"
        elif statement.verb == "" and statement.words[0] in ("DESCRIBE", "DESC"):
            # A Python model makes its temporary table within a procedure, and dbt then describes it.
            self._has_rows |= any("__DBT_TMP" in word.upper() for word in statement.words)
        # With no manifest to say what the node is, only microbatch's own DELETE is recognised.
        is_ours = node.is_incremental or (statement.verb, statement.after) == (
            "delete",
            "DBT_INTERNAL_TARGET",
        )
        if is_ours and self._has_rows and statement.writes_rows and not self._session.begun:
            self._run("begin")
            self._is_open = True

    @property
    def is_open(self) -> bool:
        return self._is_open

    def finish(self) -> None:
        was_open, self._is_open = self._is_open, False
        if was_open and self._session.begun:
            self._run("commit")

    def reset(self) -> None:
        """Forget the increment, after a failure that has been rolled back or before the next node."""
        self._has_rows = self._is_open = False
