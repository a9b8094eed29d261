"""Prints tables and JSON on standard output, and notes on standard error."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def print_json(value: Any) -> None:
    """Print JSON, indented only on a terminal because indenting takes ten times as long."""
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None, default=str))


def print_json_list(values: Iterable[Any]) -> None:
    """Stream a JSON list, one value a line."""
    opening = "["
    for value in values:
        sys.stdout.write(f"{opening}\n{json.dumps(value, default=str)}")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table with no cell cut short. A heading that starts with `>` aligns its column to the right."""
    cells = [[heading.lstrip(">") for heading in headings]]
    cells += [[one_line("-" if cell in (None, "") else str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pads = [str.rjust if heading.startswith(">") else str.ljust for heading in headings]
    for row in cells:
        print(
            "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)).rstrip()
        )


def note(line: str) -> None:
    print(one_line(line), file=sys.stderr, flush=True)


def one_line(text: str) -> str:
    return _CONTROL.sub(" ", text)


def figure(value: float | None, places: int = 1) -> str | None:
    return None if value is None else f"{value:z,.{places}f}"


def utc(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}"
