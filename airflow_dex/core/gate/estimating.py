"""Gathers the evidence for an estimate. Whatever goes wrong here, the statement still runs."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from airflow_dex.core.estimator import Estimate, Sample, Statement, estimate
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.session import Session
from airflow_dex.core.snowflake import catalog
from airflow_dex.guard import Verdict, exact_hash, fingerprint
from airflow_dex.guard.builds import build_in
from airflow_dex.guard.stability import stability, tokens_of

if TYPE_CHECKING:
    from airflow_dex.core.ledger.ledger import Ledger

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

    def unrationed(self) -> Estimator:
        """One that looks up every statement's bytes, for a quote."""
        return Estimator(self._ledger, rationed=False)

    def estimate(
        self, session: Session, sql: str, verdict: Verdict, size: int, node: str, now: float
    ) -> tuple[Statement, Estimate]:
        account, scanned = session.rules.account, None
        self._asked[node] += 1 if self._rationed else _STATEMENTS_PER_LOOKUP
        allowed = _LOOKUPS_AT_FIRST + self._asked[node] // _STATEMENTS_PER_LOOKUP
        if verdict.explainable and len(sql) <= _LONGEST_EXPLAINED and self._looked_up[node] < allowed:
            self._looked_up[node] += 1
            scanned = _bytes(session, sql)
        writes = verdict.writes_rows or bool(verdict.creates)
        statement = Statement(fingerprint(sql), exact_hash(sql), size, scanned, writes, node)
        return statement, estimate(statement, self._history_of(account, statement), now)

    def repeats(self, session: Session, sql: str, verdict: Verdict, statement: Statement, now: float) -> bool:
        """Whether reuse would probably have left it unsent: a build with the SQL and the bytes of its last run."""
        if (session.rules.reuses and session.is_timed) or (verdict.reads and statement.bytes is None):
            return False
        last = max(self._history_of(session.rules.account, statement), key=lambda each: each.at, default=None)
        if (
            not last
            or last.killed
            or (last.statement.exact, last.statement.bytes) != (statement.exact, statement.bytes)
        ):
            return False
        build = build_in(sql, verdict, (session.database, session.schema), statement.node)
        if not build or build.kind in ("scratch", "change"):
            return False
        found = stability(tokens_of(sql)[build.body :])
        return not (
            found.doubt or found.reads_clock or (found.reads_date and last.at // 86400 != now // 86400)
        )

    def _history_of(self, account: AccountContext, statement: Statement) -> list[Sample]:
        key = (account.name, statement.fingerprint, statement.node)
        if key not in self._history:
            try:
                self._history[key] = self._ledger().history(account.name, statement)
            except Exception as error:
                log.debug("No history for the estimate: %s", error)
                return []
        return self._history[key]


def _bytes(session: Session, sql: str) -> int | None:
    try:
        return session.metadata.planned_bytes(sql, session.database, session.schema)
    except Exception as error:
        log.debug("EXPLAIN failed with %s; trying table sizes.", type(error).__name__)
    try:
        return catalog.stored_bytes(session.metadata, sql, session.database, session.schema)
    except Exception as error:
        log.debug("SHOW failed with %s; the bytes are unknown.", type(error).__name__)
        return None
