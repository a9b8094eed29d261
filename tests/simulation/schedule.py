"""One random day of tasks through the real gate and ledger, and what must be true at its end.

python -m tests.simulation.schedule 10000
"""

import itertools
import logging
import random
import re
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

from airflow_dex.billing.amounts import Amount
from airflow_dex.billing.budgets import Work
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate.gate import Gate
from airflow_dex.gate.link import Link
from airflow_dex.gate.session import Reply, Rules
from airflow_dex.ledger import reading, schema
from airflow_dex.ledger.ledger import Ledger
from airflow_dex.ledger.outbox import Outbox
from airflow_dex.policy.model import Policy
from tests.simulation.world import NOON, Query, Warehouse, World, WorldClock, WorldControl

TOLERANCE = 0.25
"""Seconds a window: the gate times a statement from outside, a round trip wider than the server does."""


@cache
def _ledger():
    return Ledger("sqlite://")


class UnreliableLedger:
    """The real ledger, behind a network that fails, repeats itself, and takes its time."""

    def __init__(self, schedule, step):
        self._schedule, self._step, self.database = schedule, step, schedule.ledger.database

    def __getattr__(self, name):
        schedule, method = self._schedule, getattr(self._schedule.ledger, name)

        def call(*args, **kwargs):
            self._step()
            if schedule.outage[0] <= schedule.world.now < schedule.outage[1]:
                raise DexRefusal("ledger_unreachable", "down")
            result = method(*args, **kwargs)
            self._step()
            if name == "settle" and schedule.faults and schedule.random.random() < 0.2:
                method(*args, **kwargs)
            if schedule.faults and schedule.random.random() < 0.02:
                raise DexRefusal("ledger_unreachable", "the answer was lost")
            return result

        return call


