"""SHOW, complete beyond the rows that one answer holds."""

from __future__ import annotations

from collections.abc import Callable

from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.core.snowflake.text import literal

PAGE = 10_000


def by_name(ask: Callable[[str], list[Row] | None], show: str) -> dict[str, Row]:
    found: dict[str, Row] = {}
    after = ""
    while True:
        rows = ask(f"{show} limit {PAGE}{after}") or []
        found.update((row["name"], row) for row in rows)
        if len(rows) < PAGE:
            return found
        after = f" from {literal(rows[-1]['name'])}"
