"""Writes bind values and session variables into a statement, as literals."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.columns import Column
from airflow_dex.sandbox.sql.lexer import tokenize
from airflow_dex.sandbox.sql.reader import Reader

Bindings = Mapping[str, Mapping[str, Any]]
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


def count(sql: str) -> int:
    """How many values the statement takes."""
    marks = (
        [token.text for token in tokenize(sql) if token.kind == "bind"] if re.search(r"\?|:\d", sql) else []
    )
    return marks.count("?") + len({mark for mark in marks if mark[1:].isdigit()})


def bind(sql: str, bindings: Bindings, columns_of: Callable[[tuple[str, ...]], list[Column]]) -> str:
    """Apply a request's bindings. Arrays, as executemany sends them, become the rows of one INSERT."""
    if not any(isinstance(binding["value"], list) for binding in bindings.values()):
        values = {key.upper(): _decode(each["type"], each["value"]) for key, each in bindings.items()}
        return substitute(sql, "bind", values)
    reader = Reader(sql)
    if not reader.accept("INSERT INTO"):
        raise errors.not_modelled("array binds outside INSERT ... VALUES")
    families = {column.name: column.family for column in columns_of(reader.path())}
    names = [Reader(name).name() for name in reader.group()] if reader.at("(") else list(families)
    reader.expect("VALUES")
    head, items = sql[: reader.tokens[reader.position - 1].end], reader.group()
    reader.end()
    # The connector calls any array that holds a NULL text, and uploaded arrays have no type.
    # There, the type of the column stands in.
    kinds, positions = {}, itertools.count(1)
    for name, item in zip(names, items, strict=False):
        for token in tokenize(item):
            if token.kind == "bind":
                key = str(next(positions)) if token.text == "?" else token.text[1:]
                kinds[key] = families.get(name, "TEXT") if item == token.text else "TEXT"
    kinds |= {
        key: each["type"] for key, each in bindings.items() if None not in (each["type"], *each["value"])
    }
    columns = [[_decode(kinds[key], value) for value in each["value"]] for key, each in bindings.items()]
    rows = (dict(zip(bindings, row, strict=True)) for row in zip(*columns, strict=True))
    return head + ", ".join(substitute(f"({', '.join(items)})", "bind", row) for row in rows)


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
    if not re.fullmatch(r"-?\d+( \d+)?", value):  # dates and times come as counts since the epoch
        return value
    if kind == "DATE":
        return (_EPOCH + timedelta(milliseconds=int(value))).date()
    if not kind.startswith("TIME"):
        return value
    moment = _EPOCH + timedelta(microseconds=int(value.split()[0]) // 1000)
    if kind == "TIME":
        return moment.time()
    return moment if kind == "TIMESTAMP_NTZ" else moment.replace(tzinfo=UTC)
