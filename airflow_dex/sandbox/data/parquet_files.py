"""Reads a staged Parquet file, and names its columns' types as INFER_SCHEMA does."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.parquet as pq

from airflow_dex.sandbox import errors

#: Accepted and ignored: a file is always read by its own logical types.
OPTIONS = (
    "COMPRESSION",
    "BINARY_AS_TEXT",
    "USE_LOGICAL_TYPE",
    "USE_VECTORIZED_SCANNER",
    "REPLACE_INVALID_CHARACTERS",
)
_TYPES = (
    (pa.types.is_boolean, "BOOLEAN"),
    (pa.types.is_integer, "NUMBER(38, 0)"),
    (pa.types.is_floating, "REAL"),
    (pa.types.is_date, "DATE"),
    (pa.types.is_time, "TIME"),
    (pa.types.is_timestamp, "TIMESTAMP_NTZ"),
    (pa.types.is_binary, "BINARY"),
    (pa.types.is_large_binary, "BINARY"),
    (pa.types.is_nested, "VARIANT"),
)


def read(name: str, content: bytes) -> pa.Table:
    try:
        return pq.ParquetFile(pa.BufferReader(content)).read()
    except (pa.ArrowException, OSError) as error:
        raise errors.SqlError(
            100152, "22000", f"Error parsing the parquet file: {error}\n  File '{name}'"
        ) from None


def snowflake_type(kind: pa.DataType) -> str:
    if pa.types.is_dictionary(kind):
        return snowflake_type(kind.value_type)
    if pa.types.is_decimal(kind):
        return f"NUMBER({kind.precision}, {kind.scale})"
    return next((name for matches, name in _TYPES if matches(kind)), "TEXT")
