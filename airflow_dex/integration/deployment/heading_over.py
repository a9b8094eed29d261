"""Tells each notifier, once in a period, that a budget is heading over its limit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from airflow_dex.core import task_report
from airflow_dex.core.billing.budgets import BudgetStatus, dag_key, split_spender
from airflow_dex.core.billing.selection import Selection, labels_in
from airflow_dex.core.figures.forecasts import forecasts_of
from airflow_dex.core.ledger import claims, totals
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.core.policy.model import Notifier
from airflow_dex.integration.task import notifiers


def tell(in_force: InForce, database: Database, statuses: Sequence[BudgetStatus], now: float) -> None:
    """Send a forecast alert for each budget that is heading over. A budget whose tasks wait is meant to run out."""
    policies = [policy for each in in_force.files().values() for policy in each.each_policy()]
    if not any(notifiers.takes(each, "forecast") for policy in policies for each in policy.alerts.notify):
        return
    statuses = [each for each in statuses if not each.budget.waits]
    forecasts = forecasts_of(database, statuses, now)
    for status in statuses:
        budget, limit = status.budget, status.budget.limit
        if not ((forecast := forecasts.get(budget)) and forecast.is_heading_over):
            continue
        prefix = f"forecast:{dag_key(in_force.deployment, budget.key)}"
        due = {
            f"{prefix}:{notifiers.id_of(each)}": each for each in _notifiers_for(in_force, database, status)
        }
        message = (
            f"Snowflake budget {budget.name} is heading over: it {forecast}. "
            f"{limit.show(limit.measure(status.charged))} of {limit} is charged. To see what used it, or to top it up:"
        )
        told = notifiers.alert(
            in_force, "forecast", message, notifiers.link(), **task_report.describe(status)
        )
        for key in claims.claim(database, due.keys(), now):
            if not notifiers.send(due[key], told):
                claims.release(database, [key])  # The next round tries again.


def _notifiers_for(in_force: InForce, database: Database, status: BudgetStatus) -> Iterator[Notifier]:
    """The notifiers for a budget: those for all tasks, and those whose work it has counted in this period."""
    budget = status.budget
    spenders = [
        split_spender(row[2]) for row in totals.read(database, [budget.total]) if budget.counts(row[2])
    ]
    for bundle, policies in in_force.files().items():
        is_main = in_force.sources[bundle] is in_force.main
        ours = [
            (dag_id, stamp)
            for dag_id, stamp in spenders
            if is_main or bundle in labels_in(stamp).get("bundles", ())
        ]
        for whom, policy in zip([Selection(), *policies.selections], policies.each_policy(), strict=True):
            for notifier in (each for each in policy.alerts.notify if notifiers.takes(each, "forecast")):
                own = notifier.selection(policy.teams)
                is_for_all = is_main and whom == own == Selection()
                if is_for_all or any(whom.selects(*each) and own.selects(*each) for each in ours):
                    yield notifier
