"""Identifies the queries in Snowflake's history that the ledger has charged.

A query's tag cannot tell: a user may replace it, and work on another ledger has the same one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct, json
from sqlalchemy import Text, cast, select

from airflow_dex.core.billing.spans import Span
from airflow_dex.core.billing.warehouse import SERVERLESS
from airflow_dex.core.gate.admitting import ACCELERATION
from airflow_dex.core.gate.window import MAX_IDS
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.reconciled import REASONS
from airflow_dex.core.ledger.schema import entries
from airflow_dex.core.snowflake.text import literal

OUR_TAG = '{"app":"dex"%'
"""The tag of gated work, on any ledger, unless its user has set one."""
HAS_OUR_TAG = f"coalesce(query_tag, '') like {literal(OUR_TAG)}"


class Charged(Struct, gc=False):
    """The fields of an entry's detail that name its queries, and say how they were charged."""

    sessions: list[int] = []
    query_ids: list[str] = []
    batch_ids: list[str] = []
    per_query: bool = False
    approximate: bool = False
    incomplete: list[str] = []


@dataclass
class ChargedWindow:
    """A window that is compared with the metering by itself, and not as part of an hour."""

    warehouse: str
    opened: float
    ended: float = 0.0
    credits: float = 0.0
    gate_credits: float = 0.0
    """As `credits`, without what `reconcile` has booked."""
    may_accelerate: bool = False
    query_ids: set[str] = field(default_factory=set)
    batch_ids: set[str] = field(default_factory=set)


@dataclass
class OurWork:
    sessions: set[int] = field(default_factory=set)
    query_ids: set[str] = field(default_factory=set)
    adaptive: dict[str, dict[str, ChargedWindow]] = field(default_factory=dict)
    """The windows on adaptive warehouses, by warehouse and window id."""
    inside: dict[str, ChargedWindow] = field(default_factory=dict)
    """By id, the windows of work inside Snowflake that was serverless, or may have been accelerated."""
    unlisted: dict[str, list[Span]] = field(default_factory=dict)
    """By warehouse, the windows that do not list all their queries."""

    @classmethod
    def read(cls, database: Database, account: str, since: float) -> OurWork:
        work = cls()
        for row, charged in _entries(database, account, since):
            kind, code, warehouse, window_id, opened, recorded, reserved, credits = row
            # Work inside Snowflake is polled by REST calls, whose statements have neither a tag nor a known id.
            is_listed = 0 < len(charged.query_ids) < MAX_IDS and (
                charged.per_query or not charged.approximate
            )
            if kind == "expiry" or (kind == "settlement" and not is_listed):
                work.unlisted.setdefault(warehouse, []).append((opened, recorded))
            work.sessions.update(charged.sessions)
            work.query_ids.update(charged.query_ids)
            if charged.per_query:
                work.adaptive.setdefault(warehouse, {}).setdefault(
                    window_id, ChargedWindow(warehouse, opened)
                )
            elif warehouse.startswith(SERVERLESS) or (
                charged.approximate and ACCELERATION in charged.incomplete
            ):
                work.inside.setdefault(window_id, ChargedWindow(warehouse, opened))
            if window := work.adaptive.get(warehouse, {}).get(window_id) or work.inside.get(window_id):
                window.credits += credits
                window.gate_credits += 0 if code in REASONS else credits
                window.may_accelerate |= ACCELERATION in charged.incomplete
                if kind != "correction" or charged.per_query:
                    # Work that nobody settled can run on after its entry, until the end of its reservation.
                    window.ended = max(recorded, opened + reserved if kind == "expiry" else 0)
                window.query_ids.update(charged.query_ids)
                window.batch_ids.update(charged.batch_ids)
        return work

    def may_have_run(self, warehouse: str, *starts: float) -> bool:
        """True if unlisted queries may be ours: they started in one window that does not list all its queries."""
        first, last = min(starts), max(starts)
        return any(opened <= first and last <= closed for opened, closed in self.unlisted.get(warehouse, ()))


def _entries(database: Database, account: str, since: float) -> Iterator[tuple[list[Any], Charged]]:
    e, decoder = entries.c, json.Decoder(Charged)
    query = select(
        *(
            e.kind,
            e.code,
            e.warehouse,
            e.window_id,
            e.opened_at,
            e.recorded_at,
            e.reserved_seconds,
            e.credits,
        ),
        cast(e.detail, Text),
    )
    query = query.where(e.account == account, e.window_id != "", e.opened_at >= since).order_by(e.id)
    with database.reading() as connection:
        for *row, detail in connection.execute(query.execution_options(yield_per=5000)):
            yield row, decoder.decode(detail)


def metered_by_window(
    windows: Mapping[str, ChargedWindow], queries: Iterable[tuple[str, str | None, float]]
) -> dict[str, float]:
    """Return the credits of each adaptive window whose cost QUERY_METERING_HISTORY proves.

    Each of `queries` is a query's id, its root's id and its credits.

    The view omits queries that cost next to nothing, and need not tie a batch's statements to the batch. So
    a window's charge is lowered only if the view has one of its queries, and a row for each of its batches.
    """
    window_of = {query_id: key for key, window in windows.items() for query_id in window.query_ids}
    credits, found = defaultdict[str, float](float), set[str | None]()
    for query_id, root_id, used in queries:
        if key := window_of.get(query_id) or window_of.get(root_id or ""):
            credits[key] += used
            found |= {query_id, root_id}
    return {
        key: used
        for key, used in credits.items()
        if windows[key].batch_ids <= found or used > windows[key].credits
    }
