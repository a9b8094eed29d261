"""What the tasks of a run may cost when they start: as in their last successful run, or at most their own budgets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.warehouse import MINIMUM, Pricing
from airflow_dex.core.gate.refusals import MARGIN
from airflow_dex.core.ledger import needs
from airflow_dex.core.ledger.transaction import LedgerTransaction
from airflow_dex.core.policy.labels import Labels, run_type_of
from airflow_dex.core.policy.model import Policy
from airflow_dex.exceptions import DexRefusal
from airflow_dex.tools.reports.budgets import with_stamp
from airflow_dex.ui.cards import shown_by
from airflow_dex.ui.page import Page


@dataclass(frozen=True)
class Worst:
    """The most that some tasks can cost on one warehouse, each with a resume and a tail of its own."""

    warehouse: str
    costs: tuple[Spend | None, ...]
    """Each task's highest cost. None for a task that has no budget of its own."""

    @property
    def total(self) -> Spend | None:
        return None if None in self.costs else sum(filter(None, self.costs), Spend())

    @property
    def largest(self) -> Spend:
        return max(filter(None, self.costs), key=lambda cost: cost.credits, default=Spend())


class TaskCosts:
    def __init__(self, page: Page) -> None:
        self._page = page

    @cached_property
    def last(self) -> Mapping[str, Spend]:
        """By task, the cost of its last successful run. A task that succeeded with no entry sends Snowflake nothing."""
        page = self._page
        runs = page.rights.last_successes(page.place.dag_id, page.place.run_id)
        by_try: dict[tuple[str, int], dict[int, list[Spend]]] = defaultdict(lambda: defaultdict(list))
        for run_id in set(runs.values()):
            for entry in page.ledger.entries(**page.key.run | {"run_id": run_id}):
                if entry["kind"] == "settlement" and runs.get((instance := shown_by(entry))[0]) == run_id:
                    # A window that shared its time with another was charged less than it would be alone.
                    alone = Spend.of(entry["statement_seconds"], entry["detail"].get("rate", 0))
                    cost = Spend(
                        max(entry["billed_seconds"], alone.seconds), max(entry["credits"], alone.credits)
                    )
                    by_try[instance][entry["try_number"]].append(cost)
        costs = dict.fromkeys(runs, Spend())
        for (task_id, _), tries in by_try.items():
            costs[task_id] += sum(tries[max(tries)], Spend())
        return costs

    def worst(self, tasks: Collection[tuple[str, str]], warehouses: Collection[str]) -> Worst:
        """Price each task's own budget on the most expensive of these warehouses. A task comes with its dbt node."""
        seen = [(name, self._pricings[name]) for name in sorted(warehouses) if name in self._pricings]
        name, pricing = max(
            seen, key=lambda each: each[1].per_second.credits, default=("", Pricing(1, MINIMUM))
        )
        second = Spend.of(1, pricing.rate)
        limits = (self._own_budget(*each) for each in tasks)
        costs = (
            pricing.resume_cost(own.value / own.measure(second) + MARGIN) if own else None for own in limits
        )
        return Worst(name, tuple(costs))

    @cached_property
    def listed(self) -> set[str]:
        """The warehouses that a task which has never started may turn out to use, of those with a known price."""
        with suppress(DexRefusal):  # The page says what is wrong with the policy.
            return set(filter(self._policy_of("")[0].snowflake.lists, self._pricings))
        return set()

    def _own_budget(self, task_id: str, node: str) -> Amount | None:
        """The budget that the task had when it last ran. One that has never run goes by the policy's ceiling."""
        with suppress(DexRefusal, ValueError):
            policy, its = self._policy_of(task_id)
            written = its.budgets.get(node) or its.budgets.get("")
            own = Amount.parse(written) if written else policy.budget.ceiling
            return own and policy.priced(own)
        return None

    def _policy_of(self, task_id: str) -> tuple[Policy, needs.Needs]:
        dag_id = self._page.place.dag_id
        conn_id, its = next(iter((self._needs.get((dag_id, task_id)) or self._any_needs).items()))
        labels = Labels(task_id, *its.labels)._replace(run_type=self._run_type)
        return self._page.in_force.policy(dag_id, conn_id, labels), its

    @cached_property
    def _needs(self) -> dict[tuple[str, str], dict[str, needs.Needs]]:
        page = self._page
        return needs.read(page.ledger.database, deployment=page.in_force.scope, dag_id=page.place.dag_id)

    @cached_property
    def _any_needs(self) -> dict[str, needs.Needs]:
        """The connection and the labels of another task of the DAG."""
        seen = (
            {conn_id: needs.Needs(its.labels)}
            for each in self._needs.values()
            for conn_id, its in each.items()
        )
        return next(seen, {"snowflake_default": needs.Needs()})

    @cached_property
    def _run_type(self) -> str:
        return run_type_of(self._page.place.run_id, with_stamp(self._page.key, self._page.of_run).stamp)

    @cached_property
    def _pricings(self) -> dict[str, Pricing]:
        database = self._page.ledger.database
        with database.looking_up() as batch:
            return LedgerTransaction(batch, self._page.now, outlined=database.is_current).pricings()
