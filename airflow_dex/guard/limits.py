"""How much the guard reads. Anything beyond is refused as ``sql_too_large``."""

from __future__ import annotations

from airflow_dex.exceptions import DexRefusal

CHARACTERS = 16_000_000
TOKENS = 4_000_000
STEPS = 100_000
BRACKETS = 20_000
NESTED = 8


def too_large(limit: int, what: str) -> DexRefusal:
    return DexRefusal(
        "sql_too_large",
        f"The SQL has more than {limit:,} {what}, which is the most that the guard reads. "
        "Send it as several simpler requests, and load bulk data from a stage with COPY INTO.",
    )
