"""Reads how long each node took in its latest runs, by adding up the statements in the ledger."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from sqlalchemy import select

from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import samples

_MAX_RUNS = 5
_KEPT_FOR = 45 * 86400.0
"""How far back to read, in seconds: long enough for a monthly DAG."""

_MAX_GAP = 30.0
"""Statements of one node that are further apart than this belong to different runs."""


@dataclass(slots=True)
class Run:
    ended: float
    size: int
    killed: bool
    seconds: float = 0.0


def runs_by_node(database: Database, account: str, nodes: Container[str], now: float) -> dict[str, list[Run]]:
    """Return each node's latest runs, newest first."""
    c = samples.c
    query = (
        select(c.node, c.exact, c.size, c.seconds, c.at, c.killed)
        .where(c.account == account, c.node > "", c.at > now - _KEPT_FOR)
        .order_by(c.node.desc(), c.at.desc())
        .execution_options(yield_per=5000)
    )
    with database.reading() as connection:
        by_node = groupby(connection.execute(query), key=lambda row: row[0])
        return {node: _runs(rows) for node, rows in by_node if node in nodes}


def _runs(rows: Iterable[Any]) -> list[Run]:
    """Group one node's statements, newest first, into runs."""
    runs: list[Run] = []
    seen: set[str] = set()
    began = float("inf")
    for _, exact, size, seconds, ended, killed in rows:
        # A kill is the last statement of its run.
        if killed or exact in seen or began - ended > _MAX_GAP:
            if len(runs) == _MAX_RUNS:
                break
            runs.append(Run(ended, size, killed))
            seen.clear()
        runs[-1].seconds += seconds
        seen.add(exact)
        began = ended - seconds
    return runs
