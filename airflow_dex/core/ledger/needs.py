"""What each task has needed of its policy besides time, for `replay` and `init`.

By kind, a row's value is:
    labels           the task's `Labels` after its id, as JSON
    warehouse        one that has to be listed
    usual_warehouse  one that it got without naming it: its connection's in observe mode, and else the pin
    source           a name that it read, as SQL writes it; empty if no list of sources would admit it
    outside_spend    a kind that has to be allowed
    write            empty: it writes, and gives no `access`
    waits            empty: it has `on_refusal="wait"`; "never": no policy can make it wait
    budget           a dbt node, or nothing for the task, and its own budget, as JSON
    objection        the code and the message of a refusal that no key of the policy lifts, as JSON
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import inspect, select

from airflow_dex.core.billing.budgets import TaskKey, split_key
from airflow_dex.core.ledger.batch import Batch, replacing
from airflow_dex.core.ledger.dag_keys import matching
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.records import Needed
from airflow_dex.core.ledger.schema import needs

_MAX_BYTES = 1500
"""Postgres cannot index a much longer row."""


@dataclass
class Needs:
    """What one task has needed on one connection."""

    labels: tuple[Any, ...] = ()
    """The labels of the task's latest try."""
    values: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The needed values, by kind."""
    budgets: dict[str, str] = field(default_factory=dict)
    """The latest try's own budgets, by dbt node. The task's own budget is under the empty name."""
    objections: dict[str, str] = field(default_factory=dict)
    """The latest try's refusal messages, by code."""


def note(batch: Batch, task_key: TaskKey, conn_id: str, found: Collection[Needed], at: float) -> None:
    """Record what a try needed. `at` must be the same throughout the try."""
    task = {"dag_id": task_key.dag_key, "task_id": task_key.task_id, "conn_id": conn_id}
    rows = [
        {**task, "kind": kind, "value": value, "seen_at": at}
        for kind, value in sorted(found)
        if "\0" not in value and len(value.encode(errors="replace")) <= _MAX_BYTES
    ]
    batch.insert(needs, *rows, on_conflict=replacing("seen_at"))


def read(
    database: Database, since: float = 0, **equal: str | None
) -> dict[tuple[str, str], dict[str, Needs]]:
    """Read the needs by DAG and task, and then by connection."""
    found: dict[tuple[str, str], dict[str, Needs]] = defaultdict(lambda: defaultdict(Needs))
    latest: dict[tuple[str, str, str], float] = {}
    query = (
        select(needs)
        .where(*matching(needs, **equal), needs.c.seen_at >= since)
        .order_by(needs.c.seen_at.desc())
    )
    with database.reading() as connection:
        rows = connection.execute(query).all() if inspect(connection).has_table(needs.name) else []
    for key, task_id, conn_id, kind, value, at in rows:
        dag_id = split_key(key)[1]
        task, is_latest = (
            found[dag_id, task_id][conn_id],
            latest.setdefault((dag_id, task_id, conn_id), at) == at,
        )
        if kind == "labels" and is_latest:
            tags, owners, *others = json.loads(value)
            task.labels = (tuple(tags), tuple(owners), *others)
        elif kind == "budget" and is_latest:
            node, budget = json.loads(value)  # Each of a task's hooks may have its own.
            task.budgets[node] = max(
                task.budgets.get(node, budget), budget, key=lambda text: float(text.split()[0])
            )
        elif kind == "objection" and is_latest:
            task.objections.setdefault(*json.loads(value))
        elif kind not in ("labels", "budget", "objection"):
            task.values[kind].add(value)
    return {key: dict(by_connection) for key, by_connection in found.items()}
