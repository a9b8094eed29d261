"""`profile`: aggregates of each column, and never a row."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.explore import arguments, inventory, keys
from airflow_dex.tools.explore.profiler import Profiler
from airflow_dex.tools.explore.relation import Column
from airflow_dex.tools.explore.sources import sources_of
from airflow_dex.tools.explore.spending import spending_on
from airflow_dex.tools.explore.statistics import Profile, Statistics


def profile(
    context: ToolContext, tables: str | Sequence[str] | None = None, *, refresh: bool = False
) -> dict[str, Any]:
    """Profile the given tables or views, or by default every table in scope."""
    sources = sources_of(context)
    if named := arguments.as_list(tables):
        relations = list(dict.fromkeys(inventory.find(context, sources, text) for text in named))
    else:
        relations = [found for found in inventory.relations(context, sources) if not found.is_view]
    profiler = Profiler(context, relations, refresh=refresh)
    with spending_on(context, profiler.planned(exact=True)) as spending:
        profiler.run(spending, exact=True)
        if spending.problems and not any(found.columns and found.rows for found in profiler.profiles):
            raise spending.failure()
    described = [
        {
            **summary(found),
            "status": _status(found),
            "reused": found.relation.name in profiler.reused,
            "columns": [_column(found, c) for c in found.relation.columns or () if c.name in found.columns],
        }
        for found in profiler.profiles
    ]
    return {**spending.outcome(), "tables": described}


def summary(found: Profile) -> dict[str, Any]:
    return {
        "name": str(found.relation),
        "rows": found.rows,
        "bytes": found.relation.bytes,
        "profiled_at": datetime.fromtimestamp(found.taken_at, UTC).isoformat() if found.columns else None,
        "sample_percent": found.sample_percent,
        "keys": [key.describe() for key in keys.keys(found)],
    }


def _status(found: Profile) -> str:
    if not found.columns:
        return "not_profiled"
    return "partial" if found.missing or keys.to_count(found) else "complete"


def _precision(column: Column, figures: Statistics) -> str | None:
    if not (column.ranged and figures.non_null):
        return None
    return "withheld" if figures.min is None else "exact" if figures.exact else "coarse"


def _column(found: Profile, column: Column) -> dict[str, Any]:
    figures, count = found.columns[column.name], found.counts.get((column.name,))
    return {
        "name": column.name,
        "type": column.type,
        "rows_read": figures.rows,
        "non_null": figures.non_null,
        "null_fraction": figures.null_fraction,
        "distinct": count.distinct if count else figures.distinct,
        "distinct_is_exact": count is not None,
        "min": figures.min,
        "max": figures.max,
        "range": _precision(column, figures),
        "uniqueness": keys.uniqueness(found, column.name),
    }
