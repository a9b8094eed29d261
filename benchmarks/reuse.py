"""A week of hourly dbt runs, in simulated time: stock Cosmos, the gate with reuse and targets, and a perfect skipper.

The gate and its ledger are the real ones. The tables are in memory, and the bill is the sandbox's meter.
"""

from __future__ import annotations

import argparse
import logging
import math
import random
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

from tests.reuse import runs, tables
from tests.reuse.runs import Node, Run, Stage
from tests.simulation.world import Process

HOURS, THREADS, AUTO_SUSPEND, SUSPEND_CHECK = 168, 4, 60, 30
EVERY = {"HOURLY": 1, "DAILY": 24, "WEEKLY": 168}
"""Three sources change at each of these intervals, in hours."""

_DBT_TAKES = 0.2
"""Seconds that dbt itself spends on a node."""


def project(seed: int = 1) -> list[Node]:
    """9 views on the sources, 45 tables, 6 incremental models and 30 tests.

    A third of the models belong to each interval. One in five also reads a model of another, and so changes as often
    as that does. They take from 2 s to 4 min, and tests from 1 to 10 s, evenly on a logarithmic scale.
    """
    rnd = random.Random(seed)

    def seconds(least: float, most: float) -> float:
        return round(math.exp(rnd.uniform(math.log(least), math.log(most))), 1)

    areas = {area: [Node(f"STG_{area}_{n}", "view", (f"{area}_{n}",)) for n in range(3)] for area in EVERY}
    for number in range(17):
        for area, nodes in areas.items():
            parents = rnd.sample(nodes, rnd.randint(1, 2))
            if rnd.random() < 0.2:
                parents.append(rnd.choice(areas[rnd.choice([other for other in areas if other != area])]))
            kind, names = "merge" if number in (1, 9) else "table", tuple(node.name for node in parents)
            nodes.append(Node(f"{area}_M{number}", kind, names, seconds=seconds(2, 240)))
    models = [node for nodes in areas.values() for node in nodes]
    tested = rnd.sample([node for node in models if node.kind != "view"], 30)
    return models + [Node(f"TEST_{n.name}", "test", (n.name,), seconds=seconds(1, 10)) for n in tested]


def dbt_build(stage: Stage, nodes: list[Node], clients: list[Any], is_needed: Callable[[Node], bool]) -> None:
    """One process with several threads, as in WATCHER mode. It returns when the last node has ended."""
    world, by_name, me = stage.world, {node.name: node for node in nodes}, stage.world.current()
    order = TopologicalSorter({node.name: set(node.parents) & by_name.keys() for node in nodes})
    order.prepare()
    ready: list[str] = []

    def run(client: Any, node: Node) -> None:
        world.sleep(_DBT_TAKES)
        if is_needed(node) and runs.build(client, [node])[node.name] == "error":
            raise RuntimeError(f"{node.name} failed.")
        order.done(node.name)
        clients.append(client)
        world.wake(me)

    while order.is_active():
        ready += sorted(order.get_ready())
        while ready and clients:
            world.spawn(partial(run, clients.pop(), by_name[ready.pop(0)]))
        world.sleep()


def ungated(stage: Stage, nodes: list[Node]) -> Any:
    process, server, seconds = (
        Process(stage.world),
        stage.account.log_in(),
        {n.name: n.seconds for n in nodes},
    )
    client = runs.straight_to(stage.data)
    client.tables = session = tables.Session(
        stage.data, lambda name: stage.account.send(process, server, f"insert {seconds[name]}")
    )

    def execute(node: Node, sql: str) -> Any:
        stage.world.sleep(stage.round_trip)
        rows = session.execute(sql)
        session.has_been_answered()
        return rows

    client.execute = execute
    return client


def with_targets(nodes: list[Node], seed: int) -> list[Node]:
    """Of the table models that change hourly, a fifth stay hourly, with their ancestors. The rest get 6 or 24 hours."""
    rnd, hourly = random.Random(seed), descendants(nodes, {f"HOURLY_{n}" for n in range(3)})
    tables = [node.name for node in nodes if node.name in hourly and node.kind == "table"]
    urgent = ancestors(nodes, set(rnd.sample(tables, round(len(tables) / 5))))
    targets = {name: rnd.choice([6, 24]) for name in tables if name not in urgent}
    return [replace(node, fresh_for=targets.get(node.name, 0)) for node in nodes]


def descendants(nodes: list[Node], names: set[str]) -> set[str]:
    """With those named. Likewise `ancestors`."""
    more = {node.name for node in nodes if names.intersection(node.parents)}
    return names if more <= names else descendants(nodes, names | more)


def ancestors(nodes: list[Node], names: set[str]) -> set[str]:
    more = {parent for node in nodes if node.name in names for parent in node.parents}
    return names if more <= names else ancestors(nodes, names | more)


class PerfectSkipper:
    """Builds a node only if a parent has changed since its last build, and its target is due. It decides in no time."""

    def __init__(self, nodes: list[Node]) -> None:
        self._nodes, self._stale, self._built = nodes, {node.name for node in nodes}, dict[str, int]()
        self._must_keep_up = ancestors(nodes, {node.name for node in nodes if node.kind == "merge"})

    def note_change(self, name: str) -> None:
        self._stale |= {node.name for node in self._nodes if name in node.parents}

    def is_needed(self, hour: int, node: Node) -> bool:
        target = 0 if node.name in self._must_keep_up else node.fresh_for
        if node.name not in self._stale or hour - self._built.get(node.name, -math.inf) < target:
            return False
        self._stale.remove(node.name)
        self._built[node.name] = hour
        self.note_change(node.name)
        return True


