"""The ledger as one locked transaction sees and changes it."""

from __future__ import annotations

import json
import math
from collections.abc import Collection
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from sqlalchemy import Text, bindparam, cast, literal, select, union_all

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import Budget, TaskKey, hour_of_week, start_of
from airflow_dex.core.billing.timeline import Corrections, Timeline
from airflow_dex.core.billing.warehouse import CLOCK_SKEW, Pricing, WarehouseSnapshot
from airflow_dex.core.billing.windows import Window
from airflow_dex.core.ledger import open_windows, schema, stored_json, totals, trends, zones
from airflow_dex.core.ledger.batch import Batch, replacing
from airflow_dex.core.ledger.records import Entry, Expiry, Kind, Status, task_key_of

_e = schema.entries.c
_TIMELINES = select(literal("timeline"), *schema.timelines.c["place", "body"], *open_windows.NO_FIGURES)
_VERSIONS = select(
    literal("policy"), *schema.publishers.c["key", "name", "version"], open_windows.NO_FIGURES[1]
)
_STATE = union_all(*open_windows.OUTLINED, _TIMELINES, zones.IN_USE, *totals.OF_BUDGETS, _VERSIONS)
_STATE_OF_ANY_FORMAT = union_all(open_windows.WHOLE, _TIMELINES, zones.IN_USE, *totals.OF_BUDGETS)

_NAMES = [column.name for column in _e if column.name != "detail"]
_ENTRIES = select(*(_e[name] for name in _NAMES), cast(_e.detail, Text)).order_by(_e.id)
_OF_WINDOW = _ENTRIES.where(_e.window_id == bindparam("window_id"))
_CHARGES = _ENTRIES.where(_e.window_id.in_(bindparam("window_ids")), _e.kind != "correction")


