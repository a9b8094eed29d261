"""`query`: one guarded read, with a cap on its rows."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from snowflake.connector.errors import Error

from airflow_dex import guard
from airflow_dex.exceptions import DexRefusal
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.explore import arguments, profile, show
from airflow_dex.tools.explore.profiler import Profiler
from airflow_dex.tools.explore.relation import Relation
from airflow_dex.tools.explore.sources import sources_of
from airflow_dex.tools.explore.spending import spending_on
from airflow_dex.tools.explore.statistics import plain

MAX_ROWS = 100_000

_BEFORE_READING = ("SQL compilation error", "SQL access control error")


def query(
    context: ToolContext, sql: str, *, max_rows: int = 100, auto_profile: bool = True
) -> dict[str, Any]:
    """Run one read, sent as written. The session's ROWS_PER_RESULTSET caps its rows, and no more are fetched."""
    arguments.check_range("max_rows", max_rows, 1, MAX_ROWS)
    profiler = Profiler(context, _tables_read(context, sql), any_age=True)
    profiler.must_be_allowed(auto_profile)
    with spending_on(context, [*profiler.planned(exact=False), sql], max_rows + 1) as spending:
        # The query runs first, so that profiling cannot use up the budget.
        with spending.cursor() as cursor:
            rows = cursor.execute(sql).fetchmany(max_rows + 1)
            columns = [column.name for column in cursor.description]
        profiler.run(spending, exact=False)
    return {
        **spending.outcome(),
        "columns": columns,
        "rows": [[plain(value) for value in row] for row in rows[:max_rows]],
        "truncated": len(rows) > max_rows,
        "tables": [profile.summary(found) for found in profiler.profiles],
    }


@contextmanager
def hiding_values() -> Iterator[None]:
    """Keep Snowflake's error text out of a task's log, unless the query failed before it read a row."""
    try:
        yield
    except Error as error:
        if not error.sfqid or str(error.raw_msg).startswith(_BEFORE_READING):
            raise
        words = f"Query {error.sfqid} failed. Its error can quote a value, so read it in Snowflake's query history."
        raise type(error)(words, error.errno, error.sqlstate, error.sfqid) from None


def _tables_read(context: ToolContext, sql: str) -> list[Relation]:
    """Return the tables that the SQL reads, and refuse anything but one read of the sources.

    The gate alone would allow more, such as reading dbt's schema, or anything in observe mode.
    """
    if not isinstance(sql, str) or not guard.split(sql):
        raise DexRefusal("bad_argument", "There is no SQL to run. Give one query, as text.")
    listed, metadata, sources = context.policy.snowflake, context.account.metadata, sources_of(context)
    place = metadata.open().database, metadata.open().schema
    guard.check(sql, "read", warehouses=listed.warehouses, allow=listed.allow_outside_spend)
    tables = []
    for name in guard.relations(sql, *place):
        if len(name) != 3 or name[1] == "INFORMATION_SCHEMA":
            continue
        sources.must_hold(name)
        found = show.relation(metadata, name)
        # Snowflake looks in PUBLIC for a bare name that the current schema lacks.
        if (
            not found
            and name[:2] == place
            and (found := show.relation(metadata, (name[0], "PUBLIC", name[2])))
        ):
            sources.must_hold(found.name)
        if found and not found.is_view:
            tables.append(found)
    # This second check refuses only names that cannot be known from the text.
    known = guard.Sources((*sources.schemas, *guard.relations(sql, *place), ("",)), *place)
    guard.check(sql, "read", warehouses=listed.warehouses, allow=listed.allow_outside_spend, sources=known)
    return list(dict.fromkeys(tables))
