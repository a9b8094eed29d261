"""What a client is told in place of a build's own answer, and what is kept of that answer."""

from __future__ import annotations

from typing import Any

from airflow_dex.core.reuse.records import Record
from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.core.snowflake.text import literal
from airflow_dex.guard import Name, quote

_PASSED = {"failures": 0, "should_warn": False, "should_error": False}


def stand_in(record: Record, target: Name) -> str:
    """A query of constants that gives the same row. It has a real id, so RESULT_SCAN works on it."""
    values: dict[str, object] = dict(record.counts)
    if record.kind == "test":
        values = {name.upper(): value for name, value in _PASSED.items()}
    elif not values:
        values = {"status": literal(f"Table {target[-1]} successfully created.")}
    return "select " + ", ".join(f"{value} as {quote(name)}" for name, value in values.items())


def make_like_build(data: dict[str, Any], record: Record) -> None:
    """Add the build's counts of rows. A driver counts affected rows only in an answer that says that it is DML's."""
    if record.stats:
        data["stats"] = dict(record.stats)
    if record.counts:
        data.pop("rowsetBase64", None)
        rows = [[str(count) for _, count in record.counts]]
        data.update(statementTypeId=record.type_id, queryResultFormat="json", rowset=rows)


def stats_in(data: dict[str, Any]) -> dict[str, int]:
    return {name: count for name, count in (data.get("stats") or {}).items() if type(count) is int}


def counts_in(data: dict[str, Any]) -> dict[str, int] | None:
    """The counts of rows in an answer to DML. None for any other answer."""
    names, rows = [column["name"] for column in data.get("rowtype", ())], data.get("rowset") or []
    if len(rows) != 1 or not names or not all(name.startswith("number of ") for name in names):
        return None
    return dict(zip(names, map(int, rows[0]), strict=True))


def has_passed(rows: list[Row]) -> bool:
    """True if a test found no failing row. A count of failures is the user's data, which the ledger does not keep."""
    return rows == [_PASSED]