class Schedule:
    def __init__(self, seed, folder):
        self.random = rnd = random.Random(seed)
        self.world, self.ledger, self.outbox = World(), _ledger(), Outbox(Path(folder) / str(seed))
        with self.ledger.database.writing() as connection:
            for table in schema.metadata.sorted_tables:
                connection.execute(table.delete())
        tails = [rnd.choice([1, 5, 10, 30, 60, 120, 600]) for _ in range(2)]
        self.warehouses = {
            "XS": Warehouse("XS", "X-Small", 1, tails[0]),
            "L": Warehouse("L", "Large", 8, tails[1]),
        }
        tail = max(tails)
        self.limits = {
            "day": tail + rnd.uniform(60, 900),
            "run": rnd.choice([1, 8]) * (tail + rnd.uniform(60, 400)) / 3600,
            "finance": tail + rnd.uniform(60, 500),
        }
        self.policy = Policy.model_validate(
            {
                "snowflake": {"warehouse": "XS", "other_warehouses": ["L"]},
                "budget": {
                    "session_ceiling": self.limits["day"],
                    "run_ceiling": Amount(self.limits["run"], "credits"),
                    "max_wait": rnd.choice([0, 5, 20]),
                },
                "budgets": {
                    "finance": {"limit": self.limits["finance"], "per": "month", "dags": ["finance*"]}
                },
            }
        )
        self.faults = rnd.random() < 0.7
        start = NOON + rnd.uniform(0, 200)
        self.outage = (start, start + rnd.uniform(1, 120)) if self.faults and rnd.random() < 0.4 else (0, 0)
        self.ids, self.seen, self.problems = itertools.count(1), Counter(), []

    def run(self):
        rnd = self.random
        spread = rnd.choice([2, 60, 400])
        for number in range(rnd.randint(2, 9)):
            work = Work(
                rnd.choice(["finance", "sales"]), rnd.choice(["run_1", "run_2"]), f"task_{number}", -1, 1
            )
            self.world.spawn(lambda work=work: self.task(work), rnd.uniform(0, spread))
        self.world.run()
        self.finish()
        return self

    def task(self, work, statements=None):
        rnd, world = self.random, self.world
        steps_left = rnd.randint(1, 45) if self.faults and rnd.random() < 0.3 else -1

        def step():
            nonlocal steps_left
            world.sleep(rnd.uniform(0.001, 0.02))
            steps_left -= 1
            if steps_left == 0:
                self.seen["crash"] += 1
                if work.try_number < 3 and rnd.random() < 0.5:
                    retry = Work(work.dag_id, work.run_id, work.task_id, -1, work.try_number + 1)
                    world.spawn(lambda: self.task(retry), rnd.uniform(1, 100))
                world.die()

        clock = WorldClock(world, skew=rnd.uniform(-300, 300))
        gate = Gate(work, lambda: UnreliableLedger(self, step), self.outbox, clock=clock)
        gate.new_id = gate.desk.new_id = lambda: str(next(self.ids))
        gate.watchdog.start = lambda: None  # Its threads live in real time; its work is done below.
        control = WorldControl(world, self.warehouses, step, rnd.choice([None, 10 ** rnd.randint(3, 11)]))
        budget = rnd.choice([3, 20, 90, 900])
        link = Link(self.policy, control, clock)
        session = gate.login(Rules(link, "write", Amount(budget)), None, {})
        session.id = next(self.ids)
        server = {"timeout": session.timeout, "warehouse": "XS", "ran": 0.0, "statements": 0}

        def send(sql, _):
            step()
            ok = True
            if timeout := re.search(r"TIMEOUT_IN_SECONDS = (\d+)", sql):
                server["timeout"] = int(timeout[1]) or 604800
            elif sql.startswith("use warehouse"):
                server["warehouse"] = sql.split()[-1].strip('"')
            elif sql.startswith(("select", "insert")):
                needs = float(sql.split()[-1])
                ok, seconds = needs <= server["timeout"], min(needs, server["timeout"])
                self.warehouses[server["warehouse"]].queries.append(
                    Query(session.id, world.now, world.now + seconds)
                )
                server["ran"] += seconds
                if server["ran"] > budget + 0.25:
                    self.problems.append(f"overspent: {work.task_id} ran {server['ran']} of {budget}")
                step()
                world.sleep(seconds)
            step()
            return Reply(ok, str(next(self.ids)))

        try:
            for sql in statements or self.script():
                if isinstance(sql, str):
                    gate.execute(session, sql, send)
                    continue
                for _ in range(4):
                    world.sleep(sql / 4)
                    with suppress(DexRefusal):
                        gate.watchdog.tend_windows()
            self.seen["success"] += 1
        except DexRefusal as refusal:
            self.seen[refusal.code] += 1
        gate.close()

    def script(self):
        """Statements, each ending in the seconds that it needs, and pauses."""
        rnd = self.random
        if rnd.random() < 0.2:
            yield "begin"
        for _ in range(rnd.randint(1, 4)):
            if rnd.random() < 0.25:
                yield f"use warehouse {rnd.choice(['XS', 'L'])}"
            seconds = rnd.choice([0.05, 1, 8, 40, 5000]) * rnd.uniform(0.5, 1.5)
            yield f"{rnd.choice(['select', 'insert into u select'])} a from t{rnd.randint(1, 3)} where b = {seconds:.3f}"
            if rnd.random() < 0.3:
                yield rnd.choice([0.5, 4, 25, 90])

    def finish(self):
        """Long after, the next admission finds what the dead left behind."""
        self.world.now += 3600
        self.faults, self.outage = False, (0, 0)
        self.outbox.deliver(self.ledger, self.world.now)
        self.policy = self.policy.model_copy(
            update={"budget": self.policy.budget.model_copy(update={"session_ceiling": Amount(0)})}
        )
        for name in self.warehouses:
            self.world.spawn(
                lambda name=name: self.task(
                    Work("last", "run"), [f"use warehouse {name}", "select a from z where b = 1"]
                )
            )
        self.world.run()

        entries = list(reading.find(self.ledger.database))
        slack = TOLERANCE * (1 + sum(entry["kind"] != "refusal" for entry in entries))
        spent = defaultdict(float)
        for entry in entries:
            spent["day", ""] += entry["billed_seconds"]
            spent["finance", ""] += entry["billed_seconds"] * (entry["dag_id"] == "finance")
            spent["run", entry["dag_id"] + entry["run_id"]] += entry["credits"]
        spent["day", "meter"] = sum(warehouse.metered() for warehouse in self.warehouses.values())
        for (budget, which), amount in spent.items():
            if amount > self.limits[budget] + 1e-6:
                self.problems.append(f"overspent: {budget} {which} is {amount}, over {self.limits[budget]}")

        corrected = {entry["window_id"] for entry in entries if entry["code"] == "late_settlement"}
        presumed = [e for e in entries if e["kind"] == "expiry" and e["window_id"] not in corrected]
        self.seen.update(expired=len(presumed), corrected=len(corrected))
        for name, warehouse in self.warehouses.items():
            billed = sum(entry["billed_seconds"] for entry in entries if entry["warehouse"] == name)
            most = sum(
                max(60, e["reserved_seconds"] + warehouse.auto_suspend)
                for e in presumed
                if e["warehouse"] == name
            )
            if billed < warehouse.metered() - slack:
                self.problems.append(f"lost: {name} was billed {billed} and metered {warehouse.metered()}")
            if billed > warehouse.metered() + most + slack:
                self.problems.append(f"doubled: {name} was billed {billed} and metered {warehouse.metered()}")
        if left := self.ledger.open_windows():
            self.problems.append(f"left behind: {left}")


def simulate(seeds):
    """The problems by seed, and how often each thing happened."""
    problems, seen = {}, Counter()
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            for seed in seeds:
                schedule = Schedule(seed, folder).run()
                seen += schedule.seen
                if schedule.problems:
                    problems[seed] = schedule.problems
    finally:
        logging.disable(logging.NOTSET)
    return problems, seen


if __name__ == "__main__":
    found, happened = simulate(range(*map(int, sys.argv[1:])))
    print(dict(happened), f"{len(found)} schedules with problems", *found.items(), sep="\n")
    sys.exit(bool(found))
