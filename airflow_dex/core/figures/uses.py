"""Each window with its corrections folded in: when it kept a warehouse busy, and what it was charged."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct, json
from sqlalchemy import ColumnElement, Text, cast, select

from airflow_dex.core.billing.budgets import split_key
from airflow_dex.core.billing.spans import Span
from airflow_dex.core.ledger.dag_keys import matching
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.reconciled import REASONS
from airflow_dex.core.ledger.schema import entries

_NAMES = (
    "opened_at",
    "window_id",
    "account",
    "warehouse",
    "dag_id",
    "run_id",
    "task_id",
    "node",
    "map_index",
    "try_number",
)
_FIGURES = (
    "kind",
    "code",
    "billed_seconds",
    "credits",
    "reserved_seconds",
    "statement_seconds",
    "estimated_seconds",
)


class Use(Struct, gc=False):
    """One window and its charge. A page makes ten thousand, so the garbage collector does not track them."""

    opened: float
    window_id: str
    account: str
    warehouse: str
    dag_key: str
    run_id: str
    task_id: str
    model: str
    """The dbt node that the window served, if it served only one."""
    seconds: float = 0.0
    credits: float = 0.0
    busy: Sequence[Span] = ()
    """When the statements ran. A window that nobody settled counts as busy throughout."""
    rate: float = 1.0
    tail: float = 0.0
    size: float = 1.0
    is_dbt: bool = False
    per_query: bool = False
    was_suspended: bool = False
    """True if a task's suspend cut the tail short."""
    expired: bool = False
    """True if nobody settled the window."""
    gate_seconds: float = 0.0
    gate_credits: float = 0.0
    """As `seconds` and `credits`, without what `reconcile` has booked."""
    statement_seconds: float = 0.0
    estimated_seconds: float | None = None
    shown_by: str = ""
    """The WATCHER consumer that shows the window's work."""
    map_index: int = -1
    try_number: int = 0
    price: float = 0.0
    """Dollars a credit when the window was charged. 0 if no price was recorded."""
    fingerprints: str = ""
    """The statements' fingerprints, separated by spaces."""
    bytes: float = 0.0
    """The bytes that EXPLAIN said the statements would read."""
    without_repeats: list[Span] | None = None
    """`busy`, less the builds that reuse would probably have saved. None if there were no such builds."""

    @property
    def dag_id(self) -> str:
        return split_key(self.dag_key)[1]

    @property
    def shown_task(self) -> str:
        """The task under which pages show the window: its WATCHER consumer, or else its own task."""
        return self.shown_by or self.task_id


class _Detail(Struct, gc=False):
    """As much of an entry's detail as is needed here."""

    busy: tuple[Span, ...] | None = None
    rate: float = 1.0
    tail: float = 0.0
    size: float | None = None
    models: list[str] | None = None
    per_query: bool = False
    shown_by: str = ""
    without_repeats: list[Span] | None = None
    price: float = 0.0
    fingerprints: str = ""
    bytes: float = 0.0


_DETAIL = json.Decoder(_Detail)


def read(
    database: Database,
    since: float | None = None,
    until: float | None = None,
    *conditions: ColumnElement[bool],
    **equal: object,
) -> Iterator[Use]:
    """Yield the matching windows in the order in which they opened."""
    columns = (entries.c[name] for name in (*_NAMES, *_FIGURES))
    query = select(*columns, cast(entries.c.detail, Text)).where(entries.c.window_id != "")
    query = query.where(*matching(entries, **equal), *conditions)
    with database.reading() as connection:
        if since is not None:
            query = query.where(entries.c.opened_at >= since)
        if until is not None:
            query = query.where(entries.c.opened_at < until)
        query = query.order_by(entries.c.opened_at, entries.c.id).execution_options(yield_per=200)
        yield from _folded(connection.execute(query))


def _folded(rows: Iterable[Any]) -> Iterator[Use]:
    """Fold entries into windows. A correction has its window's opening time, so it comes before any later window."""
    uses: dict[str, Use] = {}
    latest = None
    for row in rows:
        opened, window_id, account, warehouse, dag_key, run_id, task_id, node = row[:8]
        map_index, try_number, kind, code, seconds, credits, reserved, ran, estimate, written = row[8:]
        if opened != latest:
            yield from uses.values()
            uses, latest = {}, opened
        if not (use := uses.get(window_id)):
            use = uses[window_id] = Use(opened, window_id, account, warehouse, dag_key, run_id, task_id, node)
            use.map_index, use.try_number = map_index, try_number
        use.seconds += seconds
        use.credits += credits
        detail = _DETAIL.decode(written)
        use.price = detail.price or use.price
        if code in REASONS:
            continue
        use.gate_seconds += seconds
        use.gate_credits += credits
        use.statement_seconds += ran
        use.was_suspended |= code == "suspended"
        if detail.busy is not None or kind == "expiry":
            use.busy = [(opened, opened + reserved)] if detail.busy is None else detail.busy
            use.expired, use.estimated_seconds = detail.busy is None, estimate
            use.rate, use.tail, use.size = detail.rate, detail.tail, detail.size or detail.rate
            use.per_query, use.without_repeats = detail.per_query, detail.without_repeats
            use.fingerprints, use.bytes = detail.fingerprints, detail.bytes
            use.shown_by, models = detail.shown_by, [node] if node else detail.models or []
            use.is_dbt, use.model = bool(models), models[0] if len(models) == 1 else ""
    yield from uses.values()
