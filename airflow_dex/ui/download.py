"""A page's list as a CSV file."""

from __future__ import annotations

import re
from datetime import UTC, datetime

from airflow_dex.core.figures import periods
from airflow_dex.tools.reports import chargeback, csv_text
from airflow_dex.ui.page import Page
from airflow_dex.ui.place import ListName

_TASK = ("dag_id", "run_id", "task_id", "map_index", "try_number")
_CHARGE = ("statement_seconds", "billed_seconds", "credits", "dollars")
_COLUMNS = {
    "refusals": ("opened_at", *_TASK, "node", "warehouse", "code", "budget", "message"),
    "jumps": (
        "at",
        *_TASK[:4],
        "node",
        "usual_at",
        "usual_seconds",
        "seconds",
        "usual_credits",
        "credits",
        "likely_cause",
    ),
    "reused": ("dag_id", "task_id", "model", "warehouse", "builds", "seconds", "credits", "dollars"),
    "raises": (
        "opened_at",
        "kind",
        "status",
        "who",
        "budget",
        "amount",
        "withdrawn",
        "only_run",
        "why",
        *_TASK[:4],
    ),
    "runs": ("opened_at", "run_id", "refusals", *_CHARGE),
    "tries": ("opened_at", *_TASK, "node", "status", "code", "warehouse", "estimated_seconds", *_CHARGE),
}
_TIMES = ("opened_at", "at", "usual_at")


def as_csv(page: Page, name: ListName) -> str:
    if name == "changes":
        return page.comparison.as_csv()
    if name not in _COLUMNS:
        dates = periods.dates(page.span, page.now)
        return chargeback.as_csv(page.read(name), name.removesuffix("s"), dates, page.usual_price)
    rows = []
    for row in page.read(name):
        cells = row.get("detail", {}) | row
        for key in _TIMES & row.keys():
            cells[key] = datetime.fromtimestamp(row[key], UTC).isoformat(timespec="seconds")
        if name == "jumps":
            cells |= {"task_id": page.task_of(row), "likely_cause": page.why.jumped(row)}
        cells["dollars"] = (
            page.dollars(row) if "priced_credits" in row else page.price and row["credits"] * page.price
        )
        rows.append([_rounded(cells.get(column)) for column in _COLUMNS[name]])
    return csv_text.for_excel(_COLUMNS[name], rows)


def file_name(page: Page, name: ListName) -> str:
    """Name the file for its place, its list and its days."""
    place = page.place
    index = "" if place.map_index in (None, -1) else str(place.map_index)
    days = "" if place.run else "{}-to-{}".format(*periods.dates(page.span, page.now))
    ids = (place.team, place.dag_id, place.run_id, place.group, place.task_id, index)
    return re.sub(r"[^\w.-]", "_", "-".join(filter(None, ("snowflake", *ids, name, days)))) + ".csv"


def _rounded(cell: object) -> object:
    return round(cell, 4) if isinstance(cell, float) else cell
