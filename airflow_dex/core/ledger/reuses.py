"""What reuse has saved."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.ledger.batch import Batch, adding
from airflow_dex.core.ledger.schema import reuse_days, reuses

FIGURES = ("builds", "seconds", "credits")


class Saved(NamedTuple):
    task_key: TaskKey
    at: float
    model: str
    warehouse: str
    builds: int
    """0 for a further statement of a build that is counted already."""
    seconds: float
    credits: float


def add(batch: Batch, saved: Iterable[Saved]) -> None:
    for each in saved:
        key = each.task_key
        row = {
            "dag_id": key.dag_key,
            "task_id": key.task_id,
            "model": each.model,
            "warehouse": each.warehouse,
        }
        figures = {name: getattr(each, name) for name in FIGURES}
        batch.insert(
            reuses, {"at": each.at, "run_id": key.run_id, "map_index": key.map_index, **row, **figures}
        )
        batch.insert(
            reuse_days, {"day": int(each.at // 86400), **row, **figures}, on_conflict=adding(*FIGURES)
        )
