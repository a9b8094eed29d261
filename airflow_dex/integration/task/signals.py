"""What a task tells the world besides its XComs: metrics, alerts, and its limits for the pages."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.refusals import OWN
from airflow_dex.core.ledger import limits
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.policy.shared import shared_budgets
from airflow_dex.integration.task.alerts import Alerter
from airflow_dex.integration.task.metrics import Metrics

log = logging.getLogger(__name__)


class Signals:
    def __init__(self, gate: Gate, ledger: Callable[[], Ledger], context: Any) -> None:
        self._gate, self._ledger = gate, ledger
        self._metrics, self._alerter = Metrics(gate.task_key), Alerter(gate.task_key, context)
        self._noted = False

    def send(self, figures: dict[str, Any]) -> None:
        """Never fails: the task's outcome must stand."""
        asked_the_ledger = (
            any(usage.statuses or usage.billed for usage in self._gate.usages) or figures["code"]
        )
        unreachable = (
            str(figures["code"]).startswith("ledger_") or "not_yet_in_ledger" in figures["incomplete"]
        )
        try:
            self._metrics.emit(figures)
            if self._gate.accounts and asked_the_ledger and not unreachable:
                self._note_limits()
                self._alert()
        except Exception as error:
            log.warning("Budget alerts and metrics are incomplete for this task: %s", error)

    def _note_limits(self) -> None:
        gate = self._gate
        if not self._noted:
            now, policies = gate.clock.now(), [account.policy for account in gate.accounts.values()]
            budgets = tuple(
                budget for policy in policies for budget in shared_budgets(policy, gate.task_key, now)
            )
            seen = limits.Limits(budgets, policies[0].snowflake.credit_price_usd)
            limits.note(self._ledger().database, gate.task_key.dag_id, seen, now)
            self._noted = True

    def _alert(self) -> None:
        gate = self._gate
        configured = [
            account.policy.alerts for account in gate.accounts.values() if account.policy.alerts.notify
        ]
        names = {name: s for usage in gate.usages for name, s in usage.statuses.items() if name != OWN}
        if not (configured and names):
            return
        # An estimate that is too large for what is left does not mean that the budget is used up.
        refusals = [t.refusal for t in gate.usages if t.refusal and t.refusal.code != "estimate_over_budget"]
        refusing = {refusal.budget for refusal in refusals}
        ledger, now = self._ledger(), gate.clock.now()
        for status in ledger.statuses([s.budget for s in names.values()], now):
            for alerts in configured:
                refused = status.budget.name in refusing
                self._alerter.check(ledger.database, alerts, status, now, refused=refused)
