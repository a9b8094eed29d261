"""Days shaped like production: 32 slots, three warehouses at AUTO_SUSPEND 600, ceilings of hours, and a midnight.

python -m tests.simulation.production fits 1000
"""

import dataclasses
import heapq
import logging
import sys
import tempfile
from collections import Counter
from functools import partial

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.policy.model import Policy
from airflow_dex.sandbox.warehouses.replay import Work, replay
from tests.simulation.schedule import Schedule
from tests.simulation.tasks import ApiTask, ContainerTask, DeferredTask, DriverTask, GraphTask
from tests.simulation.world import NOON

SLOTS, BUDGET, MIDNIGHT = 32, 40.0, NOON + 43_200
"""The day's budget is in credits. The three warehouses' tails together cost 3.5."""

WAREHOUSES = {"XS": ("X-Small", 1), "WIDE": ("Medium", 10), "XL": ("X-Large", 1)}
"""Other people use XS too."""

POLICY = {
    "snowflake": {"warehouse": "XS", "other_warehouses": ["WIDE", "XL"]},
    "budget": {"session_ceiling": f"{BUDGET} credits", "run_ceiling": f"{BUDGET} credits"},
    "budgets": {"all": {"limit": f"{20 * BUDGET} credits", "per": "month"}},
}
WATCHED = [*[DriverTask] * 16, ApiTask, *[DeferredTask] * 3]
WITH_DELEGATED = [*WATCHED, ContainerTask, GraphTask]


@dataclasses.dataclass
class Planned:
    key: TaskKey
    warehouse: str
    due: float
    seconds: list


class Day(Schedule):
    """`demand` is the bill before midnight, if nothing is stopped, as a share of the budget."""

    def __init__(self, seed, folder, demand, kinds=WATCHED, ends=MIDNIGHT + 1800):
        super().__init__(seed, folder)
        self.world.now = self.began = ends - max(1, demand) * 4 * 3600
        self.calm()
        self.policy, self.kinds, self.ends = Policy.model_validate(POLICY), kinds, ends
        account = self.account
        account.readings["columns"], account.inherited_timeout, account.planned_bytes = "all", None, None
        account.timing = dataclasses.replace(account.timing, suspend_check=30)
        account.warehouses.clear()
        for name, (size, clusters) in WAREHOUSES.items():
            account.add_warehouse(name, size, 600, clusters, concurrency=4)
        self._visits = list(self._other_peoples_queries())
        self.planned, self.planned_bill, self._busy, self._queue = [], 0, 0, []
        self.planned_until, self.most_at_once = float("inf"), 0
        self._plan(demand * BUDGET)

    def run(self):
        self.visitors = self.account.log_in(3600)
        for start, end in self._visits:
            sql = f"insert into v select {end - start:.3f}"
            self.world.spawn(lambda sql=sql: self.account.submit(self.visitors, sql), start - self.began)
        for planned in self.planned:
            self.world.spawn(lambda planned=planned: self._in_a_slot(planned), planned.due - self.began)
        self.world.run()
        return self

    @property
    def bill(self):
        """The credits that gated work has added to the meter."""
        metered = sum(each.credits(self.world.now + 3600) for each in self.account.warehouses.values())
        return metered - self._credits("XS", self._visits)

    @property
    def uncapped(self):
        """The credits of what the docs list as beyond any cap: each cycle's suspend check, and late scale-ins."""
        now, timing = self.world.now + 3600, self.account.timing
        credits = 0
        for warehouse in self.account.warehouses.values():
            cycles = sum(event == "RESUME_WAREHOUSE" for _, event, _ in warehouse.events(now))
            extra = len(warehouse.billed_spans(now)) - cycles
            seconds = cycles * (timing.suspend_check + timing.resume) + extra * (timing.scale_in - 120)
            credits += seconds * warehouse.settings.rate / 3600
        return credits

    def wrongs(self, delegated=False):
        """The tasks that were stopped, refused or kept waiting."""
        tasks = [task for task in self.tasks if task.is_delegated == delegated]
        return Counter(
            task.refusal.code if task.refusal else "waited"
            for task in tasks
            if task.refusal or task.waited > 2
        )

    def stopped_statements(self):
        return [query for task in self.tasks for query in task.queries if query.used and not query.ok]

    def _in_a_slot(self, planned):
        if self.world.now > self.planned_until:
            return
        if self._busy == SLOTS:
            self._queue.append(planned)
            return
        self._busy += 1
        self.most_at_once = max(self.most_at_once, self._busy)
        kind, rnd = self.random.choice(self.kinds), self.random
        seconds = [sum(planned.seconds)] if kind in (ApiTask, DeferredTask) else planned.seconds
        script = [
            f"insert into u select a from t_{planned.key.dag_id} where b = {each:.3f}" for each in seconds
        ]
        budget = rnd.choice([2, 4]) * 3600
        if kind is GraphTask:  # Its own timeouts must fit, and nobody would set them to hours.
            budget = len(script) * (2 * max(seconds) + 30)
        self.tasks.append(task := kind(self, planned.key, script, budget, planned.warehouse))
        task.run()
        self._busy -= 1
        if self._queue:
            self.world.spawn(partial(self._in_a_slot, self._queue.pop(0)))

    def _other_peoples_queries(self):
        at = self.began - 0.001
        while (at := at + self.random.expovariate(1 / 120)) < self.ends + 3600:
            yield at, at + self.random.choice([1, 5, 20])

    def _plan(self, credits):
        """DAG runs of short tasks, one with more than there are slots; then long tasks, up to these credits."""
        rnd = self.random
        runs = [
            ("WIDE", 36, 20),
            *((rnd.choice(list(WAREHOUSES)), rnd.choice([1, 3, 8]), 20) for _ in range(8)),
        ]
        runs += [("XS", 1, 2)] * 10
        runs += [
            (rnd.choice(["XL", "XL", "XL", "WIDE"]), 1, seconds)
            for seconds in (2400, 900, 200)
            for _ in range(int(credits / 3))
        ]
        for number, (warehouse, size, seconds) in enumerate(runs):
            due = rnd.uniform(self.began, self.ends)
            run = [
                Planned(
                    TaskKey(f"dag{number}", "run", f"task_{task}", -1, 1),
                    warehouse,
                    due + rnd.uniform(0, 3),
                    [seconds * rnd.uniform(0.3, 1.2) for _ in range(rnd.randint(1, 2))],
                )
                for task in range(size)
            ]
            if (bill := self._planned_bill([*self.planned, *run])) <= credits and (
                size > 1 or seconds < 20 or bill > self.planned_bill + seconds / 1000
            ):
                self.planned, self.planned_bill = [*self.planned, *run], bill

    def _planned_bill(self, planned):
        slots, spans = [0.0] * SLOTS, {name: [] for name in WAREHOUSES}
        for each in sorted(planned, key=lambda each: each.due):
            start = max(each.due, heapq.heappop(slots))
            heapq.heappush(slots, end := start + sum(each.seconds))
            spans[each.warehouse] += [(start, min(end, MIDNIGHT))] if start < MIDNIGHT else []
        spans["XS"] += self._visits
        return sum(self._credits(*each) for each in spans.items()) - self._credits("XS", self._visits)

    def _credits(self, name, spans):
        settings = self.account.warehouses[name].settings
        work = [Work(start, end, settings) for start, end in spans]
        return replay(name, work, self.account.timing).credits(self.ends + 86_400) if work else 0


