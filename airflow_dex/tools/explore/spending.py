"""Sends statements through the gate for as long as the budget lasts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from snowflake.connector.errors import ProgrammingError

from airflow_dex.exceptions import DexRefusal
from airflow_dex.tools.context import ToolContext

_BUDGET_ENDED = frozenset({"budget_spent", "budget_too_small", "killed_at_budget"})


class Spending:
    """A gated connection that records what was left undone. It logs in at the first statement."""

    def __init__(self, connect: Callable[[], Any]) -> None:
        self._connect = connect
        self._connection: Any = None
        self.refusal: DexRefusal | None = None
        """The latest refusal by a budget."""
        self.problems: dict[str, str] = {}
        """Why something was left undone, by its subject."""
        self.answered = 0

    def cursor(self) -> Any:
        self._connection = self._connection or self._connect()
        return self._connection.cursor()

    def attempt(self, subject: str, sql: str) -> list[tuple[Any, ...]] | None:
        """Run a statement and return its rows. If a budget or Snowflake refuses, record why and return None."""
        if self.refusal and self.refusal.code in _BUDGET_ENDED:
            self.problems[subject] = "the budget ended"
            return None
        try:
            with self.cursor() as cursor:
                rows: list[tuple[Any, ...]] = cursor.execute(sql).fetchall()
        except DexRefusal as refusal:
            if refusal.code not in {*_BUDGET_ENDED, "estimate_over_budget"}:
                raise
            self.refusal = refusal
            ended = refusal.code in _BUDGET_ENDED
            self.problems[subject] = "the budget ended" if ended else "its estimate is over what is left"
            return None
        except ProgrammingError as error:
            # Snowflake's message is left out, because it can quote a value.
            self.problems[subject] = f"Snowflake error {error.errno:06} in query {error.sfqid}"
            return None
        self.answered += 1
        return rows

    def failure(self) -> DexRefusal:
        """Return the refusal to raise when a partial result is of no use."""
        subject, cause = next(iter(self.problems.items()))
        return self.refusal or DexRefusal(
            "bad_argument",
            f"{subject} could not be read: {cause}. Snowflake's query history has the details. Correct "
            "the relation or the role's grants.",
        )

    def outcome(self) -> dict[str, Any]:
        stopped_by = self.refusal and {"code": self.refusal.code, "message": self.refusal.message}
        return {"partial": bool(self.problems), "left_undone": self.problems, "stopped_by": stopped_by}

    def close(self) -> None:
        if self._connection:
            self._connection.close()


@contextmanager
def spending_on(
    context: ToolContext, planned: Sequence[str], max_rows: int | None = None
) -> Iterator[Spending]:
    """Open a `Spending` under one budget. In a command, first confirm one estimate for the `planned` statements."""
    # The tools check the scope themselves, and more narrowly than the gate would.
    options = replace(context.options, access="read", scope=None)
    if context.ask and planned:
        quote = context.quote(context.progress.over("Statements priced", planned, len(planned)), options)
        options = replace(options, budget=context.ask(quote).budget)

    def parameters() -> dict[str, Any]:
        given = context.parameters()
        cap = {"ROWS_PER_RESULTSET": max_rows} if max_rows else {}
        return {**given, "session_parameters": {**(given.get("session_parameters") or {}), **cap}}

    spending = Spending(lambda: context.gate_context.connect(context.conn_id, parameters, options))
    try:
        yield spending
    finally:
        if spending.problems:
            context.gate_context.gate.holder.note_incomplete("partial")
        spending.close()
