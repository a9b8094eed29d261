"""Each window with its corrections folded in: when it kept a warehouse busy, and what it was charged."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any

from sqlalchemy import Text, cast, select

from airflow_dex.billing.amounts import Spend
from airflow_dex.billing.spans import Span
from airflow_dex.ledger.database import Database
from airflow_dex.ledger.rollups import model_of
from airflow_dex.ledger.schema import entries

_NAMES = ("opened_at", "window_id", "account", "warehouse", "dag_id", "run_id", "task_id", "node")
_FIGURES = ("kind", "billed_seconds", "credits", "reserved_seconds")


@dataclass(slots=True)
class Use:
    opened: float
    window_id: str
    account: str
    warehouse: str
    dag_id: str
    run_id: str
    task_id: str
    model: str
    seconds: float = 0.0
    credits: float = 0.0
    busy: list[Span] = field(default_factory=list)
    """For a window that nobody settled, all of it."""
    rate: float = 1.0
    tail: float = 0.0
    size: float = 1.0
    is_dbt: bool = False
    given_back: float = 0.0
    """Seconds that corrections took off."""

    @property
    def bill(self) -> Spend:
        return Spend(self.seconds, self.credits)


def read(
    database: Database,
    since: float | None = None,
    until: float | None = None,
    *,
    last: int | None = None,
    **equal: object,
) -> Iterator[Use]:
    """In the order in which they opened."""
    columns = (entries.c[name] for name in (*_NAMES, *_FIGURES))
    query = select(*columns, cast(entries.c.detail, Text)).where(entries.c.window_id != "")
    query = query.where(*(entries.c[name] == value for name, value in equal.items()))
    with database.reading() as connection:
        if last:
            latest = select(entries.c.opened_at).order_by(entries.c.opened_at.desc())
            since = max(since or 0, connection.scalar(latest.offset(last).limit(1)) or 0)
        if since is not None:
            query = query.where(entries.c.opened_at >= since)
        if until is not None:
            query = query.where(entries.c.opened_at < until)
        query = query.order_by(entries.c.opened_at, entries.c.id).execution_options(yield_per=5000)
        # A correction has its window's opening time.
        for _, rows in groupby(connection.execute(query), itemgetter(0)):
            yield from _folded(rows)


def _folded(rows: Iterable[Any]) -> Iterable[Use]:
    uses: dict[str, Use] = {}
    for *names, kind, seconds, credits, reserved, written in rows:
        use = uses.get(names[1]) or uses.setdefault(names[1], Use(*names))
        use.seconds += seconds
        use.credits += credits
        detail = json.loads(written)
        if "busy" in detail or kind == "expiry":
            use.busy = [(a, b) for a, b in detail.get("busy", [(use.opened, use.opened + reserved)])]
            use.rate, use.tail = detail.get("rate", 1.0), detail.get("tail", 0.0)
            use.size = detail.get("size", use.rate)
            use.is_dbt = bool(names[-1] or "models" in detail)
            use.model = model_of(names[-1], detail.get("models"))
        elif seconds < 0:
            use.given_back -= seconds
    return uses.values()
