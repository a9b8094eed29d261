"""Gathers the evidence for an estimate. Whatever goes wrong here, the statement still runs."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable

from airflow_dex.estimator.estimate import Estimate, Sample, Statement, estimate
from airflow_dex.gate.link import Link
from airflow_dex.gate.session import Session
from airflow_dex.guard import Verdict, exact_hash, fingerprint
from airflow_dex.ledger import history
from airflow_dex.ledger.batch import Batch
from airflow_dex.ledger.ledger import Ledger
from airflow_dex.snowflake import catalog

log = logging.getLogger(__name__)

_LONGEST_EXPLAINED = 200_000
_LOOKUPS_AT_FIRST, _STATEMENTS_PER_LOOKUP = 10, 50
"""A task that sends thousands of statements must not pay a round trip or two for each."""


class Estimator:
    def __init__(self, ledger: Callable[[], Ledger], *, rationed: bool = True) -> None:
        self._ledger, self._rationed = ledger, rationed
        self._asked: Counter[str] = Counter()
        self._looked_up: Counter[str] = Counter()
        self._history: dict[tuple[str, str, str], list[Sample]] = {}

    def estimate(
        self, session: Session, sql: str, verdict: Verdict, size: int, node: str, now: float
    ) -> tuple[Statement, Estimate]:
        link, scanned = session.rules.link, None
        self._asked[node] += 1 if self._rationed else _STATEMENTS_PER_LOOKUP
        allowed = _LOOKUPS_AT_FIRST + self._asked[node] // _STATEMENTS_PER_LOOKUP
        if verdict.explainable and len(sql) <= _LONGEST_EXPLAINED and self._looked_up[node] < allowed:
            self._looked_up[node] += 1
            scanned = _bytes(link, sql, session.database, session.schema)
        writes = verdict.writes_rows or bool(verdict.creates)
        statement = Statement(fingerprint(sql), exact_hash(sql), size, scanned, writes, node)
        return statement, estimate(statement, self._history_of(link, statement), now)

    def _history_of(self, link: Link, statement: Statement) -> list[Sample]:
        key = (link.account.name, statement.fingerprint, statement.node)
        if key not in self._history:
            try:
                with self._ledger().database.reading() as connection:
                    self._history[key] = history.of(Batch(connection), link.account.name, statement)
            except Exception as error:
                log.debug("No history for the estimate: %s", error)
                return []
        return self._history[key]


def _bytes(link: Link, sql: str, database: str | None, schema: str | None) -> int | None:
    try:
        return link.control.planned_bytes(sql, database, schema)
    except Exception as error:
        log.debug("EXPLAIN failed with %s; trying table sizes.", type(error).__name__)
    try:
        return catalog.stored_bytes(link.control, sql, database, schema)
    except Exception as error:
        log.debug("SHOW failed with %s; the bytes are unknown.", type(error).__name__)
        return None
