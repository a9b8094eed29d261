"""The figures of each chart. static/charts.js draws them. A chart with nothing to show is None."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow_dex.tools.reports.chargeback import NO_DAG
from airflow_dex.tools.reports.spend import Row, added_up
from airflow_dex.tools.reports.timeline import Lane
from airflow_dex.ui.html import when

Chart = dict[str, Any] | None

_MAX_SERIES = 6


def days(periods: Sequence[str], rows: Sequence[Row]) -> Chart:
    names = [row["warehouse"] for row in added_up(rows, "warehouse")]
    series: dict[str, dict[str, float]] = {name: {} for name in names[:_MAX_SERIES]}
    for row in rows:
        credits = series.setdefault(row["warehouse"] if row["warehouse"] in series else "(others)", {})
        credits[row["period"]] = credits.get(row["period"], 0) + row["credits"]
    if not series:
        return None
    return {
        "labels": [period[-5:] for period in periods],
        "series": [
            [name, [credits.get(period, 0) for period in periods]] for name, credits in series.items()
        ],
    }


def estimates(models: Sequence[Row]) -> Chart:
    rows = [row for row in models if row["estimated_actual"]]
    labels = [row["model"] or row["task_id"] or NO_DAG for row in rows]
    return _beside(labels, rows, "estimated_actual")


def history(tries: Sequence[Row]) -> Chart:
    rows = [row for row in tries if row["statement_seconds"]]
    return _beside([when(row["opened_at"])[5:] for row in rows], rows, "statement_seconds")


def timeline(lanes: Sequence[Lane]) -> Chart:
    if not lanes:
        return None
    start = min(lane.statements[0][0] for lane in lanes)
    rows = [row for lane in lanes for row in (lane, *lane.tasks)]
    return {
        "start": when(start, seconds=True),
        "labels": [row.name for row in rows],
        "warehouses": [index for index, row in enumerate(rows) if any(row is lane for lane in lanes)],
        "series": [
            [
                kind.title(),
                [
                    {"y": index, "x": [round(a - start, 2), round(b - start, 2)]}
                    for index, row in enumerate(rows)
                    for a, b in getattr(row, kind)
                ],
            ]
            for kind in ("statements", "idle", "tail")
        ],
    }


def _beside(labels: list[str], rows: Sequence[Row], actual: str) -> Chart:
    series = [
        ["Estimate", [row["estimated_seconds"] for row in rows]],
        ["Actual", [row[actual] for row in rows]],
    ]
    return {"labels": labels, "series": series} if rows else None
