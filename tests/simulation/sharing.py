"""Production-shaped days in which backfills and critical work share a budget, and backfills that wait for it.

python -m tests.simulation.sharing starved 1000
python -m tests.simulation.sharing starved_with_no_set_aside 1000
python -m tests.simulation.sharing granted 1000
python -m tests.simulation.sharing backfills 10
"""

import logging
import sys
import tempfile
from collections import Counter
from functools import partial

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.warehouse import SUSPEND_CHECK
from airflow_dex.core.billing.windows import LEASE
from airflow_dex.core.gate.waiting import Look
from airflow_dex.core.ledger import reading, top_ups, waiters
from airflow_dex.core.policy import file
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.shared import shared_budgets
from tests.simulation.production import BUDGET, MIDNIGHT, POLICY, WAREHOUSES, Day, Planned
from tests.simulation.tasks import DriverTask

SET_ASIDE = 12.0
"""Credits. One resume of the multi-cluster warehouse at its most clusters takes 9."""

ACTIVE_RUNS, DATES, A_NIGHT = 16, 40, 5.0


class SharedDay(Day):
    """DAGs whose ids begin with `critical` have that tag. Every other run is a backfill's."""

    def __init__(self, seed, folder, demand, keys, **options):
        super().__init__(seed, folder, demand, **options)
        self.policies = file.of_keys(file.merged(POLICY, keys), "dex.yml")

    def policy_of(self, key):
        is_critical = key.dag_id.startswith("critical")
        labels = Labels(
            key.task_id, ("critical",) * is_critical, run_type="scheduled" if is_critical else "backfill"
        )
        return self.policies.policy(key.dag_id, "snowflake_default", labels)


class StarvedDay(SharedDay):
    """Backfills ask for three times the budget. Critical runs come at any time, and together fit the set-aside."""

    def __init__(self, seed, folder, set_aside=SET_ASIDE):
        keys = (
            {"budget": {"set_aside": [{"tags": "critical", "amount": f"{set_aside} credits"}]}}
            if set_aside
            else {}
        )
        super().__init__(seed, folder, 3.0, keys, ends=MIDNIGHT - 6 * 3600)
        rnd, left = self.random, SET_ASIDE
        for number in range(12):
            warehouse, due = rnd.choice(list(WAREHOUSES)), rnd.uniform(self.began, self.ends)
            tasks = [[rnd.choice([2, 20, 200]) * rnd.uniform(0.3, 1.2) for _ in range(2)] for _ in range(3)]
            settings = self.account.warehouses[warehouse].settings
            seconds = sum(map(sum, tasks)) + LEASE + settings.auto_suspend + SUSPEND_CHECK
            if (most := seconds * settings.max_cluster_count * settings.rate / 3600) <= left:
                left -= most
                self.planned += [
                    Planned(TaskKey(f"critical{number}", "run", f"task_{task}", -1, 1), warehouse, due, each)
                    for task, each in enumerate(tasks)
                ]

    def figures(self):
        critical = [task for task in self.tasks if task.key.dag_id.startswith("critical")]
        entries = reading.find(self.ledger.database)
        common = sum(entry["credits"] for entry in entries if not entry["dag_id"].startswith("critical"))
        return {
            "critical tasks": len(critical),
            "critical tasks refused, stopped or kept waiting": sum(
                bool(t.refusal) or t.waited > 2 for t in critical
            ),
            "demand": self.planned_bill / BUDGET,
            "common part used": common / (BUDGET - SET_ASIDE),
            "common part used, less what no cap reaches": (common - self.uncapped) / (BUDGET - SET_ASIDE),
            "budget used, less what no cap reaches": (self.bill - self.uncapped) / BUDGET,
        }


class GrantedDay(StarvedDay):
    """With no set-aside, each critical run has a grant of far more than it needs."""

    def __init__(self, seed, folder):
        super().__init__(seed, folder, set_aside=0)
        for key in {each.key for each in self.planned if each.key.task_id == "task_0"}:
            if key.dag_id.startswith("critical"):
                budgets = shared_budgets(self.policy_of(key), key, self.began)
                raises = [
                    top_ups.Raise.of(b, f"{BUDGET} credits", None, only_run=True) for b in budgets if b.period
                ]
                top_ups.top_up(self.ledger, raises, top_ups.Signature("ann", "why", self.began, key))

    def figures(self):
        figures = super().figures()
        for name in [name for name in figures if name.startswith("common part")]:
            figures[name] *= (BUDGET - SET_ASIDE) / BUDGET
        return figures


class Backfill(SharedDay):
    """Steady dates at five credits a night, 16 runs at a time. A task looks, sleeps and leaves as on a worker."""

    def __init__(self, seed, folder, dates=DATES):
        budget = {"limit": f"{A_NIGHT} credits", "per": "day", "run_types": "backfill", "on_refusal": "wait"}
        super().__init__(seed, folder, 0, {"budgets": {"backfill": budget}, "waiting": {"every": "15m"}})
        self.warehouse, self.seconds = self.random.choice([("XS", 3600), ("WIDE", 900), ("XL", 120)])
        self.planned, self._dates = [], iter(range(dates))

    def run(self):
        for _ in range(ACTIVE_RUNS):
            self.world.spawn(self._next_dates, self.random.uniform(0, 3))
        return super().run()

    def _next_dates(self):
        for date in self._dates:
            key, since, rnd = (
                TaskKey("history", f"backfill__{date:03}", "load", -1, 1),
                self.world.now,
                self.random,
            )
            look = Look(self.policy_of(key), key, since, Amount(2 * 3600), self.warehouse)
            while True:
                now = self.world.now
                waiter, obstacle = look.take(
                    self.ledger, [each.at(now) for each in self.policies.budgets], now
                )
                self.world.sleep(max(0, waiter.next_look - now) + rnd.uniform(1, 5))
                if not obstacle:
                    break
            lengths = (self.seconds * part * rnd.uniform(0.9, 1.1) for part in (0.7, 0.3))
            script = [f"insert into u select a from t where b = {each:.3f}" for each in lengths]
            self.tasks.append(task := DriverTask(self, key, script, 2 * 3600, self.warehouse))
            task.run()
            waiters.leave(self.ledger.database, key)

    def figures(self):
        by_day = Counter()
        for entry in reading.find(self.ledger.database):
            by_day[entry["opened_at"] // 86400] += entry["credits"]
        rate = self.account.warehouses[self.warehouse].settings.rate
        stopped = sum(query.end - query.start for query in self.stopped_statements()) * rate / 3600
        return {
            "dates that started": len(self.tasks),
            "dates that failed": sum(bool(task.refusal) for task in self.tasks),
            "days": len(by_day),
            "most of a night's budget used": max(by_day.values()) / A_NIGHT,
            "share of the spend that was stopped": stopped / sum(by_day.values()),
        }


def played(kind, seeds):
    """Each figure, as a list with one value for each seed."""
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            found = [kind(seed, folder).run().figures() for seed in seeds]
    finally:
        logging.disable(logging.NOTSET)
    return {name: [each[name] for each in found] for name in found[0]}


starved = partial(played, StarvedDay)
starved_with_no_set_aside = partial(played, partial(StarvedDay, set_aside=0))
granted = partial(played, GrantedDay)
backfills = partial(played, Backfill)

if __name__ == "__main__":
    for name, values in globals()[sys.argv[1]](range(*map(int, sys.argv[2:]))).items():
        print(f"{name}: from {min(values):.4g} to {max(values):.4g}, in all {sum(values):.6g}")
