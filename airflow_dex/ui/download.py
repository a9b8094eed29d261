"""A page's list as CSV."""

from __future__ import annotations

import io
from datetime import UTC, datetime

from airflow_dex.tools.reports import csv_text
from airflow_dex.tools.reports.chargeback import FIGURES
from airflow_dex.ui.page import Page
from airflow_dex.ui.place import ListName

_TASK = ("dag_id", "run_id", "task_id", "map_index", "try_number")
_COLUMNS = {
    "refusals": ("opened_at", *_TASK, "node", "warehouse", "code", "budget", "message"),
    "jumps": (
        "at",
        *_TASK,
        "node",
        "usual_at",
        "usual_seconds",
        "seconds",
        "usual_credits",
        "credits",
        "dollars",
    ),
    "reused": ("dag_id", "task_id", "model", "warehouse", "builds", "seconds", "credits", "dollars"),
    "raises": ("opened_at", "kind", "status", "who", "budget", "amount", "withdrawn", "why", *_TASK[:4]),
    "tries": (
        *("opened_at", *_TASK, "node", "status", "code", "warehouse"),
        *("estimated_seconds", "statement_seconds", "billed_seconds", "credits", "dollars"),
    ),
}
_TIMES = ("opened_at", "at", "usual_at")


def as_csv(page: Page, name: ListName) -> str:
    columns, file = _COLUMNS.get(name, ("name", *FIGURES, "dollars")), io.StringIO()

    rows = []
    for row in page.read(name):
        times = {
            key: datetime.fromtimestamp(row[key], UTC).isoformat(timespec="seconds")
            for key in _TIMES & row.keys()
        }
        cells = row.get("detail", {}) | row | times | {"dollars": page.price and row["credits"] * page.price}
        rows.append([cells.get(column) for column in columns])
    csv_text.write(file, columns, rows)
    return file.getvalue()
