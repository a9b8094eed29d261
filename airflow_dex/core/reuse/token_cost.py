"""Notices if reading change tokens uses a warehouse, which Snowflake does not document."""

from __future__ import annotations

import logging
from collections.abc import Callable

from airflow_dex.core.billing.spans import Span
from airflow_dex.core.billing.warehouse import CLOCK_SKEW
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.holder import BudgetHolder
from airflow_dex.core.ledger import builds
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.reuse.reading import TOKEN
from airflow_dex.core.reuse.records import Doubt

log = logging.getLogger(__name__)

STOPPED = "(stopped)"
"""The key of the record that says when it was last noticed."""

_STOPS_FOR = 86400.0
_WHY = "reading change tokens uses a warehouse in this account, so nothing is reused for a day"


class TokenCost:
    """One for each task."""

    def __init__(self, gate: Gate, ledger: Callable[[], Ledger]) -> None:
        self._gate, self._ledger = gate, ledger
        self._is_free: set[tuple[str, bool, bool]] = set()
        """By account, and by whether the reading had a token and a definition in it."""

    def must_not_be_stopped(self, stopped: builds.Stored | None) -> None:
        if stopped and self._gate.clock.now() < stopped.at + _STOPS_FOR:
            raise Doubt(_WHY)

    def check(
        self,
        account: AccountContext,
        warehouse: str | None,
        holder: BudgetHolder,
        sql: str,
        query_id: str,
        ran: Span,
    ) -> None:
        """Check that a reading used no warehouse. If it did, charge that and raise Doubt."""
        kind = (account.name, TOKEN in sql, "get_ddl" in sql)
        if not warehouse or {kind, (account.name, True, True)} & self._is_free:
            return
        state = account.query(query_id)
        used = state.used_warehouse if state else None
        if not (self._woke(account, warehouse, ran) if used is None else used):
            self._is_free |= {kind}
            return
        log.warning("dex: %s. Run `airflow-dex selftest`, and turn snowflake.reuse_unchanged off.", _WHY)
        holder.note_queries(query_id)
        self._gate.charge_unreserved(account, holder, warehouse, ran, query_id)
        builds.keep(self._ledger().database, builds.Key(account.name, STOPPED), "", ran[1], "")
        raise Doubt(_WHY)

    def _woke(self, account: AccountContext, warehouse: str, ran: Span) -> bool:
        snapshot, error = account.snapshot(warehouse), CLOCK_SKEW + self._gate.clock.error
        if not (snapshot.up and ran[0] - error <= (snapshot.resumed_on or 0) <= ran[1] + error):
            return False
        with self._ledger().transaction(snapshot.at) as transaction:
            place = f"{account.name}/{warehouse}"
            return (
                not transaction.is_in_use(place) and transaction.timeline(place).busy_until < ran[0] - error
            )
