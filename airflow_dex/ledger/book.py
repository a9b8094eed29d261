"""The ledger as one locked transaction sees and changes it."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterable
from dataclasses import fields
from typing import Any

from msgspec.json import Decoder
from sqlalchemy import bindparam, select

from airflow_dex.billing.amounts import Spend
from airflow_dex.billing.budgets import Budget, Work
from airflow_dex.billing.spans import Span
from airflow_dex.billing.timeline import Corrections, Timeline
from airflow_dex.billing.warehouse import Sighting
from airflow_dex.billing.windows import Window
from airflow_dex.ledger import rollups, schema, totals
from airflow_dex.ledger.batch import Batch, as_json, replacing
from airflow_dex.ledger.queue import Place, Queue
from airflow_dex.ledger.records import Entry, Kind, Status

_WINDOW, _TIMELINE = Decoder(Window, strict=False), Decoder(Timeline, strict=False)

_STATE = (
    "SELECT 'waiter', id, budget, since, expires FROM dex_waiters "
    "UNION ALL SELECT 'window', id, body, 0, 0 FROM dex_windows "
    "UNION ALL SELECT 'timeline', place, body, 0, 0 FROM dex_timelines"
)
_ENTRIES_OF = select(schema.entries).where(schema.entries.c.window_id == bindparam("id"))
_PUT_WINDOW, _PUT_TIMELINE = replacing("id", "body"), replacing("place", "body")


class Book:
    """It reads all that it is likely to need at once. `budgets` are those that it will be asked about."""

    def __init__(self, batch: Batch, now: float, budgets: Collection[Budget] = ()) -> None:
        self.batch, self.now = batch, now
        sums, values = totals.query(budgets) if budgets else ("", [])
        rows = self.batch.read(f"{_STATE} UNION ALL {sums}" if sums else _STATE, *values)
        self.windows: dict[str, Window] = {
            row[1]: _WINDOW.decode(row[2]) for row in rows if row[0] == "window"
        }
        self.queue = Queue(self.batch, [Place(*row[1:]) for row in rows if row[0] == "waiter"], now)
        self.totals = totals.Totals(self.batch)
        self.totals.note(budgets, [row for row in rows if row[0] == "total"])
        self._stored: dict[str, str] = {row[1]: row[2] for row in rows if row[0] == "timeline"}
        self._timelines: dict[str, Timeline] = {}

    def timeline(self, place: str) -> Timeline:
        if place not in self._timelines:
            body = self._stored.get(place)
            self._timelines[place] = _TIMELINE.decode(body) if body else Timeline()
        return self._timelines[place]

    def is_alone(self, window: Window) -> bool:
        """Whether no other window is open on its warehouse."""
        return not any(
            other.place == window.place and other.id != window.id for other in self.windows.values()
        )

    def entries_of(self, window_id: str) -> list[Any]:
        return list(self.batch.connection.execute(_ENTRIES_OF, {"id": window_id}))

    def open(self, window: Window) -> None:
        self.windows[window.id] = window
        row = {"id": window.id, "body": as_json(window)}
        self.batch.insert("dex_windows", row, on_conflict=_PUT_WINDOW)

    def close(self, window: Window, kind: Kind, status: Status, spend: Spend, **more: Any) -> None:
        if self.windows.pop(window.id, None):
            self.batch.write("DELETE FROM dex_windows WHERE id = ?", window.id)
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
        self.batch.insert("dex_entries", {**entry.row(), "detail": json.dumps(entry.detail)})
        if entry.spend:
            self.totals.add(entry.work.totals(entry.opened_at), entry.work.dag_id, entry.spend)
        rollups.add(self.batch, entry)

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
            if (body := as_json(timeline)) != self._stored.get(place):
                self.batch.insert("dex_timelines", {"place": place, "body": body}, on_conflict=_PUT_TIMELINE)

    def _open_since(self, place: str) -> float:
        return min((w.opened for w in self.windows.values() if w.place == place), default=math.inf)
