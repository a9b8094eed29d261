"""Writes bind values and session variables into a statement, as literals."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.sql.lexer import tokenize
from airflow_dex.sandbox.sql.reader import Reader

_EPOCH = datetime(1970, 1, 1)


def literal(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bool | int | float | Decimal):
        return str(value)
    if isinstance(value, bytes):
        return f"TO_BINARY('{value.hex()}', 'HEX')"
    if isinstance(value, datetime):
        return f"'{value}'::{'TIMESTAMP_TZ' if value.tzinfo else 'TIMESTAMP_NTZ'}"
    if isinstance(value, date | time):
        return f"'{value}'::{type(value).__name__}"
    return "'" + str(value).replace("\\", "\\\\").replace("'", "''") + "'"


def substitute(sql: str, kind: str, values: Mapping[str, Any]) -> str:
    """Replace each token of ``kind`` ("bind" or "variable") by its value."""
    pieces, copied, positions = [], 0, itertools.count(1)
    for token in tokenize(sql):
        if token.kind != kind:
            continue
        name = str(next(positions)) if token.text == "?" else token.text[1:].upper()
        if name in values:
            pieces += [sql[copied : token.start], " ", literal(values[name])]
            copied = token.end
        elif kind == "variable":
            message = f"SQL compilation error:\nSession variable '${name}' does not exist"
            raise errors.SqlError(2211, "02000", message)
    return "".join([*pieces, sql[copied:]])


def bind(sql: str, bindings: Mapping[str, Mapping[str, Any]]) -> str:
    """Apply a request's bindings. Arrays, as executemany sends them, become the rows of one INSERT."""
    if not any(isinstance(binding["value"], list) for binding in bindings.values()):
        return substitute(
            sql, "bind", {k.upper(): _decode(b["type"], b["value"]) for k, b in bindings.items()}
        )
    reader = Reader(sql)
    if not reader.accept("INSERT") or not any(token.key == "VALUES" for token in reader.tokens):
        raise errors.not_modelled("array binds outside INSERT ... VALUES")
    while not reader.accept("VALUES"):
        reader.take()
    head = sql[: reader.tokens[reader.position - 1].end]
    template = f"({', '.join(reader.group())})"
    reader.end()
    columns = [[_decode(b["type"], value) for value in b["value"]] for b in bindings.values()]
    rows = (dict(zip(bindings, row, strict=True)) for row in zip(*columns, strict=True))
    return head + ", ".join(substitute(template, "bind", row) for row in rows)


def _decode(kind: str, value: str | None) -> Any:
    if value is None:
        return None
    if kind in ("FIXED", "REAL", "DECFLOAT"):
        number = Decimal(value)
        return number if number.is_finite() else value
    if kind == "BOOLEAN":
        return value.lower() == "true"
    if kind == "BINARY":
        return bytes.fromhex(value)
    if kind == "DATE":
        return (_EPOCH + timedelta(milliseconds=int(value))).date()
    if not kind.startswith("TIME"):
        return value
    moment = _EPOCH + timedelta(microseconds=int(value.split()[0]) // 1000)
    if kind == "TIME":
        return moment.time()
    return moment if kind == "TIMESTAMP_NTZ" else moment.replace(tzinfo=timezone.utc)
