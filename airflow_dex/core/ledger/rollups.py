"""Sums that are kept up as entries arrive, so that no page reads more entries than it shows."""

from __future__ import annotations

from airflow_dex.core.billing.budgets import period_of
from airflow_dex.core.ledger.batch import Batch, adding
from airflow_dex.core.ledger.records import Entry

_ADD = adding(
    "dex_rollups",
    "period, dag_id, task_id, model, warehouse",
    *("seconds", "credits", "statement_seconds", "estimated_seconds", "estimated_actual"),
)
_SAME_TRY = "t.run_id = excluded.run_id AND t.try_number = excluded.try_number"
# "Usual" is the mean of the earlier tries, which from the fifth on leans to the recent ones.
_FOLLOW = (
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


def add(batch: Batch, entry: Entry) -> None:
    if entry.spend or entry.statement_seconds:
        batch.insert("dex_rollups", *_sums(entry), on_conflict=_ADD)
    if _is_telling(entry):
        batch.insert("dex_trends AS t", _first_try(entry), on_conflict=_FOLLOW)


def model_of(node: str, models: list[str] | None) -> str:
    """The dbt node that a window served, if it served only one."""
    return node or (models[0] if models and len(models) == 1 else "")


def _sums(entry: Entry) -> list[dict[str, object]]:
    task_key, estimate = entry.task_key, entry.estimate.seconds
    row = {
        "dag_id": task_key.dag_id,
        "warehouse": entry.warehouse,
        **vars(entry.spend),
        "statement_seconds": entry.statement_seconds,
        "estimated_seconds": estimate or 0.0,
        "estimated_actual": 0.0 if estimate is None else entry.statement_seconds,
    }
    model = model_of(task_key.node, entry.detail.get("models"))
    return [
        {**row, "period": period_of("day", entry.opened_at)[0], "task_id": "", "model": ""},
        {**row, "period": period_of("week", entry.opened_at)[0], "task_id": task_key.task_id, "model": model},
    ]


def _is_telling(entry: Entry) -> bool:
    """A try that failed says little about what the task costs."""
    return bool(entry.task_key.run_id and entry.statement_seconds) and entry.status in ("success", "killed")


def _first_try(entry: Entry) -> dict[str, object]:
    seconds = entry.statement_seconds
    names = ("dag_id", "task_id", "node", "map_index", "run_id", "try_number")
    return {
        **{name: getattr(entry.task_key, name) for name in names},
        "at": entry.opened_at,
        "tries": 1,
        "seconds": seconds,
        "credits": seconds * entry.detail.get("rate", 1) / 3600,
        "usual_seconds": 0,
        "usual_credits": 0,
    }
