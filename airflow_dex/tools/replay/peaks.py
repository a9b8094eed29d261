"""The most that one try, one run and one day have used."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import func, select

from airflow_dex.core.billing.budgets import period_of
from airflow_dex.core.billing.replay import billed_seconds, with_tail
from airflow_dex.core.ledger.dag_keys import among, dag_in
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import entries, totals
from airflow_dex.tools.replay.tasks import Seen


@dataclass(frozen=True)
class Peaks:
    task_seconds: dict[str, float]
    """The longest try's statement seconds, by DAG. `run_credits` is by DAG too."""
    run_credits: dict[str, float]
    day_credits: float

    @classmethod
    def read(cls, database: Database, since: float, deployment: str | None = None) -> Peaks:
        e, t = entries.c, totals.c
        # Grouping by the plain column would make SQLite use its index and read every entry, however old.
        dag_id = dag_in(e.dag_id).label("dag")
        recent = (e.opened_at >= since) & (e.window_id != "") & (e.task_id + "" != "")
        days = t.total.startswith("day:") & (t.total >= period_of("day", since)[0])
        with database.reading() as connection:

            def largest(figure: Any, *groups: Any) -> dict[str, float]:
                sums = (
                    select(dag_id, func.sum(figure).label("sum"))
                    .where(recent, *among(e.dag_id, deployment))
                    .group_by("dag", *groups)
                    .subquery()
                )
                return dict(
                    connection.execute(select(sums.c.dag, func.max(sums.c.sum)).group_by(sums.c.dag))
                    .tuples()
                    .all()
                )

            return cls(
                largest(e.statement_seconds, e.run_id, e.task_id, e.map_index, e.try_number, e.node),
                largest(e.credits, e.run_id),
                max(
                    connection.scalars(
                        select(func.sum(t.credits))
                        .where(days, *among(t.dag_id, deployment))
                        .group_by(t.total)
                    ),
                    default=0.0,
                ),
            )


def busiest_day_alone(database: Database, since: float, seen: Seen, dags: Collection[str]) -> float:
    """Return the most credits that these DAGs would have been billed in a UTC day, had nothing else run."""
    e, busy, by_day = entries.c, defaultdict(list), defaultdict[float, float](float)
    query = select(e.warehouse, e.opened_at, e.statement_seconds).where(
        *among(e.dag_id, seen.deployment, dags), e.opened_at >= since, e.statement_seconds > 0
    )
    with database.reading() as connection:
        for warehouse, at, seconds in connection.execute(query):
            busy[at // 86400, warehouse].append((at, at + seconds))
    for (day, warehouse), spans in busy.items():
        if pricing := seen.pricing.get(warehouse):
            by_day[day] += pricing.per_second.credits * billed_seconds(with_tail(spans, pricing.tail))
    return max(by_day.values(), default=0.0)
