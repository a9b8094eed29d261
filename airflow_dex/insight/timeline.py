"""A run on each of its warehouses: statements, the idle time between them, and the tail."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from airflow_dex.billing.spans import Span, length, union
from airflow_dex.insight.stretches import stretches
from airflow_dex.insight.uses import Use


@dataclass
class Lane:
    name: str
    statements: list[Span] = field(default_factory=list)
    idle: list[Span] = field(default_factory=list)
    tail: list[Span] = field(default_factory=list)
    """With what the minimum adds to it."""
    tasks: list[Lane] = field(default_factory=list)


def lanes(uses: Sequence[Use], most_tasks: int) -> list[Lane]:
    """One for each warehouse, with its longest tasks in the order in which they started."""
    warehouses: dict[str, Lane] = {}
    tasks: dict[str, dict[str, list[Span]]] = {}
    for stretch in stretches(uses):
        if not (busy := stretch.busy):
            continue
        name = stretch.uses[0].warehouse
        lane = warehouses.setdefault(name, Lane(name))
        lane.statements += busy
        lane.idle += [(before[1], after[0]) for before, after in pairwise(busy)]
        lane.tail += union([(busy[-1][1], stretch.end)])
        for use in stretch.uses:
            tasks.setdefault(name, {}).setdefault(use.model or use.task_id, []).extend(use.busy)
    for name, lane in warehouses.items():
        ran = [Lane(task, union(spans)) for task, spans in tasks[name].items() if union(spans)]
        longest = sorted(ran, key=lambda task: -length(task.statements))[:most_tasks]
        lane.tasks = sorted(longest, key=lambda task: task.statements[0])
    return sorted(warehouses.values(), key=lambda lane: lane.statements[0])
