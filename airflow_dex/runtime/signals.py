"""What a task tells the world besides its XComs: metrics, alerts, and its limits for the pages."""

from __future__ import annotations

import logging
from typing import Any

from airflow_dex.gate.gate import Gate
from airflow_dex.gate.refusals import OWN
from airflow_dex.ledger import limits
from airflow_dex.policy.shared import shared_budgets
from airflow_dex.runtime.alerts import Alerter
from airflow_dex.runtime.metrics import Metrics

log = logging.getLogger(__name__)


class Signals:
    def __init__(self, gate: Gate, context: Any) -> None:
        self._gate = gate
        self._metrics, self._alerter = Metrics(gate.work), Alerter(gate.work, context)
        self._noted = False

    def send(self, figures: dict[str, Any]) -> None:
        """Never fails: the task's outcome must stand."""
        asked_the_ledger = any(tab.standings or tab.billed for tab in self._gate.tabs) or figures["code"]
        unreachable = (
            str(figures["code"]).startswith("ledger_") or "not_yet_in_ledger" in figures["incomplete"]
        )
        try:
            self._metrics.emit(figures)
            if self._gate.links and asked_the_ledger and not unreachable:
                self._note_limits()
                self._alert()
        except Exception as error:
            log.warning("Budget alerts and metrics are incomplete for this task: %s", error)

    def _note_limits(self) -> None:
        gate = self._gate
        if not self._noted:
            now, policies = gate.clock.now(), [link.policy for link in gate.links.values()]
            budgets = tuple(
                budget for policy in policies for budget in shared_budgets(policy, gate.work, now)
            )
            seen = limits.Limits(budgets, policies[0].snowflake.credit_price_usd)
            limits.note(gate.desk.ledger().database, gate.work.dag_id, seen, now)
            self._noted = True

    def _alert(self) -> None:
        gate = self._gate
        configured = [link.policy.alerts for link in gate.links.values() if link.policy.alerts.notify]
        names = {name: s for tab in gate.tabs for name, s in tab.standings.items() if name != OWN}
        if not (configured and names):
            return
        # An estimate that is too large for what is left does not mean that the budget is used up.
        refusals = [t.refusal for t in gate.tabs if t.refusal and t.refusal.code != "estimate_over_budget"]
        refusing = {refusal.budget for refusal in refusals}
        ledger, now = gate.desk.ledger(), gate.clock.now()
        for standing in ledger.standings([s.budget for s in names.values()], now):
            for alerts in configured:
                refused = standing.budget.name in refusing
                self._alerter.check(ledger.database, alerts, standing, now, refused=refused)
