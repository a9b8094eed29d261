"""Finds the tasks that a policy's pin would move to another warehouse, since they name none."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from glob import escape

from airflow_dex.guard import display
from airflow_dex.tools.replay.cause import Cause, nested, written
from airflow_dex.tools.replay.tasks import Seen, Task
from airflow_dex.tools.words import some

CODE = "more_expensive_warehouse"
FIX = " Pin the warehouse that they ran on, or keep them there with an override."

_KEY = "snowflake.warehouse"


def causes(tasks: Sequence[Task], seen: Seen) -> Iterator[Cause]:
    """Yield each move to a more expensive warehouse, with the overrides that keep its tasks where they ran."""
    in_dag = Counter(task.dag_id for task in tasks)
    for words, old, factor, moved in _moves(tasks, seen):
        if factor is None or factor <= 1:
            continue
        cause = Cause(CODE, f"{words}, which costs {factor:.3g} times as much.{FIX}")
        moved_in_dag = Counter(task.dag_id for task in moved)
        if whole := [escape(dag_id) for dag_id, count in moved_in_dag.items() if count == in_dag[dag_id]]:
            cause.overrides.append({"dags": whole, **nested(_KEY, written((old,)))})
        for task in moved:
            cause.hit(task)
            if moved_in_dag[task.dag_id] < in_dag[task.dag_id]:
                whom = {"dags": escape(task.dag_id), "tasks": escape(task.task_id)}
                if len(seen.needs[task.dag_id, task.task_id]) > 1:
                    whom["connections"] = escape(task.conn_id)
                cause.overrides.append({**whom, **nested(_KEY, written((old,)))})
        yield cause


def notes(tasks: Sequence[Task], seen: Seen) -> Iterator[str]:
    """Say where tasks would move to a warehouse that costs no more, or whose price the ledger lacks."""
    for words, _, factor, moved in _moves(tasks, seen):
        if factor is None:
            price = "The ledger has not seen both, so check its name and its size."
        elif factor < 1:
            price = "It costs less, but they may run longer there than their budgets allow."
        elif factor == 1:
            price = "It costs the same."
        else:
            continue
        yield f"{words}: {some({f'{task.dag_id}.{task.task_id}' for task in moved})}. {price}"


def _moves(tasks: Sequence[Task], seen: Seen) -> Iterator[tuple[str, str, float | None, list[Task]]]:
    """Yield each move's description, its old warehouse, the ratio of the prices if known, and its tasks."""
    found = defaultdict[tuple[str, str, str], list[Task]](list)
    for task in tasks:
        pin = task.policy.snowflake.warehouse
        usual = seen.usual_warehouses.get((task.dag_id, task.task_id, task.conn_id))
        if task.policy.enforced and pin and usual and pin not in usual:
            old = max(sorted(usual), key=lambda name: seen.busy[name])
            found[task.policy.located(_KEY), old, pin].append(task)
    for (key, old, new), moved in found.items():
        before, after = (
            seen.pricing[name].per_second.credits if name in seen.pricing else 0 for name in (old, new)
        )
        words = f"{key} moves tasks from {display(old)} to {display(new)}"
        yield words, old, after / before if before and after else None, moved
