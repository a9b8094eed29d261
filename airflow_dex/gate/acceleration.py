"""Query acceleration, which is billed on top of a warehouse and which no timeout caps."""

from __future__ import annotations

from collections.abc import Iterable

from airflow_dex.billing.amounts import Amount
from airflow_dex.billing.budgets import Work
from airflow_dex.guard import Verdict
from airflow_dex.policy.model import Policy
from airflow_dex.policy.shared import shared_budgets

ACCELERATION = "query_acceleration"


def is_refused(policy: Policy, work: Work, own: Iterable[Amount | None]) -> bool:
    """A budget in seconds still holds under acceleration. One in credits or dollars does not."""
    limits = [*own, *(budget.limit for budget in shared_budgets(policy, work, 0))]
    in_money = any(limit and limit.unit != "seconds" for limit in limits)
    return in_money and ACCELERATION not in policy.snowflake.allow_outside_spend


def turns_on(verdict: Verdict) -> bool:
    return any(
        name == "ENABLE_QUERY_ACCELERATION" and str(value).upper() == "TRUE"
        for change in verdict.warehouse_changes
        for name, value in change.settings
    )
