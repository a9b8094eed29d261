"""For how long a task's latest tries kept each warehouse busy."""

from __future__ import annotations

from dataclasses import dataclass, field

from sqlalchemy import case, func, select

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.ledger.dag_keys import matching
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import entries, reuse_days

_ENTRIES = 5000
"""One try of a WATCHER's producer has an entry for each node."""

_REUSED_WITHIN_DAYS = 35


@dataclass(frozen=True)
class Stay:
    """One try's time on one warehouse."""

    place: str
    statement_seconds: float
    length: float
    """The seconds from the start of the first window to the end of the last."""
    windows: int

    def seconds(self, tail: float) -> float:
        """Return the warehouse time before the last tail. Statements can overlap, and a pause costs a tail at most."""
        return min(self.length, self.statement_seconds + (self.windows - 1) * tail)


@dataclass
class PastTry:
    run_id: str
    map_index: int
    stays: list[Stay] = field(default_factory=list)
    was_killed: bool = False
    has_failed: bool = False
    """True if the try failed or was refused, and so says little about what the task costs."""
    warehouse: str = ""
    """A warehouse that the try ran or was refused on."""


def latest(database: Database, task_key: TaskKey) -> list[PastTry]:
    """Return the task's latest tries, of every run and map index, newest first."""
    e = entries.c
    ours = matching(entries, task_key.deployment or None, task_key.dag_id, task_id=task_key.task_id)
    names = ("run_id", "map_index", "try_number", "account", "warehouse")
    recent = (
        select(*e[(*names, "status", "statement_seconds", "opened_at", "recorded_at")])
        .where(*ours, (e.kind + "" == "settlement") | (e.status == "refused"), e.warehouse != "")
        .order_by(e.opened_at.desc())
        .limit(_ENTRIES)
        .subquery()
    )
    c = recent.c
    query = select(
        *c[names],
        func.sum(c.statement_seconds),
        func.max(c.recorded_at) - func.min(c.opened_at),
        func.count(),
        *(
            func.max(case((c.status.in_(some), 1), else_=0))
            for some in (["killed"], ["failed", "refused", "stopped"])
        ),
    )
    tries: dict[tuple[str, int, int], PastTry] = {}
    with database.looking_up() as batch:
        rows = batch.connection.execute(
            query.group_by(*c[names]).order_by(func.max(c.opened_at).desc())
        ).all()
    for run_id, map_index, number, account, warehouse, seconds, length, windows, killed, failed in rows:
        its = tries.setdefault((run_id, map_index, number), PastTry(run_id, map_index, warehouse=warehouse))
        its.was_killed, its.has_failed = its.was_killed or bool(killed), its.has_failed or bool(failed)
        if seconds:
            its.stays.append(Stay(f"{account}/{warehouse}", seconds, length, windows))
    return list(tries.values())


def has_reused(database: Database, task_key: TaskKey, now: float) -> bool:
    """Whether the task has left a build unsent lately."""
    ours = matching(reuse_days, task_key.deployment or None, task_key.dag_id, task_id=task_key.task_id)
    query = select(reuse_days.c.day).where(*ours, reuse_days.c.day >= int(now // 86400) - _REUSED_WITHIN_DAYS)
    with database.looking_up() as batch:
        return batch.connection.scalar(query.limit(1)) is not None
