"""Sends statements through the gate for as long as the budget lasts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from snowflake.connector.errors import ProgrammingError

from airflow_dex.exceptions import DexRefusal

_BUDGET_ENDED = frozenset({"budget_spent", "budget_too_small", "killed_at_budget"})


class Spending:
    """Logs in at its first statement."""

    def __init__(self, connect: Callable[[], Any]) -> None:
        self._connect = connect
        self._connection: Any = None
        self.refusal: DexRefusal | None = None
        """The budget's latest."""
        self.problems: dict[str, str] = {}
        """Why something was left undone, by its subject."""
        self.answered = 0

    def cursor(self) -> Any:
        self._connection = self._connection or self._connect()
        return self._connection.cursor()

    def attempt(self, subject: str, sql: str) -> list[tuple[Any, ...]] | None:
        """The rows; or None, with the cause in `problems`, if the budget or Snowflake would not give them."""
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
            # Snowflake's own words can quote a value.
            self.problems[subject] = f"Snowflake error {error.errno:06} in query {error.sfqid}"
            return None
        self.answered += 1
        return rows

    def failure(self) -> DexRefusal:
        """For work that cannot do without what was left undone."""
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
