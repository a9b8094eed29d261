"""Says which budgets a task is short of, and what each would have to be."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import OWN, BudgetStatus, TaskKey
from airflow_dex.core.billing.warehouse import Pricing
from airflow_dex.core.policy.model import Policy
from airflow_dex.exceptions import Shortfall

CEILING = "budget.ceiling"

_MARGIN = 10.0
"""For the gate's own round trips, and the pauses between statements."""


@dataclass(frozen=True)
class Fix:
    words: str
    shortfall: Shortfall

    def __str__(self) -> str:
        return self.words


@dataclass(frozen=True)
class Shortage:
    policy: Policy
    task_key: TaskKey
    pricing: Pricing
    own: Amount | None
    statuses: Sequence[BudgetStatus]
    is_prepaid: bool = False

    def fix(self, seconds: float, or_else: str = "") -> Fix:
        """What lets the task start again and run for this long, even if its warehouse has suspended by then."""
        clusters = self.pricing.clusters / self.pricing.min_clusters if self.is_prepaid else 1
        bill, own = self.pricing.resume_cost(seconds + _MARGIN) * clusters, self.own
        pays_bill = any(status.budget.name == OWN for status in self.statuses)
        needed = own.measure(bill if pays_bill else Spend.of(seconds, self.pricing.rate)) if own else 0
        raised = own.written(needed) if own and needed > own.value * (1 + 1e-9) else ""
        short = [s for s in self.statuses if s.budget.name != OWN and s.budget.limit.measure(bill) > s.left]
        changes = [f"{own.key or 'its budget'} to {raised}"] if own and raised else []
        changes += [_raise_shared(status, bill) for status in short]
        second = Spend.of(1, self.pricing.rate)
        lacks = second * ((needed - own.value) / own.measure(second)) if own and raised else Spend()
        shortfall = (bill.seconds, bill.credits, lacks.seconds, lacks.credits)
        if not changes:
            return Fix(f"Retry it.{or_else}", shortfall)
        is_ceiling = bool(own and raised and own.key == CEILING)
        in_file = f" (in {self.policy.source})" if short or is_ceiling else ""
        time = Amount(0).written(seconds)
        sentences = [
            self.policy.located(f"For {time} of statement time, raise {' and '.join(changes)}")
            + f"{in_file}."
        ]
        if is_ceiling and self.task_key.task_id:
            whom = f"dags: {json.dumps(self.task_key.dag_id)}, tasks: {json.dumps(self.task_key.task_id)}"
            sentences.append(
                f"For this task alone, add a last override: {{{whom}, budget: {{ceiling: {raised}}}}}."
            )
        if raised and pays_bill and self.task_key.task_id:
            sentences.append("Its own budget pays for the idle tail too, since no shared budget applies.")
        if not raised and all(
            s.budget.resets and s.budget.as_written >= s.budget.limit.measure(bill) for s in short
        ):
            sentences.append(f"Or wait until {when(max(s.budget.resets or 0 for s in short))}.")
        return Fix(" ".join(sentences) + or_else, shortfall)


def when(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC"


def _raise_shared(status: BudgetStatus, bill: Spend) -> str:
    name, limit = status.budget.name, status.budget.limit
    key = f"{name}.limit" if name.startswith("budgets.") else name
    more = limit.measure(bill) - status.left
    return (
        f"{key} to {limit.written(status.budget.as_written + more)} (or top it up by {limit.written(more)})"
    )
