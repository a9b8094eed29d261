"""Reads a staged CSV file under a file format's options."""

from __future__ import annotations

import csv
import gzip
import io
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from pyarrow import csv as arrow_csv

from airflow_dex.sandbox import errors

DEFAULTS: dict[str, Any] = {
    "TYPE": "CSV",
    "FIELD_DELIMITER": ",",
    "SKIP_HEADER": 0,
    "FIELD_OPTIONALLY_ENCLOSED_BY": "NONE",
    "NULL_IF": ["\\N"],
}
_MAX_COLUMNS = 2000


def bind_columns(content: bytes) -> list[list[str | None]]:
    """Read a file of bind values, by column. Only quotes tell an empty string from a NULL."""
    table = arrow_csv.read_csv(
        pa.BufferReader(_unpacked(content)),
        arrow_csv.ReadOptions(autogenerate_column_names=True),
        arrow_csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        arrow_csv.ConvertOptions(
            column_types={f"f{n}": pa.string() for n in range(_MAX_COLUMNS)},
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return [column.to_pylist() for column in table.columns]


def _unpacked(content: bytes) -> bytes:
    return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content


def rows(name: str, content: bytes, given: Mapping[str, Any], width: int | None) -> list[list[str | None]]:
    options = {**DEFAULTS, **given}
    text = _unpacked(content).decode("utf-8-sig")
    lines = io.StringIO(text, newline="").readlines()[options["SKIP_HEADER"] :]
    quote, delimiter = options["FIELD_OPTIONALLY_ENCLOSED_BY"], options["FIELD_DELIMITER"]
    if quote == "NONE":
        records = list(csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_NONE))
    else:
        records = list(csv.reader(lines, delimiter=delimiter, quotechar=quote))
    for record in records:
        if width not in (None, len(record)):
            message = (
                f"Number of columns in file ({len(record)}) does not match that of the corresponding "
                f"table ({width})\n  File '{name}'"
            )
            raise errors.SqlError(100080, "22000", message)
    nulls = {"", *options["NULL_IF"]}
    return [[None if field in nulls else field for field in record] for record in records]
