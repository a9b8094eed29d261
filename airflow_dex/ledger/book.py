"""The ledger as one locked transaction sees and changes it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import fields
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, bindparam, select, text

from airflow_dex.billing.amounts import Spend
from airflow_dex.billing.budgets import Budget, Work
from airflow_dex.billing.spans import Span
from airflow_dex.billing.timeline import Corrections, Timeline
from airflow_dex.billing.warehouse import Sighting
from airflow_dex.billing.windows import Window
from airflow_dex.ledger import rollups, schema
from airflow_dex.ledger.records import Entry, Kind, Status

_WINDOW, _TIMELINE = TypeAdapter(Window), TypeAdapter(Timeline)
_read_window = lru_cache(maxsize=512)(_WINDOW.validate_json)
"""Every transaction reads all open windows, and few of them have changed since the last."""

# SQLite and Postgres spell an upsert alike; SQLAlchemy has a construct for each.
_PUT_WINDOW = text(
    "INSERT INTO dex_windows (id, body) VALUES (:id, :body) ON CONFLICT (id) DO UPDATE SET body = excluded.body"
)
_PUT_TIMELINE = text(
    "INSERT INTO dex_timelines (place, body) VALUES (:place, :body) "
    "ON CONFLICT (place) DO UPDATE SET body = excluded.body"
)
_ADD_TO_TOTAL = text(
    "INSERT INTO dex_totals (total, dag_id, seconds, credits) VALUES (:total, :dag_id, :seconds, :credits) "
    "ON CONFLICT (total, dag_id) DO UPDATE "
    "SET seconds = dex_totals.seconds + excluded.seconds, credits = dex_totals.credits + excluded.credits"
)
_OPEN = text(
    "SELECT 'window', id, body FROM dex_windows UNION ALL SELECT 'timeline', place, body FROM dex_timelines"
)
_DROP_WINDOW = text("DELETE FROM dex_windows WHERE id = :id")
_TOTALS = select(schema.totals).where(schema.totals.c.total.in_(bindparam("totals", expanding=True)))
_ENTRIES_OF = select(schema.entries).where(schema.entries.c.window_id == bindparam("id"))
_APPEND = schema.entries.insert()


class Book:
    def __init__(self, connection: Connection, now: float) -> None:
        self.connection, self.now = connection, now
        self.windows: dict[str, Window] = {}
        self._stored: dict[str, str] = {}
        self._timelines: dict[str, Timeline] = {}
        for kind, key, body in connection.execute(_OPEN):
            if kind == "window":
                self.windows[key] = _read_window(body)
            else:
                self._stored[key] = body

    def timeline(self, place: str) -> Timeline:
        if place not in self._timelines:
            body = self._stored.get(place)
            self._timelines[place] = _TIMELINE.validate_json(body) if body else Timeline()
        return self._timelines[place]

    def totals(self, budgets: Collection[Budget]) -> tuple[dict[Budget, Spend], dict[Budget, Spend]]:
        """What each budget has been charged, and what top-ups have added to those that had any."""
        keys = {key for budget in budgets for key in (budget.total, budget.top_ups)}
        rows = self.connection.execute(_TOTALS, {"totals": list(keys)}).all()
        charged, added = {}, {}
        for budget in budgets:
            top_ups = budget.top_ups
            ours = [row for row in rows if row[0] == budget.total and budget.covers(row[1])]
            charged[budget] = Spend(sum(row[2] for row in ours), sum(row[3] for row in ours))
            if more := next((row for row in rows if row[0] == top_ups), None):
                added[budget] = Spend(more[2], more[3])
        return charged, added

    def total(self, key: str) -> Spend:
        return sum((Spend(*row[2:]) for row in self.connection.execute(_TOTALS, {"totals": [key]})), Spend())

    def add_to_total(self, key: str, spend: Spend) -> None:
        self.connection.execute(_ADD_TO_TOTAL, {"total": key, "dag_id": "", **vars(spend)})

    def entries_of(self, window_id: str) -> list[Any]:
        return list(self.connection.execute(_ENTRIES_OF, {"id": window_id}))

    def open(self, window: Window) -> None:
        self.windows[window.id] = window
        self.connection.execute(_PUT_WINDOW, {"id": window.id, "body": _WINDOW.dump_json(window).decode()})

    def close(self, window: Window, kind: Kind, status: Status, spend: Spend, **more: Any) -> None:
        if self.windows.pop(window.id, None):
            self.connection.execute(_DROP_WINDOW, {"id": window.id})
            more["reserved_seconds"] = window.deadline - window.opened
        terms = {"rate": window.terms.rate, "tail": window.terms.tail}
        more["detail"] = {**terms, **more.get("detail", {}), "sessions": list(window.sessions)}
        where = (window.account, window.warehouse, window.id)
        self.append(Entry(kind, status, window.work, window.opened, self.now, *where, spend=spend, **more))

    def expire(self, window: Window, until: float, reason: str) -> Spend:
        """Settle a window whose task cannot, as if it was busy throughout."""
        spend = self.timeline(window.place).presume(window, until)
        self.close(window, "expiry", "unknown", spend, code=reason)
        return spend

    def append(self, entry: Entry) -> None:
        self.connection.execute(_APPEND, entry.row())
        if entry.spend:
            part = {"dag_id": entry.work.dag_id, **vars(entry.spend)}
            totals = entry.work.totals(entry.opened_at)
            self.connection.execute(_ADD_TO_TOTAL, [{"total": total, **part} for total in totals])
        rollups.add(self.connection, entry)

    def observe(self, place: str, sighting: Sighting, own: Iterable[Span] = ()) -> None:
        self.correct(self.timeline(place).observe(sighting, list(own)), "warehouse_changed")

    def correct(self, corrections: Corrections, reason: str) -> None:
        for window_id, spend in corrections.items():
            if spend and (earlier := self.entries_of(window_id)):
                row = earlier[0]
                work = Work(**{field.name: getattr(row, field.name) for field in fields(Work)})
                where = (row.account, row.warehouse, window_id)
                entry = Entry("correction", "unknown", work, row.opened_at, self.now, *where, reason, spend)
                entry.detail.update({key: row.detail[key] for key in ("models",) if key in row.detail})
                self.append(entry)

    def charge_late_suspends(self, place: str) -> None:
        self.correct(self.timeline(place).charge_late_suspends(self._open_since(place)), "late_suspend")

    def save(self) -> None:
        for place, timeline in self._timelines.items():
            timeline.forget(self.now, self._open_since(place))
            if (body := _TIMELINE.dump_json(timeline).decode()) != self._stored.get(place):
                self.connection.execute(_PUT_TIMELINE, {"place": place, "body": body})

    def _open_since(self, place: str) -> float:
        return min((w.opened for w in self.windows.values() if w.place == place), default=math.inf)
