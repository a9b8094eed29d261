"""`cluster`: k-means on a bounded sample of a table's numeric columns. Only sizes and centroids come back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow_dex.core.ledger.coarse import FEWEST
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import display, quote
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.explore import arguments, inventory, kmeans, naming, statistics
from airflow_dex.tools.explore.profiler import Profiler
from airflow_dex.tools.explore.relation import Relation
from airflow_dex.tools.explore.sources import sources_of
from airflow_dex.tools.explore.spending import spending_on

MAX_ROWS = 100_000
MAX_COLUMNS = 50
_MAX_NULLS = 0.5


def cluster(
    context: ToolContext,
    table: str,
    columns: str | Sequence[str] | None = None,
    *,
    k: int | None = None,
    sample_rows: int = 10_000,
    auto_profile: bool = True,
) -> dict[str, Any]:
    if k is not None:
        arguments.check_range("k", k, 2, kmeans.MAX_CLUSTERS)
    arguments.check_range("sample_rows", sample_rows, FEWEST * (k or 2), MAX_ROWS)
    relation, named = inventory.find(context, sources_of(context), table), arguments.as_list(columns)
    features = _named_columns(relation, named) if named else _measure_columns(relation)
    profiler = Profiler(context, [relation], any_age=True)
    profiler.must_be_allowed(auto_profile)
    percent = statistics.sample_percent(relation, context.policy.snowflake.max_full_profile_bytes)
    planned = [*profiler.planned(exact=False), _sample_sql(relation, features, percent, sample_rows)]
    with spending_on(context, planned) as spending:
        profiler.run(spending, exact=False)
        if spending.problems:
            raise spending.failure()
        if not named:
            features = _informative_columns(profiler.profiles[0], features)
        while True:
            rows = spending.attempt(str(relation), _sample_sql(relation, features, percent, sample_rows))
            if rows is None:
                raise spending.failure()
            if rows or not percent or percent >= 100:
                break
            percent = min(100, percent * 4)  # The sample hit no block.
    exact = [name for name in features if statistics.may_be_exact(context.policy, relation, name)]
    return {
        "table": str(relation),
        "columns": features,
        "sample_percent": percent,
        **kmeans.fit(rows, features, k, exact),
    }


def _named_columns(relation: Relation, texts: list[str]) -> list[str]:
    names = list(dict.fromkeys(arguments.name("column", text, 1)[0] for text in texts))
    numeric = [column.name for column in relation.columns or () if column.numeric]
    if wrong := [name for name in names if name not in numeric]:
        choices = ", ".join(map(display, numeric[:MAX_COLUMNS])) or "none"
        raise DexRefusal(
            "bad_argument", f"{relation} has no numeric column {display(wrong[0])}. It has: {choices}."
        )
    arguments.check_range("The number of columns", len(names), 1, MAX_COLUMNS)
    return names


def _measure_columns(relation: Relation) -> list[str]:
    """List the numeric columns whose names suggest neither a key nor personal data."""
    numeric = (column.name for column in relation.columns or () if column.numeric)
    return _require_columns(
        relation, [n for n in numeric if not naming.names_a_key(n) and not naming.sounds_personal(n)]
    )


def _informative_columns(profile: statistics.Profile, names: list[str]) -> list[str]:
    """Drop the columns that are constant or mostly null."""
    figures = profile.columns
    kept = [
        n for n in names if (figures[n].distinct or 0) > 1 and (figures[n].null_fraction or 0) <= _MAX_NULLS
    ]
    return _require_columns(profile.relation, kept[:MAX_COLUMNS])


def _require_columns(relation: Relation, names: list[str]) -> list[str]:
    if not names:
        raise DexRefusal(
            "bad_argument",
            f"{relation} has no numeric column but keys, personal figures, constants and mostly empty ones. "
            "Name the columns to use, or choose another table.",
        )
    return names


def _sample_sql(relation: Relation, names: list[str], percent: float | None, rows: int) -> str:
    columns = [quote(name) for name in names]
    filled = " and ".join(f"{column} is not null" for column in columns)
    source = f"select {', '.join(columns)} from {statistics.sampled(relation, percent)} where {filled}"
    return f"select * from ({source}) sample ({rows} rows)"
