"""A run on each of its warehouses: statements, the idle time between them, and the tail."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from airflow_dex.core.billing.spans import Span, length, union
from airflow_dex.tools.reports.uses import Use


@dataclass
class Lane:
    name: str
    statements: list[Span] = field(default_factory=list)
    idle: list[Span] = field(default_factory=list)
    tail: list[Span] = field(default_factory=list)
    tasks: list[Lane] = field(default_factory=list)


def lanes(uses: Sequence[Use], max_tasks: int) -> list[Lane]:
    """The uptime that the run caused, whoever paid for it. Its longest tasks are listed in order of start."""
    found = []
    for name in dict.fromkeys(use.warehouse for use in uses if use.busy):
        there, lane = [use for use in uses if use.warehouse == name and use.busy], Lane(name)
        for busy, until in _uptimes(there):
            lane.statements += busy
            lane.idle += [(before[1], after[0]) for before, after in pairwise(busy)]
            lane.tail += union([(busy[-1][1], until)])
        tasks: dict[str, list[Span]] = {}
        for use in there:
            tasks.setdefault(use.model or use.task_id, []).extend(use.busy)
        ran = [Lane(task, merged) for task, spans in tasks.items() if (merged := union(spans))]
        longest = sorted(ran, key=lambda task: -length(task.statements))[:max_tasks]
        lane.tasks = sorted(longest, key=lambda task: task.statements[0])
        found.append(lane)
    return [lane for lane in found if lane.statements]


def _uptimes(uses: Sequence[Use]) -> Iterator[tuple[list[Span], float]]:
    """Each stretch's statements and its end. A refund means that a suspend cut the tail short by that much."""
    groups: list[tuple[list[Span], float]] = []
    last_busy = given_back = 0.0
    for use in uses:
        if not groups or use.opened > groups[-1][1]:
            groups.append(([], 0.0))
            given_back = 0.0
        last_busy, given_back = max(last_busy, use.busy[-1][1]), given_back + use.given_back
        groups[-1][0].extend(use.busy)
        groups[-1] = (groups[-1][0], last_busy + max(0.0, use.tail - given_back))
    return ((busy, until) for spans, until in groups if (busy := union(spans)))
