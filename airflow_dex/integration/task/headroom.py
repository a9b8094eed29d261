"""Whether the shared budgets have room for some work. It needs the policy and the ledger, and no login."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import BudgetStatus
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.shared import shared_budgets
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import settings
from airflow_dex.integration.task.live_policy import LivePolicy


@dataclass(frozen=True)
class Need:
    """The room that a sensor waits for. The fields are plain values, since a trigger carries them."""

    policy_path: str
    dag_id: str
    run_id: str
    conn_id: str
    budget: str | None
    seconds: float
    credits: float
    labels: Sequence[Any] = ()
    """The fields of the task's `Labels`."""

    def lacking(self, now: float, live: LivePolicy | None = None) -> list[BudgetStatus]:
        """The budgets that have less left than is needed. Without `live`, the policy and the switch are read anew."""
        is_anew, live = live is None, live or LivePolicy(Path(self.policy_path))
        in_force, whose = live.in_force(), (self.dag_id, self.conn_id, Labels(*self.labels))
        policy = in_force.policy(*whose)
        if not policy.enforced or (is_anew and live.switch_for(*whose)):
            return []
        budgets = shared_budgets(policy, in_force.key(self.dag_id, self.run_id), now)
        chosen = [budget for budget in budgets if not self.budget or budget.is_called(self.budget)]
        if self.budget and not chosen:
            raise DexRefusal(
                "bad_argument",
                f"No budget {self.budget!r} applies to this DAG in {policy.source}. "
                f"Those that do: {', '.join(budget.name for budget in budgets) or 'none'}.",
            )
        statuses = settings.ledger().statuses(chosen, now)
        return [status for status in statuses if status.available < self.of(status)]

    def of(self, status: BudgetStatus) -> float:
        """The amount needed, in the unit of the given budget."""
        return status.budget.limit.measure(Spend(self.seconds, self.credits))

    def explain(self, status: BudgetStatus) -> str:
        limit = status.budget.limit
        return (
            f"{status.budget.name} ({limit}) has {limit.show(max(0, status.available))} left, "
            f"and {limit.show(self.of(status))} are needed"
        )
