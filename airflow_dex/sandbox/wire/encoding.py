"""A result as the drivers read it: Arrow for a query, and JSON for everything else."""

from __future__ import annotations

from base64 import b64encode
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from fakesnow import arrow, statement_type

from airflow_dex.sandbox.data.columns import Column
from airflow_dex.sandbox.query import Query
from airflow_dex.sandbox.sql import binds
from airflow_dex.sandbox.wire import chunks, storage


def encode(query: Query, origin: str) -> dict[str, Any]:
    """Encode a query's result. ``origin`` is the address from which the client can download chunks."""
    result = query.outcome()
    table, bound = result.table, binds.count(query.sql)
    data = {
        "rowtype": [row_type(column) for column in result.columns],
        "total": table.num_rows,
        "returned": table.num_rows,
        "statementTypeId": result.type_id,
        "numberOfBinds": bound,
        "arrayBindSupported": bound > 0 and result.type_id == statement_type.INSERT,
        **storage.transfer(query, origin),
    }
    if result.inserted is not None:
        data["stats"] = {"numRowsInserted": result.inserted}
    if result.children:
        data["resultIds"] = ",".join(result.children)
        data["resultTypes"] = ",".join(map(str, result.child_types))
    if result.type_id != statement_type.SELECT:
        columns = map(_texts, table.columns)
        return data | {"queryResultFormat": "json", "rowset": list(zip(*columns, strict=True))}
    arrays = [_array(column.combine_chunks()) for column in table.columns]
    fields = [_field(column, array) for column, array in zip(result.columns, arrays, strict=True)]
    table = pa.table(arrays, schema=pa.schema(fields))
    if table.num_rows > chunks.INLINE_ROWS:
        data |= chunks.publish(query, table.slice(chunks.INLINE_ROWS), origin)
    stream = arrow.to_ipc(table.slice(0, chunks.INLINE_ROWS)) if table.num_rows else b""
    return data | {"queryResultFormat": "arrow", "rowsetBase64": b64encode(stream).decode()}


def row_type(column: Column) -> dict[str, Any]:
    return {
        "name": column.name,
        "type": column.family.lower(),
        "nullable": True,
        "precision": column.precision,
        "scale": column.scale,
        "length": column.length,
        "byteLength": column.length,
    }


def _texts(column: pa.ChunkedArray) -> list[str | None]:
    values: list[Any] = column.to_pylist()
    return values if pa.types.is_string(column.type) else [_text(value) for value in values]


def _text(value: Any) -> str | None:
    if isinstance(value, datetime):
        return f"{value.timestamp():.6f}000"
    return None if value is None else str(value)


def _field(column: Column, array: pa.Array) -> pa.Field:
    numbers = {
        "precision": column.precision or 38,
        "scale": column.scale or 0,
        "charLength": column.length or 0,
    }
    metadata = {"logicalType": column.family} | {key: str(value) for key, value in numbers.items()}
    return pa.field(column.name, array.type, metadata=metadata)


def _array(array: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(array.type):
        micros = array.cast(pa.int64()).fill_null(0)
        whole = pc.floor_temporal(micros.cast(pa.timestamp("us")), unit="second").cast(pa.int64())
        parts = [pc.divide(whole, 1_000_000), pc.multiply(pc.subtract(micros, whole), 1000).cast(pa.int32())]
        return pa.StructArray.from_arrays(parts, ["epoch", "fraction"], mask=array.is_null())
    if pa.types.is_time(array.type):
        return pc.multiply(array.cast(pa.int64()), 1000)
    if pa.types.is_decimal(array.type) and array.type.scale == 0:
        try:
            return array.cast(pa.int64())
        except pa.ArrowInvalid:
            return array
    return array
