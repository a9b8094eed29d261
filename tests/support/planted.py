"""Two weeks of made-up work, with one cause of a higher bill planted in the second."""

import random
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.ledger import reuses
from airflow_dex.core.policy.in_force import InForce, Source
from airflow_dex.tools.demo import history
from airflow_dex.ui.page import Page
from airflow_dex.ui.place import Place
from tests.ui.support import User, words

DAY, WEEK = 86400, 7 * 86400
MONDAY = datetime(2001, 1, 1, tzinfo=UTC).timestamp()

CAUSES = {
    "runs": "More runs",
    "sql": "Changed SQL",
    "bytes": "More bytes read",
    "size": "A larger warehouse",
    "idle": "More idle time",
    "retries": "More retries",
    "reuse": "Less reuse",
}
NO_CAUSES = ("nothing", "slower")
"""In the second, a model takes longer, and nothing that the gate sees has changed with it."""

_POLICY = InForce({"": Source("dex.yml", b"snowflake: {credit_price_usd: 3}")})
_FALLS = "Fewer runs|Fewer bytes read|A smaller warehouse|Less idle time|Fewer retries|More reuse"
_NAMED = re.compile(f"({'|'.join(CAUSES.values())}|{_FALLS}):|No cause is known")


@dataclass(frozen=True)
class Dag:
    name: str
    seconds: tuple
    """Of each model, which run one after another."""
    hour: float
    runs_a_day: int
    reused: float = 0.0
    failing: float = 0.0
    slower: float = 1.0
    """For its first model. Likewise the next two."""
    more_bytes: float = 1.0
    sql: str = "a"


def plant(ledger, case, cause):
    """Fill the case's own two weeks. Two or three DAGs share a warehouse, and every time varies by about 15%."""
    rng, start = random.Random(f"{cause} {case}"), MONDAY + 3 * case * WEEK
    dags = [
        Dag(
            f"dag_{n}",
            tuple(rng.uniform(20, 300) for _ in range(rng.randint(2, 4))),
            rng.uniform(0, 2),
            rng.randint(1, 2),
        )
        for n in range(rng.randint(2, 3))
    ]
    size, tail = rng.choice([1, 2, 4]), 60 if cause == "idle" else rng.choice([60, 300, 600])
    if cause == "reuse":
        dags[0] = replace(dags[0], reused=rng.uniform(0.5, 0.8))
    factor = rng.uniform(2, 6)
    planted = {
        "runs": {"runs_a_day": dags[0].runs_a_day * rng.randint(2, 3)},
        "sql": {"slower": factor, "sql": "b"},
        "bytes": {"slower": factor ** rng.uniform(0.8, 1.1), "more_bytes": factor},
        "retries": {"failing": rng.uniform(0.4, 0.9)},
        "reuse": {"reused": rng.uniform(0, 0.15)},
        "slower": {"slower": factor},
    }
    later = [replace(dags[0], **planted.get(cause, {})), *dags[1:]]
    larger = rng.choice([2, 4]) if cause == "size" else 1
    quicker, longer_tail = larger ** rng.uniform(0, 0.6), rng.choice([300, 600]) if cause == "idle" else tail
    begins = 7 + rng.randint(0, 2)
    for days, its, speed, settings in (
        (range(begins), dags, 1, {"size": size, "tail": tail}),
        (range(begins, 14), later, quicker, {"size": size * larger, "tail": longer_tail}),
    ):
        tasks, saved = [], []
        for day in days:
            for dag in its:
                _run_for_a_day(rng, dag, start + day * DAY, speed, tasks, saved)
        history.run(ledger, tasks, **settings)
        with ledger.database.transaction() as batch:
            reuses.add(batch, (each._replace(credits=each.seconds * size / 3600) for each in saved))


def named(ledger, case):
    """List the causes that the overview names for the case's second week, in order. An unknown one is empty."""
    week = MONDAY + (3 * case + 1) * WEEK
    place = Place(period=f"{datetime.fromtimestamp(week, UTC):%G-W%V}")
    return _NAMED.findall(words(Page(ledger, place, User(), _POLICY, week + 9 * DAY), "changes.html"))


def is_right(cause, found):
    return found[:1] == [CAUSES[cause]] if cause in CAUSES else not any(found)


def _run_for_a_day(rng, dag, midnight, speed, tasks, saved):
    for run in range(dag.runs_a_day):
        at = midnight + 3600 * (dag.hour + 20 * run / dag.runs_a_day)
        key = TaskKey(dag.name, f"run_{at:.0f}", try_number=1)
        for n, usual in enumerate(dag.seconds):
            key, model = replace(key, task_id=f"task_{n}", try_number=1), f"model.{dag.name}.m{n}"
            seconds = usual * rng.lognormvariate(0, 0.15) / speed * (1 if n else dag.slower)
            if rng.random() < dag.reused:
                saved.append(reuses.Saved(key, at, model, "W", 1, seconds, 0))
                continue
            scanned = int(1e7 * usual * rng.lognormvariate(0, 0.05) * (1 if n else dag.more_bytes))
            task = history.Task(
                at, seconds, key, model, fingerprint=f"{n}{'a' if n else dag.sql}", bytes=scanned
            )
            if rng.random() < dag.failing:
                tasks.append(replace(task, seconds=(failed := seconds * rng.uniform(0.5, 1))))
                task = replace(task, start=at + failed + 300, task_key=replace(key, try_number=2))
            tasks.append(task)
            at = task.start + seconds + rng.uniform(2, 10)
