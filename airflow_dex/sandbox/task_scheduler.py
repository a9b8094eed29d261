"""Runs a task graph on a thread of its own."""

from __future__ import annotations

import copy
import math
import threading
import time
import uuid
from collections.abc import Mapping

from airflow_dex.sandbox import background, errors, parameters
from airflow_dex.sandbox.account import Account
from airflow_dex.sandbox.data.catalog import Name
from airflow_dex.sandbox.data.task import RETRIES, TIMEOUT, Task, graph_of
from airflow_dex.sandbox.tasks.runs import GraphRun, TaskRun
from airflow_dex.sandbox.warehouses.settings import Settings
from airflow_dex.sandbox.warehouses.warehouse import Warehouse

SERVERLESS_POOL = "COMPUTE_SERVICE_WH_USER_TASKS_POOL"


def schedule(account: Account, root: Name, tasks: Mapping[str, Task], unmet: frozenset[str]) -> GraphRun:
    """Start a run of a task graph. ``unmet`` names the tasks whose WHEN is false."""
    with account.changed:
        run_id = max([int(time.time() * 1000), *(each.run_id + 1 for each in account.graph_runs[-1:])])
        graph = GraphRun(root, copy.deepcopy(graph_of(root.name, tasks)), str(uuid.uuid4()), run_id, unmet)
        account.graph_runs.append(graph)
    threading.Thread(target=_attempts, args=(account, graph), daemon=True).start()
    return graph


def serverless_compute(account: Account, task: Task) -> Warehouse:
    settings = Settings(size=task.serverless_size, generation="1")
    return Warehouse(SERVERLESS_POOL, settings, account.timing, time.time())


def _attempts(account: Account, graph: GraphRun) -> None:
    with account.changed:
        account.changed.wait_for(lambda: graph.is_abandoned or _has_its_turn(account, graph))
        _attempt(account, graph)
        while graph.state == "FAILED" and graph.attempt <= graph.root_task.parameter(RETRIES):
            done = graph.succeeded
            graph = GraphRun(
                graph.root, graph.tasks, graph.group_id, graph.run_id, graph.unmet, graph.attempt + 1, done
            )
            account.graph_runs.append(graph)
            _attempt(account, graph)
        account.changed.notify_all()


def _has_its_turn(account: Account, graph: GraphRun) -> bool:
    earlier = (each for each in account.graph_runs if each.root == graph.root and each.run_id < graph.run_id)
    return graph.root_task.properties.get("ALLOW_OVERLAPPING_EXECUTION") or all(
        each.ended for each in earlier
    )


def _attempt(account: Account, graph: GraphRun) -> None:
    def running() -> int:
        return sum(run.state == "EXECUTING" for run in graph.runs.values())

    graph.started = time.time()
    while (ready := _ready(graph)) or running():
        for task in ready:
            _start(account, graph, task)
        if running():
            account.changed.wait()
    for task in graph.tasks.values():
        if task.finalizes and task.resumed and graph.is_finalized:
            _start(account, graph, task)
            account.changed.wait_for(lambda: not running())
    graph.ended = time.time()


def _ready(graph: GraphRun) -> list[Task]:
    """The tasks whose predecessors have all succeeded. A suspended child counts as having succeeded."""
    passed = graph.succeeded
    while not graph.is_abandoned:
        waiting = [
            task for name, task in graph.tasks.items() if name not in {*passed, *graph.runs, *graph.skipped}
        ]
        due = [task for task in waiting if not task.finalizes and passed.issuperset(task.after)]
        if not (skipped := {task.name for task in due if task.after and not task.resumed}):
            return due
        passed |= skipped
    return []


def _start(account: Account, graph: GraphRun, task: Task) -> None:
    if task.name in graph.unmet:
        graph.skipped[task.name] = time.time()
        return
    compute = task.properties.get("WAREHOUSE") or serverless_compute(account, task)
    given = {name: value for name, value in task.properties.items() if name in parameters.DEFAULTS}
    query = background.start(account, task.owner, graph.root, compute, task.sql, parameters=given)
    graph.runs[task.name] = TaskRun(task, query)
    seconds = _time_allowed(graph, task)
    query.kill_after(seconds, errors.timed_out(math.ceil(seconds)))


def _time_allowed(graph: GraphRun, task: Task) -> float:
    """A task's own timeout, or else what is left of the root's. A finalizer gets the root's afresh."""
    root = graph.root_task
    inherits = TIMEOUT not in task.properties and TIMEOUT in root.properties
    seconds: float = (root if inherits else task).parameter(TIMEOUT) / 1000 or parameters.MAX_TIMEOUT
    spent = time.time() - (graph.started or 0) if inherits and not task.finalizes else 0
    return max(0, seconds - spent)
