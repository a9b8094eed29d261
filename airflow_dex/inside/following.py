"""Follows work inside Snowflake, and charges each warehouse for the time that it was seen to be up."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from airflow_dex.billing.amounts import show_seconds
from airflow_dex.billing.spans import Span, length
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate.flight import Flight
from airflow_dex.gate.gate import Gate
from airflow_dex.gate.link import Link
from airflow_dex.gate.open_window import OpenWindow
from airflow_dex.hooks.sql_api import SqlApiHook
from airflow_dex.inside.ticket import InsideTicket
from airflow_dex.inside.uptime import Uptime
from airflow_dex.ledger.records import Settlement
from airflow_dex.sql_api.follower import Follower
from airflow_dex.sql_api.ticket import Ending

_LOOK_EVERY = 15.0
_CUT_OFF = re.compile(r"Code: 000(604|630)\b")


class _ApproximateWindow(OpenWindow):
    def settlement(self, *args: Any) -> Settlement:
        settlement = super().settlement(*args)
        incomplete = ["approximate", *sorted(self.outside_spend)]
        return replace(
            settlement, detail={**settlement.detail, "approximate": True, "incomplete": incomplete}
        )


class InsideFollower(Follower):
    """For a statement that waits for the work. Ending it starts no more steps, but the running one runs on."""

    ticket: InsideTicket

    def __init__(
        self, ticket: InsideTicket, hook: SqlApiHook, gate: Gate, link: Link, flight: Flight | None
    ) -> None:
        super().__init__(ticket, hook, gate, flight)
        self.link, self._overran = link, False
        self._uptimes = {
            held.window.warehouse: Uptime(flight.started, held.sighting)
            for held in (flight.windows if flight else ())
            if flight and held.window.warehouse in ticket.plan.warehouses
        }

    def pause(self) -> float:
        """Shorter than any idle tail, so that no cycle can pass unseen."""
        tails = [held.sighting.terms.tail for held in (self.flight.windows if self.flight else ())]
        most = min([_LOOK_EVERY, *(tail / 2 for tail in tails if tail)])
        return min(most, 1.0 if self._overran else super().pause())

    def poll(self) -> Ending | None:
        self._watch()
        ending = self.leave() if self._overran else super().poll()
        self._overran |= bool(ending and ending.cancelled)
        held_until = (
            max((held.window.deadline for held in self.flight.windows), default=0) if self.flight else 0
        )
        if not ending or (self._overran and ending.unsure and self.gate.clock.now() < held_until):
            return None
        return ending.model_copy(
            update={"busy": self._busy(ending), "cancelled": "deadline" if self._overran else None}
        )

    def look(self) -> Ending | None:
        ending, now = super().look(), self.gate.clock.now()
        if not (ending and _CUT_OFF.search(ending.message)):
            return ending
        runs_until = ending.at + self.ticket.plan.bound
        if now < runs_until and not all(
            self.link.sight(name).proves_idle(u.first) for name, u in self._uptimes.items()
        ):
            return None
        return ending.model_copy(update={"at": min(now, runs_until)})

    def settle(self, ending: Ending) -> DexRefusal | None:
        flight = self.flight
        cut_off = flight and (
            ending.cancelled == "deadline" or ending.at > flight.started + flight.timeout - 0.1
        )
        if flight and cut_off and not ending.ok:
            flight.cancelled = flight.overrun(ending.at - flight.started) or DexRefusal(
                "killed_at_budget",
                f"{self.ticket.plan.what} was stopped after {show_seconds(flight.timeout)}, all that was reserved "
                f"for it but for a last step. Raise the budget, or lower the timeouts. {self.ticket.plan.fix};",
            )
        return super().settle(ending)

    def account_for(self, flight: Flight, ending: Ending) -> None:
        busy = self._busy(ending) if ending.busy is None else ending.busy
        for index, held in enumerate(flight.windows):
            held = flight.windows[index] = _ApproximateWindow(**vars(held))
            flight.tab.windows[held.window.account, held.window.warehouse] = held
            held.busy = busy.get(held.window.warehouse, held.busy)
            held.used, held.watch.done = [], length(held.busy)

    def _watch(self) -> bool:
        """False if a warehouse could not be seen."""
        for name, uptime in self._uptimes.items():
            try:
                sighting = self.link.sight(name)
            except Exception:
                return False
            if uptime.see(sighting):
                with suppress(Exception):  # It only helps the ledger to tell the cycles apart.
                    self.gate.desk.ledger().observe(f"{self.link.account.name}/{name}", sighting)
        return True

    def _busy(self, ending: Ending) -> dict[str, list[Span]]:
        """A warehouse that is left out counts as busy throughout."""
        polled_on, now = self.ticket.plan.polled_on, self.gate.clock.now()
        busy = {
            name: uptime.busy(now if name == polled_on else ending.at)
            for name, uptime in (self._uptimes.items() if self._watch() else ())
        }
        if (serverless := self.ticket.plan.serverless) and self.flight:
            start = max(self.flight.started, ending.began or 0)
            seconds = min(math.ceil(ending.at - start), serverless.seconds / serverless.width)
            busy[serverless.name] = [(start, start + max(0, seconds))]
        return busy
