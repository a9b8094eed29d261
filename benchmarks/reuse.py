"""A week of hourly dbt runs, in simulated time: stock Cosmos, the gate with reuse, and a perfect skipper.

The gate and its ledger are the real ones. The tables are in memory, and the bill is the sandbox's meter.
"""

from __future__ import annotations

import argparse
import math
import random
import tempfile
from collections.abc import Callable
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from tests.reuse import runs, tables
from tests.reuse.runs import Node, Run, Stage
from tests.simulation.world import Process

HOURS, THREADS, AUTO_SUSPEND = 168, 4, 60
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


def week(way: str, every: dict[str, int], nodes: list[Node]) -> tuple[float, float]:
    """The seconds billed, and the gate's requests for each node that is no view. The week before built everything."""
    with tempfile.TemporaryDirectory() as folder:
        stage = Stage(0, Path(folder))
        stage.account.timing = type(stage.account.timing)(stage.world.now - 7, suspend_check=30)
        stage.account.add_warehouse("XS", "X-Small", AUTO_SUSPEND)
        stage.data.has_failing_rows = False
        meter, world, start, requests = stage.account.warehouses["XS"], stage.world, stage.world.now, []
        sources = {f"{area}_{n}": hours for area, hours in every.items() for n in range(3)}
        for name in sources:
            stage.data.create(name, rows=((1, 1),))

        def hour(number: int) -> None:
            changed = {name for name, hours in sources.items() if number % hours == 0}
            for name in changed:
                stage.data.change(name, rows=((number + 1000, number),))
            for node in nodes * len(every):
                changed |= {node.name} if changed.intersection(node.parents) else set()
            if way in ("stock", "perfect"):
                clients = [ungated(stage, nodes) for _ in range(THREADS)]
                needed = {node.name for node in nodes} if way == "stock" or number == -2 else changed
                return dbt_build(stage, nodes, clients, lambda node: node.name in needed)
            run = Run(stage, nodes, warehouse="XS")
            dbt_build(stage, nodes, [run.client() for _ in range(THREADS)], lambda node: True)
            run.close(suspends=way == "suspending")
            requests.append(sum(each.requests for holder in run.gate.holders for each in holder.decided))
            return None

        for number in range(-2, HOURS):
            if number == 0:
                before = meter.billed_seconds(start + 7200)
            world.spawn(lambda number=number: hour(number), start + 3600 * (number + 2) - world.now)
            world.run()
        built = sum(node.kind != "view" for node in nodes)
        return meter.billed_seconds(world.now + 3600) - before, sum(requests[2:]) / HOURS / built


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=[1], help="of the projects")
    ways = ("stock", "reuse", "perfect", "suspending")
    for seed in parser.parse_args().seeds:
        for title, every in (("as scheduled", EVERY), ("everything changes hourly", dict.fromkeys(EVERY, 1))):
            (stock, _), (ours, requests), (perfect, _), (less, _) = (
                week(w, every, project(seed)) for w in ways
            )
            print(
                f"project {seed}, {title}: stock {stock / 3600:.1f} h; with reuse {ours / stock:.1%} of that, "
                f"{ours / perfect - 1:+.1%} on a perfect skipper, {requests:.1f} requests a node; "
                f"with suspend_when_done too, {less / stock:.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
