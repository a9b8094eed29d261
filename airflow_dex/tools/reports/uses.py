"""Each window with its corrections folded in: when it kept a warehouse busy, and what it was charged."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct, json
from sqlalchemy import Text, cast, select

from airflow_dex.core.billing.spans import Span
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.reconciled import REASONS
from airflow_dex.core.ledger.rollups import model_of
from airflow_dex.core.ledger.schema import entries

_NAMES = ("opened_at", "window_id", "account", "warehouse", "dag_id", "run_id", "task_id", "node")
_FIGURES = ("kind", "code", "billed_seconds", "credits", "reserved_seconds")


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
    """When its statements ran. A window that nobody settled counts as busy throughout."""
    rate: float = 1.0
    tail: float = 0.0
    size: float = 1.0
    is_dbt: bool = False
    given_back: float = 0.0
    """Seconds that corrections took off."""
    expired: bool = False
    """Nobody settled it."""
    gate_seconds: float = 0.0
    gate_credits: float = 0.0
    """As `seconds` and `credits`, without what `reconcile` has booked."""


class _Detail(Struct, gc=False):
    """As much of an entry's detail as is needed here."""

    busy: list[Span] | None = None
    rate: float = 1.0
    tail: float = 0.0
    size: float | None = None
    models: list[str] | None = None


_DETAIL = json.Decoder(_Detail)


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
        yield from _folded(connection.execute(query))


def _folded(rows: Iterable[Any]) -> Iterator[Use]:
    """A correction has its window's opening time, so it comes before any window that opened later."""
    uses: dict[str, Use] = {}
    latest = None
    for opened, window_id, *names, kind, code, seconds, credits, reserved, written in rows:
        if opened != latest:
            yield from uses.values()
            uses, latest = {}, opened
        use = uses.get(window_id) or uses.setdefault(window_id, Use(opened, window_id, *names))
        use.seconds += seconds
        use.credits += credits
        if code in REASONS:
            continue
        use.gate_seconds += seconds
        use.gate_credits += credits
        detail, node = _DETAIL.decode(written), names[-1]
        if detail.busy is not None or kind == "expiry":
            use.busy = [(opened, opened + reserved)] if detail.busy is None else detail.busy
            use.expired = detail.busy is None
            use.rate, use.tail, use.size = detail.rate, detail.tail, detail.size or detail.rate
            use.is_dbt, use.model = bool(node or detail.models), model_of(node, detail.models)
        elif seconds < 0:
            use.given_back -= seconds
    yield from uses.values()
