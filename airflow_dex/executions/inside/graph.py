"""A task graph's worst case, by its tasks' own timeouts. Pure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter

from airflow_dex.core.billing.amounts import show_seconds
from airflow_dex.core.billing.warehouse import SERVERLESS
from airflow_dex.executions.inside.plan import Plan, Serverless
from airflow_dex.guard import Name, display, quote

STOPS_WITHIN = 30.0
"""Seconds allowed for cancelling a graph. A task that ends before its cancel acts still starts its children."""


@dataclass(frozen=True)
class Task:
    after: tuple[str, ...] = ()
    warehouse: str | None = None
    """The task's warehouse. None for a serverless task."""
    timeout: float = 3600.0
    own_timeout: bool = False
    """True if the timeout is set on the task itself, and not on its schema or account."""
    size: int = 32
    """The largest size that Snowflake may give a serverless task."""
    finalizer: bool = False
    runs: bool = True
    """False for a suspended child, which Snowflake skips."""
    definition: str = ""
    other_warehouses: tuple[str, ...] = ()
    """The other warehouses that the task's definition uses or alters."""


@dataclass(frozen=True)
class Graph:
    root: Name
    tasks: Mapping[str, Task]
    attempts: int = 1
    conditional_id: str | None = None
    """The root's id, if it has a WHEN condition."""

    def plan(self) -> Plan:
        running = {name: task for name, task in self.tasks.items() if task.runs}
        longest = max(running, key=lambda name: (self._timeout(name), not self._inherits(name)))
        seconds, steps = self._longest_path()
        retries = f", with {self.attempts - 1} automatic retries," if self.attempts > 1 else ""
        used = [
            name for task in running.values() for name in (task.warehouse, *task.other_warehouses) if name
        ]
        return Plan(
            f"The task graph {display(*self.root)}{retries}",
            Counter(used * self.attempts),
            seconds * self.attempts,
            f"The longest is {show_seconds(self._timeout(longest))}. With the root suspended, run: "
            f"ALTER TASK {quote(*self.root[:2], longest)} SET USER_TASK_TIMEOUT_MS = <milliseconds>",
            steps * self.attempts,
            STOPS_WITHIN,
            serverless=self._serverless([name for name, task in running.items() if not task.warehouse]),
        )

    def _order(self) -> list[str]:
        after = {name: task.after for name, task in self.tasks.items() if not task.finalizer}
        return list(TopologicalSorter(after).static_order())

    def _inherits(self, name: str) -> bool:
        return self.tasks[self.root[2]].own_timeout and not self.tasks[name].own_timeout

    def _timeout(self, name: str) -> float:
        return self.tasks[self.root[2] if self._inherits(name) else name].timeout

    def _longest_path(self) -> tuple[float, int]:
        """The seconds and the steps of the longest path through the graph.

        A timeout on the root covers the whole graph, except for children that have their own.
        """
        ends: dict[str, float] = {}
        steps: dict[str, int] = {}
        for name in self._order():
            task = self.tasks[name]
            timeout = self._timeout(name) if task.runs else 0.0
            start = max((ends[parent] for parent in task.after), default=0.0)
            ends[name] = max(start, timeout) if self._inherits(name) else start + timeout
            steps[name] = max((steps[parent] for parent in task.after), default=0) + (1 if task.runs else 0)
        last = [self._timeout(name) for name, task in self.tasks.items() if task.finalizer and task.runs]
        return max(ends.values()) + sum(last), max(steps.values()) + len(last)

    def _serverless(self, names: list[str]) -> Serverless | None:
        if not names:
            return None
        ancestors: dict[str, set[str]] = {}
        chains: set[str] = set()  # Each chain's last task. No two tasks of one chain overlap.
        for name in self._order():
            after = self.tasks[name].after
            ancestors[name] = set(after).union(*(ancestors[parent] for parent in after))
            if name in names:
                chains.discard(min(chains & ancestors[name], default=""))
                chains.add(name)
        return Serverless(
            SERVERLESS + display(*self.root),
            max(self.tasks[name].size for name in names),
            max(1, len(chains)),
            sum(map(self._timeout, names)) * self.attempts,
        )