class LedgerTransaction:
    """The state that a call needs, read in one round trip. Changes are complete once `save` has been called."""

    def __init__(
        self,
        batch: Batch,
        now: float,
        budgets: Collection[Budget] = (),
        *,
        outlined: bool = False,
        window_id: str = "",
    ) -> None:
        """Read the state for these `budgets` and this window. A ledger of the present format is `outlined`."""
        self.batch, self.now = batch, now
        state = _STATE if outlined else _STATE_OF_ANY_FORMAT
        keys = totals.keys_of(budgets)
        rows = batch.read(state, window_ids=[window_id], **keys)
        self.windows = open_windows.OpenWindows(batch, rows)
        self.totals = totals.Totals(self.batch)
        self.totals.note([row for row in rows if row[0] == "total"], **keys)
        self.totals.read_granted_runs(budgets)
        self.zones: set[str] = {row[1] for row in rows if row[0] == "zone"}
        self.new_zones = {budget.zone for budget in budgets} - {"", *self.zones}
        """The budgets' time zones that have no totals yet."""
        self.versions = {row[1]: int(row[3]) for row in rows if row[0] == "policy"}
        self._stored: dict[str, str] = {row[1]: row[2] for row in rows if row[0] == "timeline"}
        self._timelines: dict[str, Timeline] = {}
        self._to_save: set[str] = set()

    @property
    def midnight(self) -> float:
        """The latest midnight, in UTC or in any budget's time zone."""
        return max(start_of("day", self.now, zone) for zone in ("", *self.zones))

    def timeline(self, place: str) -> Timeline:
        """Return a warehouse's timeline, whose changes `save` will store."""
        self._to_save.add(place)
        return self.read_timeline(place)

    def read_timeline(self, place: str) -> Timeline:
        if place not in self._timelines:
            body = self._stored.get(place)
            self._timelines[place] = stored_json.decode(body, Timeline) if body else Timeline()
        return self._timelines[place]

    def pricings(self) -> dict[str, Pricing]:
        """Return each warehouse's latest pricing, by name. Of one name in several accounts, take the most expensive."""
        found: dict[str, Pricing] = {}
        for place in self._stored:
            if latest := self.read_timeline(place).latest:
                name = place.partition("/")[2]
                found[name] = found.get(name, latest.pricing) | latest.pricing
        return found

    def is_in_use(self, place: str) -> bool:
        return bool(self.windows.on(place))

    def is_alone(self, window: Window) -> bool:
        """Whether no other window is open on its warehouse."""
        return all(other.id == window.id for other in self.windows.on(window.place))

    def entries_of(self, window_id: str) -> list[Any]:
        return self._entries(_OF_WINDOW, window_id=window_id)

    def open(self, window: Window) -> None:
        self.windows.put(window)

    def close(self, window: Window, kind: Kind, status: Status, spend: Spend, **more: Any) -> None:
        if window.id in self.windows:
            self.windows.remove(window.id)
            more["reserved_seconds"] = window.deadline - window.opened
        pricing = {"rate": window.pricing.rate, "tail": window.pricing.tail}
        pricing |= {"per_query": True, "approximate": True} if window.pricing.per_query else {}
        more["detail"] = {**pricing, **more.get("detail", {}), "sessions": list(window.sessions)}
        if window.owner:
            more["detail"]["process"] = window.owner
        if window.process:
            more["detail"]["airflow"] = window.process.partition("/")[0]
        if window.query_ids:
            more["detail"].setdefault("query_ids", window.query_ids)
        where = (window.account, window.warehouse, window.id)
        self.append(
            Entry(kind, status, window.task_key, window.opened, self.now, *where, spend=spend, **more)
        )

    def expire(self, window: Window, until: float, reason: Expiry) -> Spend:
        """Settle a window whose task cannot, as if it was busy throughout."""
        window = replace(window, deadline=max(until, window.opened))
        if window.pricing.per_query:
            spend = window.cost_of_queries(window.deadline)
        else:
            spend = self.timeline(window.place).expire(window, window.deadline)
        self.close(window, "expiry", "unknown", spend, code=reason)
        return spend

    def expire_overdue(self) -> None:
        for window in self.windows.whole(
            [each.id for each in self.windows.outlines if each.expires < self.now]
        ):
            self.expire(window, window.abandoned_until, "deadline_passed")

    def skip_suspended_time(self, place: str, snapshot: WarehouseSnapshot) -> None:
        """If the warehouse is suspended, charge its lapsed windows of delegated work until then, and open them anew.

        The work may still go on. Without this, a dead worker's window would be charged until its deadline.
        """
        if snapshot.up or snapshot.statements != 0 or snapshot.resumed_on is None:
            return
        at, down_since = snapshot.at, self.timeline(place).suspended_since
        lapsed = (w for w in self.windows.on(place) if w.stops_within and w.has_lapsed(self.now))
        for window in self.windows.whole([each.id for each in lapsed if each.opened < at]):
            if down_since > window.opened + CLOCK_SKEW:
                self.expire(window, min(window.deadline, at - snapshot.pricing.tail), "seen_ended")
            elif at >= window.deadline:
                self.close(window, "expiry", "unknown", Spend(), code="seen_ended")
            if at < window.deadline:
                self.open(replace(window, opened=at, may_wake=True, joined=None, has_entries=True))

    def append(self, entry: Entry) -> None:
        self.batch.insert(schema.entries, entry.row())
        if entry.spend or entry.kind == "settlement":
            keys = [*entry.task_key.totals(entry.opened_at, self.zones), hour_of_week(entry.opened_at)]
            self.totals.add(keys, entry.task_key.spender, entry.spend)
        trends.add(self.batch, entry)

    def observe(
        self,
        place: str,
        snapshot: WarehouseSnapshot,
        reason: str = "warehouse_changed",
        by: TaskKey | None = None,
    ) -> Spend:
        return self.correct(self.timeline(place).observe(snapshot, in_use=self.is_in_use(place)), reason, by)

    def correct(self, corrections: Corrections, reason: str, by: TaskKey | None = None) -> Spend:
        """Book corrections. Return the part that concerns the run of the task `by`, which puts that in its XCom."""
        own, payers = Spend(), [window_id for window_id, spend in corrections.items() if spend]
        latest_charges = {
            row.window_id: row
            for some in self.batch.slices(payers)
            for row in self._entries(_CHARGES, window_ids=some)
        }
        for window_id, spend in corrections.items():
            if spend and (row := latest_charges.get(window_id)):
                task_key = task_key_of(vars(row))
                where = (row.account, row.warehouse, window_id)
                entry = Entry(
                    "correction", "unknown", task_key, row.opened_at, self.now, *where, reason, spend
                )
                entry.detail.update(
                    {key: row.detail[key] for key in ("models", "shown_by") if key in row.detail}
                )
                if by and by.run == task_key.run:
                    own, entry.detail["in_xcom"] = own + spend, True
                self.append(entry)
        return own

    def charge_late_suspends(self, place: str) -> None:
        self.correct(self.timeline(place).charge_late_suspends(self._open_since(place)), "late_suspend")

    def save(self) -> None:
        self.windows.save()
        self.totals.save()
        for place in self._to_save:
            timeline = self._timelines[place]
            timeline.forget(self.now, self._open_since(place))
            if (body := stored_json.encode(timeline)) != self._stored.get(place):
                self.batch.insert(
                    schema.timelines, {"place": place, "body": body}, on_conflict=replacing("body")
                )

    def _entries(self, query: Any, **values: object) -> list[Any]:
        return [
            SimpleNamespace(**dict(zip(_NAMES, row, strict=True)), detail=json.loads(detail))
            for *row, detail in self.batch.read(query, **values)
        ]

    def _open_since(self, place: str) -> float:
        return min([window.opened for window in self.windows.on(place)], default=math.inf)
