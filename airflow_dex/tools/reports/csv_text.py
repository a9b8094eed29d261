"""CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import TextIO

from airflow_dex.core.figures.money import adding_up


def write(file: TextIO, headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    writer = csv.writer(file)
    writer.writerow(headings)
    writer.writerows(map(_as_text, row) for row in rows)


def for_excel(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """Return CSV text with a byte-order mark, without which Excel would not read it as UTF-8."""
    write(file := io.StringIO(), headings, rows)
    return f"\ufeff{file.getvalue()}"


def column(figures: Sequence[float | None], places: int) -> list[Decimal | None]:
    """Round the figures and append their total, which is None if any figure is."""
    known = iter(adding_up([each for each in figures if each is not None], places))
    cells = [None if each is None else Decimal(f"{next(known):.{places}f}") for each in figures]
    return [*cells, None if None in cells else sum(filter(None, cells), Decimal(f"{0:.{places}f}"))]


def _as_text(value: object) -> object:
    """Quote a cell that starts like a formula, which a spreadsheet would otherwise run."""
    return (
        f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
    )
