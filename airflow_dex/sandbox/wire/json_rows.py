"""A result in the SQL API's format, where every value is a string."""

from __future__ import annotations

from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.wire.encoding import row_type

PARTITION_ROWS = 4096


def metadata(result: Result) -> dict[str, Any]:
    starts = range(0, result.table.num_rows or 1, PARTITION_ROWS)
    parts = [result.table.slice(start, PARTITION_ROWS) for start in starts]
    return {
        "numRows": result.table.num_rows,
        "format": "jsonv2",
        "rowType": [row_type(column) for column in result.columns],
        "partitionInfo": [{"rowCount": part.num_rows, "uncompressedSize": part.nbytes} for part in parts],
    }


def partition(result: Result, number: int) -> list[tuple[str | None, ...]]:
    columns = result.table.slice(number * PARTITION_ROWS, PARTITION_ROWS).columns
    return list(zip(*([_text(value) for value in column.to_pylist()] for column in columns), strict=True))


def _text(value: Any) -> str | None:
    match value:
        case None:
            return None
        case bool():
            return str(value).lower()
        case bytes():
            return value.hex().upper()
        case Decimal():
            return f"{value:f}"
        case datetime():
            return f"{value.replace(tzinfo=value.tzinfo or UTC).timestamp():.6f}000"
        case date():
            return str((value - date(1970, 1, 1)).days)
        case time():
            return _text(datetime.combine(date(1970, 1, 1), value))
    return str(value)
