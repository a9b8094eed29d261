"""Sums that are kept up as entries arrive, so that no page reads more entries than it shows."""

from __future__ import annotations

from sqlalchemy import Connection, text

from airflow_dex.billing.budgets import period_of
from airflow_dex.ledger.records import Entry

_KEY = ("period", "dag_id", "task_id", "model", "warehouse")
_SUMS = ("seconds", "credits", "statement_seconds", "estimated_seconds", "estimated_actual")
_ADD = text(
    f"INSERT INTO dex_rollups ({', '.join(_KEY + _SUMS)}) VALUES (:{', :'.join(_KEY + _SUMS)}) "
    f"ON CONFLICT ({', '.join(_KEY)}) DO UPDATE SET "
    + ", ".join(f"{name} = dex_rollups.{name} + excluded.{name}" for name in _SUMS)
)

_SAME_TRY = "t.run_id = excluded.run_id AND t.try_number = excluded.try_number"
# "Usual" is the mean of the earlier tries, which from the fifth on leans to the recent ones.
_FOLLOW = text(
    "INSERT INTO dex_trends AS t (dag_id, task_id, node, map_index, run_id, try_number, at, tries, "
    "seconds, credits, usual_seconds, usual_credits) "
    "VALUES (:dag_id, :task_id, :node, :map_index, :run_id, :try_number, :at, 1, :seconds, :credits, 0, 0) "
    "ON CONFLICT (dag_id, task_id, node, map_index) DO UPDATE SET "
    "run_id = excluded.run_id, try_number = excluded.try_number, at = excluded.at, "
    f"tries = t.tries + CASE WHEN {_SAME_TRY} THEN 0 ELSE 1 END, "
    + ", ".join(
        f"{name} = excluded.{name} + CASE WHEN {_SAME_TRY} THEN t.{name} ELSE 0 END, "
        f"usual_{name} = t.usual_{name} + CASE WHEN {_SAME_TRY} THEN 0 "
        f"ELSE (t.{name} - t.usual_{name}) / CASE WHEN t.tries < 5 THEN t.tries ELSE 5 END END"
        for name in ("seconds", "credits")
    )
)


def add(connection: Connection, *entries: Entry) -> None:
    sums = [row for entry in entries if entry.spend or entry.statement_seconds for row in _sums(entry)]
    if sums:
        connection.execute(_ADD, sums)
    if tries := [_try(entry) for entry in entries if _is_telling(entry)]:
        connection.execute(_FOLLOW, tries)


def model_of(node: str, models: list[str] | None) -> str:
    """The dbt node that a window served, if it served only one."""
    return node or (models[0] if models and len(models) == 1 else "")


def _sums(entry: Entry) -> list[dict[str, object]]:
    work, estimate = entry.work, entry.estimate.seconds
    row = {
        "dag_id": work.dag_id,
        "warehouse": entry.warehouse,
        **vars(entry.spend),
        "statement_seconds": entry.statement_seconds,
        "estimated_seconds": estimate or 0.0,
        "estimated_actual": 0.0 if estimate is None else entry.statement_seconds,
    }
    model = model_of(work.node, entry.detail.get("models"))
    return [
        {**row, "period": period_of("day", entry.opened_at)[0], "task_id": "", "model": ""},
        {**row, "period": period_of("week", entry.opened_at)[0], "task_id": work.task_id, "model": model},
    ]


def _is_telling(entry: Entry) -> bool:
    """A try that failed says little about what the task costs."""
    return bool(entry.work.run_id and entry.statement_seconds) and entry.status in ("success", "killed")


def _try(entry: Entry) -> dict[str, object]:
    seconds = entry.statement_seconds
    credits = seconds * entry.detail.get("rate", 1) / 3600
    return {**vars(entry.work), "at": entry.opened_at, "seconds": seconds, "credits": credits}
