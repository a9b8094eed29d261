"""One random day of tasks through the real gate and ledger, under a random reading of each assumption.

python -m tests.simulation.schedule 10000
"""

import itertools
import logging
import random
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.ledger import reading, schema
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.outbox import Outbox
from airflow_dex.core.policy.model import Policy
from tests.simulation import invariants
from tests.simulation.account import Account
from tests.simulation.network import Network
from tests.simulation.tasks import (
    ApiTask,
    ContainerTask,
    DeferredTask,
    DriverTask,
    GraphTask,
    ThreadedTask,
    WatcherTask,
)
from tests.simulation.world import NOON, World

KINDS = [*[DriverTask] * 4, ThreadedTask, WatcherTask, ApiTask, DeferredTask, GraphTask, ContainerTask]


@cache
def _ledger():
    return Ledger("sqlite://")


class Schedule:
    def __init__(self, seed, folder, readings=None):
        self.random = rnd = random.Random(seed)
        self.began = rnd.choice([NOON, NOON, NOON + 43_200 - rnd.uniform(0, 200)])
        self.world, self.ledger, self.outbox = World(self.began), _ledger(), Outbox(Path(folder) / str(seed))
        with self.ledger.database.writing() as connection:
            for table in schema.metadata.sorted_tables:
                connection.execute(table.delete())
        self.account = Account(self.world, rnd, readings)
        self.setting = rnd.choice(["plain", "plain", "plain", "visitors", "suspends", "clusters"])
        clusters = 3 if self.setting == "clusters" else 1
        tails = [rnd.choice([1, 5, 10, 30, 60, 120, 600]) for _ in range(2)]
        self.account.add_warehouse("XS", "X-Small", tails[0], clusters)
        self.account.add_warehouse("L", "Large", tails[1])
        tail = max(tails) * clusters
        self.limits = {
            "day": tail + rnd.uniform(60, 900) * clusters,
            "run": rnd.choice([1, 8]) * (tail + rnd.uniform(60, 400) * clusters) / 3600,
            "finance": tail + rnd.uniform(60, 500) * clusters,
        }
        # Drawn apart, so that a seed's other draws do not depend on it.
        share = random.Random(-seed).choice([0, 0, 0.3, 0.7])
        self.set_aside = share * self.limits["day"]
        self.policy = Policy.model_validate(
            {
                "snowflake": {"warehouse": "XS", "other_warehouses": ["L"]},
                "budget": {
                    "session_ceiling": self.limits["day"],
                    "set_aside": [{"dags": "finance", "amount": f"{share:.0%}"}] if share else [],
                    "run_ceiling": Amount(self.limits["run"], "credits"),
                    "max_wait": rnd.choice([0, 5, 20]),
                },
                "budgets": {
                    "finance": {"limit": self.limits["finance"], "per": "month", "dags": ["finance*"]}
                },
            }
        )
        self.faults, self.slow = rnd.random() < 0.7, rnd.random() < 0.25
        start = self.began + rnd.uniform(0, 200)
        self.outage = (start, start + rnd.uniform(1, 120)) if self.faults and rnd.random() < 0.4 else (0, 0)
        self.network = Network.drawn(self.world, rnd) if rnd.random() < 0.6 else Network(self.world, rnd)
        self.planned_outage = self.outage[1] - self.outage[0]
        self.ids, self.seen, self.problems = itertools.count(1), Counter(), []
        self.tasks, self.workers, self.triggerers = [], [], []
        self.sent, self.suspends, self.visitors = [], Counter(), None

    def run(self):
        rnd = self.random
        spread = rnd.choice([2, 60, 400])
        for number in range(rnd.randint(2, 9)):
            task_key = TaskKey(
                rnd.choice(["finance", "sales"]), rnd.choice(["run_1", "run_2"]), f"task_{number}", -1, 1
            )
            self.start(task_key, rnd.uniform(0, spread), kind=rnd.choice(KINDS))
        for _ in range(rnd.randint(1, 3) if self.setting in ("visitors", "suspends") else 0):
            self.world.spawn(
                self._visit if self.setting == "visitors" else self._suspend, rnd.uniform(0, spread + 40)
            )
        self.world.run(until=self.began + 100_000)
        self.finish()
        return self

    def policy_of(self, task_key):
        return self.policy

    def start(self, task_key, delay, script=None, budget=None, kind=DriverTask, warehouse=None):
        rnd = self.random
        task = kind(
            self, task_key, script or self.script(), budget or rnd.choice([3, 20, 90, 900]), warehouse
        )
        self.tasks.append(task)
        self.world.spawn(task.run, delay)
        worker = task.worker
        if self.faults and rnd.random() < 0.1:
            self.world.spawn(lambda: worker.freeze(rnd.choice([25, 25, 120])), delay + rnd.uniform(0, 10))
        if self.faults and rnd.random() < 0.2:
            self.world.spawn(worker.expire_session, delay + rnd.uniform(0, 10))
        return task

    def script(self):
        """Requests, and pauses between them."""
        rnd = self.random

        def statement(verb=None):
            seconds = rnd.choice([0.05, 1, 8, 40, 5000]) * rnd.uniform(0.5, 1.5)
            verb = verb or rnd.choice(["select", "insert into u select"])
            return f"{verb} a from t{rnd.randint(1, 3)} where b = {seconds:.3f}"

        if rnd.random() < 0.2:
            yield "begin"
        for _ in range(rnd.randint(1, 4)):
            if rnd.random() < 0.25:
                yield f"use warehouse {rnd.choice(['XS', 'L'])}"
            kind, writes = rnd.random(), "; ".join(statement("insert into u select") for _ in range(2))
            if kind < 0.08:
                yield f"begin; {writes}; commit"
            elif kind < 0.12:
                yield f"execute immediate $$ begin {writes}; end $$"
            elif kind < 0.15:
                yield "show tables; show views"
            else:
                self.sent.append(rnd.choice(self.sent) if self.sent and kind < 0.3 else statement())
                yield self.sent[-1]
            if rnd.random() < 0.3:
                yield rnd.choice([0.5, 4, 25, 90])

    def unused_requests(self, name):
        """How many billed requests were answered with no warehouse."""
        return sum(q.warehouse == name and q.billed and not q.used for q in self.account.queries)

    def calm(self):
        """No more faults."""
        self.faults, self.slow, self.outage = False, False, (0, 0)
        self.network = Network(self.world, self.random)

    def finish(self):
        """Long after, the next admission finds what the dead left behind."""
        self.world.now += 3600
        self.seen += self.network.seen
        self.calm()
        self.outbox.deliver(self.ledger, self.world.now)
        self.policy = self.policy.model_copy(
            update={
                "budget": self.policy.budget.model_copy(
                    update={"session_ceiling": Amount(0), "set_aside": ()}
                )
            }
        )
        for name in self.account.warehouses:
            self.start(TaskKey("last", "run"), 0, [f"use warehouse {name}", "select a from z where b = 1"])
        self.world.run()
        self.seen.update([self.setting, *(f"{name}={each}" for name, each in self.account.readings.items())])
        self.problems += invariants.problems(self, list(reading.find(self.ledger.database)))

    def _visit(self):
        self.visitors = self.visitors or self.account.log_in(3600)
        self.account.submit(self.visitors, f"insert into v select {self.random.choice([1, 20, 200])}")

    def _suspend(self):
        name = self.random.choice(["XS", "L"])
        self.suspends[name] += self.account.suspend(name)


class _Errors(logging.Handler):
    """The watchdog logs a fault of its own, and goes on."""

    def __init__(self):
        super().__init__()
        self.found = []

    def emit(self, record):
        self.found.append(f"logged: {self.format(record)}")


def simulate(seeds):
    """The problems by seed, and how often each thing happened."""
    problems, seen = {}, Counter()
    logging.disable(logging.WARNING)
    logging.getLogger("airflow_dex").addHandler(errors := _Errors())
    try:
        with tempfile.TemporaryDirectory() as folder:
            for seed in seeds:
                schedule = Schedule(seed, folder).run()
                seen += schedule.seen
                if schedule.problems or errors.found:
                    problems[seed], errors.found = schedule.problems + errors.found[:1], []
    finally:
        logging.disable(logging.NOTSET)
        logging.getLogger("airflow_dex").removeHandler(errors)
    return problems, seen


if __name__ == "__main__":
    found, happened = simulate(range(*map(int, sys.argv[1:])))
    print(dict(happened), f"{len(found)} schedules with problems", *found.items(), sep="\n")
    sys.exit(bool(found))
