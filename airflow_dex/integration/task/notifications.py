"""What a task tells the world besides its XComs: metrics, alerts, its needs, and limits and sums for the pages."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import OWN, Budget, BudgetStatus, period_of
from airflow_dex.core.figures import days
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.ledger import limits
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.policy.shared import shared_budgets
from airflow_dex.integration.task.alerts import Alerter
from airflow_dex.integration.task.needs import NeedsWriter
from airflow_dex.integration.version_compat import stats

log = logging.getLogger(__name__)

_COUNTERS = {
    "dex.billed_milliseconds": ("billed_seconds", 1e3),
    "dex.statement_milliseconds": ("statement_seconds", 1e3),
    "dex.microcredits": ("credits", 1e6),
}
"""Counters take whole numbers."""


class Notifications:
    def __init__(self, gate: Gate, ledger: Callable[[], Ledger], needs: NeedsWriter, context: Any) -> None:
        self._gate, self._ledger, self._needs = gate, ledger, needs
        self._alerter = Alerter(gate.task_key, context)
        self._tags = {"dag_id": gate.task_key.dag_id, "task_id": gate.task_key.task_id}
        self._counted: Counter[str] = Counter()
        self._noted = False

    def send(self, figures: dict[str, Any]) -> None:
        """Send what is new in the figures. An error is only logged, since the task's outcome must stand."""
        asked_the_ledger = (
            any(holder.statuses or holder.billed for holder in self._gate.every_holder) or figures["code"]
        )
        unreachable = (
            str(figures["code"]).startswith("ledger_") or "not_yet_in_ledger" in figures["incomplete"]
        )
        try:
            self._emit_metrics(figures)
            modes = [account.mode for account in self._gate.accounts.values()]
            if modes and not unreachable and all(mode.records for mode in modes):
                self._note(limits_too=bool(asked_the_ledger) and not self._noted)
                self._alert()
        except Exception as error:
            log.warning("Budget alerts and metrics are incomplete for this task: %s", error)

    def _emit_metrics(self, figures: dict[str, Any]) -> None:
        """A task that uses the hook reports after each connection, so only what is new is counted."""
        for name, (figure, scale) in _COUNTERS.items():
            self._count(name, round(figures[figure] * scale))
        if figures["code"]:
            self._count(f"dex.refusals.{figures['code']}", 1)
        for code in figures["would_refuse"]:
            self._count(f"dex.would_refuse.{code}", 1)
        for budget in figures["budgets"]:
            if budget["name"] != OWN:
                name = re.sub(r"[^A-Za-z0-9_]", "_", budget["name"].partition(".")[2])
                used = 100 * budget["charged"] / budget["limit"] if budget["limit"] else 100
                tags = {} if budget["resets"] else {"dag_id": self._tags["dag_id"]}
                stats().gauge(f"dex.budget_used_percent.{name}", round(used, 2), tags=tags)

    def _count(self, name: str, total: int) -> None:
        if total > self._counted[name]:
            stats().incr(name, total - self._counted[name], tags=self._tags)
            self._counted[name] = total

    def _note(self, *, limits_too: bool) -> None:
        gate, needs = self._gate, self._needs.unwritten()
        if not (needs or limits_too):
            return
        now, policies = gate.clock.now(), [account.policy for account in gate.accounts.values()]
        with self._ledger().database.transaction() as batch:
            is_first_today = limits_too and days.is_first_today(batch, now)
            self._needs.write(batch, needs)
            if limits_too:
                budgets = tuple(
                    each for policy in policies for each in shared_budgets(policy, gate.task_key, now)
                )
                limits.note(
                    batch,
                    gate.task_key.dag_id,
                    limits.Limits(budgets, policies[0].snowflake.credit_price_usd, policies[0].teams),
                    now,
                )
        self._noted |= limits_too
        if is_first_today:
            days.catch_up(self._ledger().database, now)

    def _alert(self) -> None:
        gate = self._gate
        configured = [
            account.policy.alerts for account in gate.accounts.values() if account.policy.alerts.notify
        ]
        if not configured:
            return
        # An estimate that is too large for what is left does not mean that the budget is used up.
        refusals = [
            t.refusal for t in gate.every_holder if t.refusal and t.refusal.code != "estimate_over_budget"
        ]
        refusing = {refusal.budget for refusal in refusals}
        ledger, now = self._ledger(), gate.clock.now()
        names = {
            name: s.budget
            for holder in gate.every_holder
            for name, s in holder.statuses.items()
            if name != OWN
        }
        statuses = ledger.statuses(list(names.values()), now) if names else []
        for status in [*statuses, *self._own_budgets_passed(now)]:
            for alerts in configured:
                self._alerter.check(
                    ledger.database, alerts, status, now, refused=status.budget.name in refusing
                )

    def _own_budgets_passed(self, now: float) -> Iterator[BudgetStatus]:
        """The own budgets that were passed in observe mode, where no failed task shows it. Each alerts once a day."""
        for holder in self._gate.every_holder:
            key, limit, used = holder.task_key, holder.limit, holder.used(now)
            if limit and holder.was_warned_of_own_budget and limit.measure(used) >= limit.value:
                total = f"task:{key.dag_id}:{key.task_id}:{key.node}:{period_of('day', now)[0]}"
                yield BudgetStatus(Budget(limit.key or OWN, limit, total), used, Spend())