class Waits:
    """Measures how long a change in a table model's direct parent waits for that model's build."""

    def __init__(self, data: tables.Data, nodes: list[Node]) -> None:
        self._data, self._nodes = data, {node.name: node for node in nodes}
        self._seen: dict[str, tuple[int, list[Any]]] = {}
        self._waiting_since: dict[str, int] = {}
        self.worst = -math.inf
        """In hours past the model's target, from the hour in which the change came to the run that took it in."""

    def after_run(self, hour: int) -> None:
        for name, node in self._nodes.items():
            if node.kind != "table":
                continue
            now = self._data.tables[name].created, [self._rows(parent) for parent in node.parents]
            created, parents = self._seen.get(name, now)
            if parents != now[1]:
                self._waiting_since.setdefault(name, hour)
            if name in self._waiting_since:
                self.worst = max(self.worst, hour - self._waiting_since[name] - node.fresh_for)
            if created != now[0]:
                self._waiting_since.pop(name, None)
            self._seen[name] = now

    def _rows(self, name: str) -> Any:
        return tables.Session(self._data).rows_of(name)


class Week(NamedTuple):
    billed: float
    requests: float
    """The gate's, for each node that is no view."""
    worst_wait: float
    rows: dict[str, Any]
    """Each table's, after one more run a day later."""


def week(way: str, every: dict[str, int], nodes: list[Node]) -> Week:
    """The two hours before the week build everything. A `way` is stock, perfect, reuse, suspending or age."""
    with tempfile.TemporaryDirectory() as folder:
        stage = Stage(0, Path(folder))
        stage.account.timing = type(stage.account.timing)(stage.world.now - 7, suspend_check=SUSPEND_CHECK)
        stage.account.add_warehouse("XS", "X-Small", AUTO_SUSPEND)
        stage.data.has_failing_rows = False
        meter, world, start, requests = stage.account.warehouses["XS"], stage.world, stage.world.now, []
        sources = {f"{area}_{n}": hours for area, hours in every.items() for n in range(3)}
        for name in sources:
            stage.data.create(name, rows=((1, 1),))
        skipper, waits = PerfectSkipper(nodes), Waits(stage.data, nodes)

        def hour(number: int) -> None:
            for name in (name for name, hours in sources.items() if number % hours == 0):
                stage.data.change(name, rows=((number + 1000, number),))
                skipper.note_change(name)
            if way in ("stock", "perfect"):
                is_needed = partial(skipper.is_needed, number) if way == "perfect" else lambda node: True
                dbt_build(stage, nodes, [ungated(stage, nodes) for _ in range(THREADS)], is_needed)
            else:
                run = Run(stage, nodes, warehouse="XS", reuses=way != "age", run_after=world.now)
                dbt_build(stage, nodes, [run.client() for _ in range(THREADS)], lambda node: True)
                run.close(suspends=way == "suspending")
                requests.append(sum(each.requests for holder in run.gate.holders for each in holder.decided))

        def play(number: int) -> None:
            # If each run met the suspend check at the same second, a few seconds would cost either nothing or 30.
            late = random.Random(number).uniform(0, SUSPEND_CHECK)
            world.spawn(partial(hour, number), start + 3600 * (number + 2) + late - world.now)
            world.run()

        for number in range(-2, HOURS):
            if number == 0:
                before = meter.billed_seconds(start + 7200)
            play(number)
            waits.after_run(number)
        billed, built = meter.billed_seconds(world.now + 3600) - before, sum(n.kind != "view" for n in nodes)
        play(HOURS + 24)
        rows = {name: table.rows for name, table in stage.data.tables.items()}
        return Week(billed, sum(requests[2:-1]) / HOURS / built, waits.worst, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=[1], help="of the projects")
    logging.disable(logging.INFO)
    for seed in parser.parse_args().seeds:
        nodes, hourly = project(seed), dict.fromkeys(EVERY, 1)
        stock, reuse, perfect, less = (
            week(way, EVERY, nodes) for way in ("stock", "reuse", "perfect", "suspending")
        )
        print(
            f"project {seed}: stock {stock.billed / 3600:.1f} h; with reuse {reuse.billed / stock.billed:.1%} of that, "
            f"{reuse.billed / perfect.billed - 1:+.1%} on a perfect skipper, {reuse.requests:.1f} requests a node; "
            f"with suspend_when_done too, {less.billed / stock.billed:.1%}; if everything changes hourly, "
            f"{week('reuse', hourly, nodes).billed / week('stock', hourly, nodes).billed:.1%}",
            flush=True,
        )
        nodes = with_targets(nodes, seed)
        both, perfect, age = (week(way, EVERY, nodes) for way in ("reuse", "perfect", "age"))
        print(
            f"project {seed}, {sum(bool(node.fresh_for) for node in nodes)} targets: with reuse "
            f"{both.billed / stock.billed:.1%} of stock, {both.billed / reuse.billed:.1%} of reuse alone, "
            f"{both.billed / perfect.billed - 1:+.1%} on the same rule at no cost; with reuse off "
            f"{age.billed / stock.billed:.1%} of stock; the longest wait is its target "
            f"{max(both.worst_wait, age.worst_wait):+} h",
            flush=True,
        )
        if not (reuse.rows == both.rows == age.rows == stock.rows):
            raise SystemExit("With every target due, a table differs from always building.")


if __name__ == "__main__":
    main()
