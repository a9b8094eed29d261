"""Tells the ledger what a task has needed of its policy."""

from __future__ import annotations

import json
from collections.abc import Iterator

from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.refusals import CEILING, session_has_no_warehouse
from airflow_dex.core.ledger import needs
from airflow_dex.core.ledger.batch import Batch
from airflow_dex.core.ledger.records import Needed

_NOT_FIXED_BY_POLICY = (
    *("credentials", "not_gated", "policy_invalid", "scope_invalid", "task_timeouts"),
    *("no_auto_suspend", "warehouse_not_found", "warehouse_unsupported"),
)


class NeedsWriter:
    def __init__(self, gate: Gate) -> None:
        self._gate, self._written = gate, set[tuple[str, Needed]]()
        self._at: float | None = None

    def unwritten(self) -> set[tuple[str, Needed]]:
        """The needs that the ledger lacks, each with its connection. Empty for a task that has needed nothing."""
        if not self._gate.task_key.task_id:
            return set()
        accounts = list(self._gate.accounts.values())
        found = {(account.conn_id, need) for account in accounts for need in self._of(account)}
        return found - self._written if any(kind != "labels" for _, (kind, _) in found) else set()

    def write(self, batch: Batch, rows: set[tuple[str, Needed]]) -> None:
        self._at = self._at or self._gate.clock.now()
        for conn_id in {conn_id for conn_id, _ in rows}:
            needs.note(
                batch, self._gate.task_key, conn_id, [need for c, need in rows if c == conn_id], self._at
            )
        self._written |= rows

    def _of(self, account: AccountContext) -> Iterator[Needed]:
        yield from list(account.needs)
        yield "labels", json.dumps(account.policy.labels[1:])
        for holder in self._gate.every_holder:
            if (limit := holder.limit) and limit.key != CEILING:
                limit = limit.plus(self._gate.more_time * -1)  # That was for this try alone.
                node = holder.task_key.node if holder.budget else ""
                yield "budget", json.dumps([node, f"{limit.value:.9f} {limit.unit}"])
            for refusal in filter(None, [holder.refusal, *holder.warnings.values()]):
                if refusal.code in _NOT_FIXED_BY_POLICY or refusal.args == session_has_no_warehouse().args:
                    yield "objection", json.dumps([refusal.code, refusal.message[:1000]])