def days(seeds, *arguments, prepare=lambda day: None, **options):
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            for seed in seeds:
                prepare(day := Day(seed, folder, *arguments, **options))
                yield day.run()
    finally:
        logging.disable(logging.NOTSET)


def fits(seeds, kinds=WATCHED):
    """With a bill of up to 90% of the budget."""
    figures = Counter()
    for day in days(seeds, 0.9, kinds):
        figures.update(
            days=1, tasks=len(day.tasks), planned_percent=100 * day.planned_bill / BUDGET / len(seeds)
        )
        figures.update(
            delegated_tasks=sum(task.is_delegated for task in day.tasks), wrong_days=bool(day.wrongs())
        )
        figures.update({f"wrong: {code}": count for code, count in day.wrongs().items()})
        figures.update(
            {f"wrong, delegated: {code}": count for code, count in day.wrongs(delegated=True).items()}
        )
    return figures


def fits_with_delegated(seeds):
    return fits(seeds, WITH_DELEGATED)


def twice(seeds):
    """The least and the most of the budget that was used, with twice as much demand, all before midnight."""
    played = days(seeds, 2.0, ends=MIDNIGHT - 6 * 3600)
    used = [
        (day.bill / BUDGET, (day.bill - day.uncapped) / BUDGET, day.planned_bill / BUDGET) for day in played
    ]
    return {
        name: (min(each), max(each))
        for name, each in zip(("used", "capped", "demand"), zip(*used, strict=True), strict=True)
    }


if __name__ == "__main__":
    print(globals()[sys.argv[1]](range(*map(int, sys.argv[2:]))))
