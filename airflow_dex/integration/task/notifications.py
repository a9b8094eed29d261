"""A task's output besides its XComs: metrics, alerts, its needs, and sums for the pages."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from airflow_dex.core import task_report
from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import OWN, Budget, BudgetStatus, period_of
from airflow_dex.core.figures import days
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import notifiers
from airflow_dex.integration.task.alerts import Alerter
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.version_compat import stats

log = logging.getLogger(__name__)

_COUNTERS = {
    "dex.billed_milliseconds": ("billed_seconds", 1e3),
    "dex.statement_milliseconds": ("statement_seconds", 1e3),
    "dex.microcredits": ("credits", 1e6),
}
"""Each counter's figure and scale. Counters take whole numbers."""


def gauges(statuses: Iterable[BudgetStatus]) -> dict[str, float]:
    """The percentage of each budget that has been charged, by the name of its gauge."""
    found = {}
    for status in statuses:
        budget, limit = status.budget, status.budget.limit
        name = re.sub(r"\W+", "_", budget.name.partition(".")[2], flags=re.ASCII)
        if budget.only:
            name = name.removesuffix("_")
        used = 100 * limit.measure(status.charged) / limit.value if limit.value else 100
        found[f"dex.budget_used_percent.{name}"] = round(used, 2)
    return found


class Notifications:
    def __init__(self, gate_context: GateContext, context: Any) -> None:
        self._gate_context, self._gate, self._ledger = gate_context, gate_context.gate, gate_context.ledger
        task_key = self._gate.task_key
        self._alerter = Alerter(task_key, gate_context.labels, context)
        self._tags = {"dag_id": task_key.dag_id, "task_id": task_key.task_id}
        self._counted: Counter[str] = Counter()
        self._has_summed = False

    def send(self, figures: dict[str, Any]) -> None:
        """Send what is new in the figures. An error is only logged, since the task's outcome must stand."""
        gate, conn_ids = self._gate, self._gate_context.conn_ids or ["snowflake_default"]
        refusal = task_report.worst_refusal(gate.holders) if figures["code"] else None
        outage = refusal if refusal and refusal.code.startswith("ledger_") else None
        is_unreachable = outage or "not_yet_in_ledger" in figures["incomplete"]
        try:
            self._emit_metrics(figures)
            in_force = self._gate_context.live.as_far_as_known()
            has_notifiers = bool(in_force.sources) and self._alerter.route(in_force, conn_ids)
            if outage:
                self._alerter.of_outage(outage)
            if not is_unreachable and all(account.mode.records for account in gate.accounts.values()):
                self._note(with_sums=any(holder.statuses or holder.billed for holder in gate.every_holder))
                if has_notifiers:
                    self._alert(in_force, refusal)
        except Exception as error:
            log.warning("Budget alerts and metrics are incomplete for this task: %s", error)

    def _emit_metrics(self, figures: dict[str, Any]) -> None:
        """Emit the metrics. A task that uses the hook reports after each connection, so only the increase counts."""
        for name, (figure, scale) in _COUNTERS.items():
            self._count(name, round(figures[figure] * scale))
        if figures["code"]:
            self._count(f"dex.refusals.{figures['code']}", 1)
        for code in figures["would_refuse"]:
            self._count(f"dex.would_refuse.{code}", 1)
        for name, status in self._statuses().items():
            tags = {} if status.budget.resets else {"dag_id": self._tags["dag_id"]}
            # Where there is a publisher, it alone reports the periods, since a task's limit may be an earlier one.
            if name != OWN and not (status.budget.resets and self._gate.task_key.policy.isdecimal()):
                stats().gauge(*gauges([status]).popitem(), tags=tags)

    def _statuses(self) -> dict[str, BudgetStatus]:
        return {
            name: status for holder in self._gate.every_holder for name, status in holder.statuses.items()
        }

    def _count(self, name: str, total: int) -> None:
        if total > self._counted[name]:
            stats().incr(name, total - self._counted[name], tags=self._tags)
            self._counted[name] = total

    def _note(self, *, with_sums: bool) -> None:
        writer, with_sums = self._gate_context.needs, with_sums and not self._has_summed
        if not ((needs := writer.unwritten()) or with_sums):
            return
        now = self._gate.clock.now()
        with self._ledger().database.transaction() as batch:
            is_first_today = with_sums and days.is_first_today(batch, now)
            writer.write(batch, needs)
        self._has_summed |= with_sums
        if is_first_today:
            days.catch_up(self._ledger().database, now)

    def _alert(self, in_force: InForce, worst: DexRefusal | None) -> None:
        gate, ledger, now = self._gate, self._ledger(), self._gate.clock.now()
        budgets = [status.budget for name, status in self._statuses().items() if name != OWN]
        statuses = ledger.statuses(budgets, now) if budgets else []
        ti = self._gate_context.ti
        # Under WATCHER, the consumers fail for their nodes' refusals, which only the producer knows of.
        nodes = [holder.refusal for holder in gate.every_holder if holder.refusal and holder.shown_by]
        for refusal in filter(None, [worst, *nodes]):
            # Nobody need act on what Airflow will retry, or on a stop that a person asked for.
            is_final = not refusal.retryable or ti.try_number > (ti.max_tries or 0)
            self._alerter.of_refusal(
                ledger.database, refusal, statuses, now, tells=is_final and not gate.stopping
            )
        self._alerter.of_thresholds(ledger.database, [*statuses, *self._own_budgets_passed(now)], now)
        if not in_force.version:  # Otherwise the publisher does.
            notifiers.sum_up(in_force, ledger.database, now)

    def _own_budgets_passed(self, now: float) -> Iterator[BudgetStatus]:
        """The task budgets that were exceeded in observe mode, where no task fails. Each alerts once a day."""
        for holder in self._gate.every_holder:
            key, limit, used = holder.task_key, holder.limit, holder.used(now)
            if limit and holder.was_warned_of_own_budget and limit.measure(used) >= limit.value:
                total = f"task:{key.dag_id}:{key.task_id}:{key.node}:{period_of('day', now)[0]}"
                yield BudgetStatus(Budget(limit.key or OWN, limit, total), used, Spend())
