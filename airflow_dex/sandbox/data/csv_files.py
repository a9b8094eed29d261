"""Reads a staged CSV file under a file format's options."""

from __future__ import annotations

import csv
import gzip
import io
from collections.abc import Mapping
from typing import Any

from airflow_dex.sandbox import errors

DEFAULTS: dict[str, Any] = {
    "TYPE": "CSV",
    "FIELD_DELIMITER": ",",
    "SKIP_HEADER": 0,
    "FIELD_OPTIONALLY_ENCLOSED_BY": "NONE",
    "NULL_IF": ["\\N"],
}


def rows(name: str, content: bytes, given: Mapping[str, Any], width: int) -> list[list[str | None]]:
    options = {**DEFAULTS, **given}
    text = (gzip.decompress(content) if name.endswith(".gz") else content).decode("utf-8-sig")
    lines = io.StringIO(text, newline="").readlines()[options["SKIP_HEADER"] :]
    quote, delimiter = options["FIELD_OPTIONALLY_ENCLOSED_BY"], options["FIELD_DELIMITER"]
    if quote == "NONE":
        records = list(csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_NONE))
    else:
        records = list(csv.reader(lines, delimiter=delimiter, quotechar=quote))
    for record in records:
        if len(record) != width:
            message = (
                f"Number of columns in file ({len(record)}) does not match that of the corresponding "
                f"table ({width})\n  File '{name}'"
            )
            raise errors.SqlError(100080, "22000", message)
    nulls = {"", *options["NULL_IF"]}
    return [[None if field in nulls else field for field in record] for record in records]
