"""The tasks that the ledger has seen, each with what it needed and the policy that it would get."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from sqlalchemy import select

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import Budget, TaskKey
from airflow_dex.core.billing.warehouse import SERVERLESS, Pricing
from airflow_dex.core.figures.bill import Bill, Scope
from airflow_dex.core.gate.refusals import CEILING
from airflow_dex.core.ledger import needs
from airflow_dex.core.ledger.batch import Batch
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.needs import Needs
from airflow_dex.core.ledger.schema import timelines
from airflow_dex.core.ledger.transaction import LedgerTransaction
from airflow_dex.core.policy.file import NO_LABELS, PolicyFile, merged
from airflow_dex.core.policy.in_force import InForce, Source
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.model import Policy
from airflow_dex.core.policy.shared import shared_budgets, waits
from airflow_dex.exceptions import DexRefusal

_USUAL_CONNECTION = "snowflake_default"


@dataclass(frozen=True)
class Seen:
    """What the ledger has seen of tasks and warehouses since a given time."""

    needs: dict[tuple[str, str], dict[str, Needs]]
    """What each task needed, by DAG and task, and then by connection."""
    busy: Counter[str]
    """Statement seconds by warehouse."""
    pricing: dict[str, Pricing]
    """Each warehouse's pricing, as last seen."""
    accelerated: set[str]
    """The warehouses that had query acceleration on when last seen."""
    is_complete: bool
    """False if some task has run only before the ledger kept needs."""
    in_force: InForce | None = None
    """The policy of the deployment that these tasks belong to. None if they are every deployment's."""

    @property
    def deployment(self) -> str | None:
        return self.in_force.scope if self.in_force else None

    @cached_property
    def usual_warehouses(self) -> dict[tuple[str, str, str], set[str]]:
        """The warehouses that each task ran on without naming one, by DAG, task and connection.

        A task that used its enforced pin is assumed not to have named it.
        """
        found = {}
        for (dag_id, task_id), by_connection in self.needs.items():
            for conn_id, each in by_connection.items():
                used = each.values["warehouse"]
                policy = self.policy(dag_id, conn_id, Labels(task_id, *each.labels))
                pinned = used & {policy.snowflake.warehouse} if policy.enforced else None
                found[dag_id, task_id, conn_id] = pinned or used & each.values["usual_warehouse"]
        return found

    def policy(self, dag_id: str = "", conn_id: str = "", labels: Labels = NO_LABELS) -> Policy:
        """Return the policy in force, or an empty one if none can be read."""
        if self.in_force and self.in_force.sources:
            with suppress(DexRefusal):
                return self.in_force.policy(dag_id, conn_id, labels)
        return Policy()

    @cached_property
    def of_dag(self) -> dict[str, list[dict[str, Needs]]]:
        found = defaultdict(list)
        for (dag_id, _), by_connection in self.needs.items():
            found[dag_id].append(by_connection)
        return found

    @classmethod
    def read(cls, database: Database, since: float, in_force: InForce | None = None) -> Seen:
        deployment = in_force.scope if in_force else None
        found, busy = needs.read(database, since, deployment=deployment), Counter[str]()
        accelerated = set()
        unnoted = defaultdict[tuple[str, str], Needs](Needs)
        by, scope = ("dag_id", "task_id", "warehouse"), Scope(deployment=deployment)
        for row in Bill(database, time.time()).shares(since, None, by, scope):
            task, name = (row["dag_id"], row["task_id"]), row["warehouse"]
            is_real = bool(name) and not name.startswith(SERVERLESS)
            if is_real and row["task_id"]:
                busy[name] += row["statement_seconds"]
            if row["task_id"] and task not in found:  # The task last ran before the ledger kept needs.
                unnoted[task].values["warehouse"] |= {name} if is_real else set()
        with database.reading() as connection:
            transaction = LedgerTransaction(Batch(connection), 0)
            for place in connection.scalars(select(timelines.c.place)).all():
                if (latest := transaction.timeline(place).latest) and latest.accelerated:
                    accelerated.add(place.partition("/")[2])
        return cls(
            found | {key: {_USUAL_CONNECTION: each} for key, each in unnoted.items()},
            busy,
            transaction.pricings(),
            accelerated,
            not unnoted,
            in_force,
        )


@dataclass(frozen=True, eq=False)
class Task:
    """One task on one connection, under the policy that is `tried`."""

    dag_id: str
    task_id: str
    conn_id: str
    needs: Needs
    tried: InForce
    labels: Labels

    @cached_property
    def policy(self) -> Policy:
        return self.tried.policy(self.dag_id, self.conn_id, self.labels)

    @property
    def key(self) -> TaskKey:
        return TaskKey(self.dag_id, "any", self.task_id, stamp=self.policy.stamp)

    @property
    def shared(self) -> list[Budget]:
        return shared_budgets(self.policy, self.key, 0)

    @property
    def waits(self) -> bool:
        said = self.needs.values["waits"]
        return "" in said or (not said and waits(self.policy, self.key))

    def in_run(self, run_type: str) -> Task:
        return replace(self, labels=self.labels._replace(run_type=run_type))

    def own(self, node: str = "") -> Amount | None:
        """Return the task's or node's own budget. A budget in dollars gives None if the policy has no price."""
        budgets, policy = self.needs.budgets, self.policy
        if not (written := budgets.get(node) or budgets.get("")):
            return policy.budget_of(policy.budget.ceiling, CEILING)
        if written.endswith("dollars") and not policy.snowflake.credit_price_usd:
            return None
        return policy.budget_of(written, "meta.dex.budget" if node and node in budgets else "budget=")


def with_policy(
    policies: PolicyFile, seen: Seen, in_force: InForce | None = None
) -> tuple[InForce, list[Task]]:
    """Return the policy to try, and each seen task under it.

    The file's own mode counts as enforce, but an override that says observe still does. The file takes the place of
    the deployment's, and other bundles keep the files that they have `in_force`.
    """
    enforced = Source(str(policies.path), keys=merged(policies.keys(), {"budget": {"mode": "enforce"}}))
    others = list(in_force.sources.items())[1:] if in_force else []
    tried = InForce({"": enforced, **{name: each for name, each in others if each.content or each.keys}})
    tasks = [
        Task(dag_id, task_id, conn_id, each, tried, Labels(task_id, *each.labels))
        for (dag_id, task_id), by_connection in sorted(seen.needs.items())
        for conn_id, each in sorted(by_connection.items())
    ]
    return tried, tasks
