"""Reads Snowflake's metering through the gate, compares the ledger with it, and books the difference."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from snowflake.connector.errors import ProgrammingError
from sqlalchemy import func, select

from airflow_dex.core.billing.amounts import show_credits
from airflow_dex.core.billing.spans import Span, union
from airflow_dex.core.billing.warehouse import SERVERLESS
from airflow_dex.core.clock import Clock
from airflow_dex.core.figures import uses
from airflow_dex.core.ledger import reach as stored_reach
from airflow_dex.core.ledger import reconciled
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.reconciled import Correction
from airflow_dex.core.ledger.schema import entries
from airflow_dex.core.snowflake.text import literal
from airflow_dex.exceptions import DexRefusal
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.reports import reach, task_graphs
from airflow_dex.tools.reports.ours import HAS_OUR_TAG, ChargedWindow, OurWork, metered_by_window
from airflow_dex.tools.reports.pruning import pruned_before
from airflow_dex.tools.reports.reconcile import HOUR, Hour, Queries, compare
from airflow_dex.tools.reports.task_graphs import Cost, GraphHistory

COMPLETE_AFTER = 3 * HOUR
"""The metering view's documented delay."""

FIGURES = ("metered", "ledger", "others", "error", "acceleration")

_IS_FREE = "warehouse_size is null"
"""QUERY_HISTORY lists a statement that used no warehouse under its session's warehouse, but gives it no size."""

_LONGEST_WINDOW = 7 * 86400
_NOT_AUTHORIZED = (2003, 3001)


@dataclass(frozen=True)
class Reconciliation:
    ledger: Ledger
    clock: Clock
    account: str
    warehouses: tuple[str, ...]
    since: int
    until: int
    users: Sequence[str] = ()
    """Snowflake users whose statements count as the tasks', although the gate has never logged in as them."""

    @classmethod
    def plan(cls, context: ToolContext, days: float, users: Sequence[str] = ()) -> Reconciliation:
        """Plan to reconcile the complete hours of the last `days`, from the ledger's first entry on."""
        if not 0 < days <= 365:
            raise DexRefusal("bad_argument", f"days is {days}. Snowflake keeps a year: use 1 to 365.")
        account, gate_context = context.account, context.gate_context
        name, ledger, now = account.name, gate_context.ledger(), gate_context.gate.clock.now()
        until = int((now - COMPLETE_AFTER) // HOUR * HOUR)
        # A window that was pruned can have run on into the next day.
        whole_from = pruned + 86400 if (pruned := pruned_before(ledger.database)) else 0
        ours = (entries.c.account == name) & (entries.c.window_id != "")
        with ledger.database.reading() as connection:
            first = connection.scalar(select(func.min(entries.c.opened_at)).where(ours)) or now
            since = min(until, int(max(first, whole_from, until - days * 86400) // HOUR * HOUR))
            used = select(entries.c.warehouse).where(ours, entries.c.opened_at >= since).distinct()
            warehouses = sorted({*connection.scalars(used), *account.policy.snowflake.named_warehouses()})
        # Serverless tasks are in no warehouse's metering.
        metered = tuple(name for name in warehouses if not name.startswith(SERVERLESS))
        return cls(ledger, gate_context.gate.clock, account.name, metered, since, until, users)

    @property
    def queries(self) -> list[str]:
        """The SQL that `run` sends. Empty if no hour is complete."""
        return list(self._queries.values())

    @cached_property
    def _queries(self) -> dict[str, str]:
        if self.since >= self.until or not self.warehouses:
            return {}
        before, since, until = (
            f"'{_utc(at):%Y-%m-%d %H:%M:%S}+00:00'::timestamp_ltz"
            for at in (self.since - 86400, self.since, self.until)
        )
        there = f"start_time < {until} and warehouse_name in ({', '.join(map(literal, self.warehouses))})"
        adaptive = ", ".join(map(literal, self.ours.adaptive))
        statements, sessions = reach.queries(since, until, self.users)
        queries = {
            "metered": "select warehouse_name, start_time, sum(credits_used_compute) "
            f"from snowflake.account_usage.warehouse_metering_history where start_time >= {since} and {there} "
            "group by 1, 2",
            "history": f"select warehouse_name, min(start_time), max(end_time), session_id, {_IS_FREE}, "
            "min_by(query_id, start_time), max_by(query_id, total_elapsed_time) "
            f"from snowflake.account_usage.query_history where start_time >= {before} and {there} "
            f"group by warehouse_name, session_id, {_IS_FREE}, date_trunc('minute', start_time)",
            "accelerated": "select warehouse_name, start_time, credits_used_query_acceleration, query_id, "
            f"root_query_id, {HAS_OUR_TAG} "
            f"from snowflake.account_usage.query_attribution_history where start_time >= {since} and {there} "
            "and credits_used_query_acceleration > 0",
            "statements": statements,
            "sessions": sessions,
            **task_graphs.queries(
                before, [each for each in self.ours.inside.values() if each.ended >= self.since]
            ),
        }
        if adaptive:
            queries["adaptive"] = (
                "select query_id, root_query_id, sum(credits_used_compute) "
                f"from snowflake.account_usage.query_metering_history where query_metering_hour >= {before} "
                f"and warehouse_name in ({adaptive}) group by 1, 2"
            )
        return queries

    @cached_property
    def ours(self) -> OurWork:
        return OurWork.read(self.ledger.database, self.account, self.since - _LONGEST_WINDOW)

    def run(self, connect: Callable[[], Any], tolerance: float, *, apply: bool = False) -> dict[str, Any]:
        """Compare the ledger with the metering, and with `apply`, book the difference.

        `connect` opens a gated connection. The result's figures are credits, and include what `apply` has booked.
        """
        if not 0 <= tolerance <= 1:
            raise DexRefusal("bad_argument", f"tolerance is {tolerance}. Use a share, such as 0.02 for 2%.")
        results, history, reached = {}, None, None
        if self.queries:
            with closing(connect()) as connection:
                answers = {key: _fetch_if_allowed(connection, sql) for key, sql in self._queries.items()}
            metered, history, statements = answers["metered"], answers["history"], answers["statements"]
            if metered is None:
                raise DexRefusal(
                    "not_allowed",
                    f"The role cannot read WAREHOUSE_METERING_HISTORY. {_grant_advice('USAGE')}",
                )
            if statements is not None:
                reached = reach.measured(statements, answers["sessions"], self.ours)
                figures = (self.since, self.until, reached["statement_seconds"], reached["gated_seconds"])
                stored_reach.write(self.ledger.database, stored_reach.Reach(self.account, *figures))
            graphs = GraphHistory.of(answers, self.ours.inside)
            our_ids = self.ours.query_ids | graphs.query_ids()
            ours = [
                (name, start, credits)
                for name, start, credits, *ids, is_tagged in answers["accelerated"] or ()
                if not our_ids.isdisjoint(ids)
                or (is_tagged and self.ours.may_have_run(name, start.timestamp()))
            ]
            for name in self.warehouses:
                if name in self.ours.adaptive:
                    results[name] = self._adaptive_figures(name, answers["adaptive"] or [], tolerance, apply)
                else:
                    hours = self._hours(name, metered, history)
                    results[name] = self._figures(name, hours, _by_hour(ours, name), tolerance, apply)
            results |= self._serverless_figures(graphs, tolerance, apply)
        return {
            "since": _utc(self.since).isoformat(),
            "until": _utc(self.until).isoformat(),
            "warehouses": results,
            "reach": reached,
            "saw_other_queries": history is not None,
            "ok": all(result["ok"] for result in results.values()),
        }

    def _split_history(self, history: list[Any]) -> Queries:
        """Sort the history into our work and other people's. A row is a minute of one session, free or billed.

        The ledger knows a container's or the SQL API's session only by its queries. Such a query can be a free batch
        around billed statements, so free rows help to tell whose a session is.
        """
        by_query = {row[3] for row in history if not self.ours.query_ids.isdisjoint(row[5:])}
        spans = defaultdict[str, list[Span]](list)
        for _, start, end, session, is_free, *_ in history:
            if not is_free:
                whose = "ours" if session in self.ours.sessions or session in by_query else "others"
                spans[whose].append((start.timestamp(), end.timestamp() + 0.001))
        return Queries(**{whose: union(each) for whose, each in spans.items()})

    def _complete(self, windows: dict[str, ChargedWindow]) -> dict[str, ChargedWindow]:
        return {
            key: each
            for key, each in windows.items()
            if each.opened >= self.since and each.ended <= self.until
        }

    def _adaptive_figures(
        self, name: str, queries: list[Any], tolerance: float, apply: bool
    ) -> dict[str, Any]:
        windows = self._complete(self.ours.adaptive[name])
        metered = metered_by_window(
            windows, ((query, root, float(used or 0)) for query, root, used in queries)
        )
        return self._by_window(
            windows, {key: Cost(used, used) for key, used in metered.items()}, tolerance, apply
        )

    def _serverless_figures(self, graphs: GraphHistory, tolerance: float, apply: bool) -> dict[str, Any]:
        """Reconcile each task graph's serverless tasks, under the name that the ledger has for them."""
        # A window outside the hours that are compared can still share a metered period with one inside them.
        windows = {
            key: each
            for key, each in self.ours.inside.items()
            if each.warehouse.startswith(SERVERLESS) and each.gate_credits
        }
        costs, by_name = graphs.costs(windows, self.until), defaultdict[str, dict[str, ChargedWindow]](dict)
        for key, window in self._complete(windows).items():
            by_name[window.warehouse][key] = window
        return {name: self._by_window(by_name[name], costs, tolerance, apply) for name in sorted(by_name)}

    def _by_window(
        self, windows: dict[str, ChargedWindow], costs: dict[str, Cost], tolerance: float, apply: bool
    ) -> dict[str, Any]:
        """Reconcile each window with its cost. The gate charges an upper bound, so only too low a charge fails."""
        booked, hours = 0.0, defaultdict[int, Counter[str]](Counter)
        for key, window in windows.items():
            least, most = costs.get(key, (window.credits, window.credits))
            charged, truth = window.credits, max(least, min(window.gate_credits, most))
            if apply and abs(truth - charged) > 1e-9:
                change = reconciled.book_window(self.ledger, key, truth, self.clock.now())
                booked, charged = booked + change, charged + change
            figures = {"metered": most, "ledger": charged, "others": most - truth, "error": truth - charged}
            hours[int(window.opened // HOUR * HOUR)].update(figures)
        rows: list[dict[str, Any]] = [
            {"hour": _utc(start).isoformat(), **{key: float(hour[key]) for key in FIGURES}}
            for start, hour in sorted(hours.items())
        ]
        total = {key: sum(row[key] for row in rows) for key in FIGURES}
        is_ok = total["error"] <= tolerance * total["ledger"] + 1e-6
        return {
            **total,
            "booked": booked,
            "ok": is_ok,
            "hours": rows,
            "unproved": len(windows.keys() - costs.keys()),
        }

    def _hours(self, name: str, metered: list[Any], history: list[Any] | None) -> dict[int, Hour]:
        ours = uses.read(
            self.ledger.database,
            self.since - _LONGEST_WINDOW,
            self.until + HOUR,
            account=self.account,
            warehouse=name,
        )
        queries = None if history is None else self._split_history([row for row in history if row[0] == name])
        return compare(ours, _by_hour(metered, name), queries, (self.since, self.until))

    def _figures(
        self, name: str, hours: dict[int, Hour], accelerated: dict[int, float], tolerance: float, apply: bool
    ) -> dict[str, Any]:
        booked_now = (
            sum(self._book(each) for each in self._corrections(name, hours, accelerated)) if apply else 0.0
        )
        booked = reconciled.booked(self.ledger.database, "reconciled", self.account, name)
        rows: list[dict[str, Any]] = [
            {
                "hour": _utc(start).isoformat(),
                "metered": hour.metered,
                "ledger": hour.charged + booked.get(start, 0),
                "others": hour.others,
                "error": hour.error - booked.get(start, 0),
                "acceleration": accelerated.get(start, 0.0),
            }
            for start, hour in hours.items()
        ]
        total = {key: sum(row[key] for row in rows) for key in FIGURES}
        margin, slack = tolerance * total["ledger"] + 1e-6, sum(hour.slack for hour in hours.values())
        return {
            **total,
            "booked": booked_now,
            "ok": -margin <= total["error"] <= margin + slack,
            "hours": rows,
        }

    def _corrections(
        self, name: str, hours: dict[int, Hour], accelerated: dict[int, float]
    ) -> Iterator[Correction]:
        """Yield only the corrections that differ from what is booked, because booking each one locks the ledger."""
        usual_rate = max((hour.rate for hour in hours.values()), default=0) or 1
        for reason in reconciled.REASONS:
            booked = reconciled.booked(self.ledger.database, reason, self.account, name)
            for start, hour in hours.items():
                is_time = reason == "reconciled"
                credits = hour.proven_error if is_time else accelerated.get(start, booked.get(start, 0))
                if credits != booked.get(start, 0):
                    rate = (hour.rate or usual_rate) if is_time else 0
                    yield Correction(reason, self.account, name, start, credits, rate, hour.shares())

    def _book(self, correction: Correction) -> float:
        return reconciled.book(self.ledger, correction, self.clock.now())


def _by_hour(rows: Iterable[Any], warehouse: str) -> dict[int, float]:
    """Sum one warehouse's credits by hour, from rows of (warehouse, time, credits)."""
    sums: dict[int, float] = defaultdict(float)
    for name, start, credits in rows:
        if name == warehouse:
            sums[int(start.timestamp() // HOUR * HOUR)] += float(credits or 0)
    return dict(sums)


def failure(result: dict[str, Any]) -> DexRefusal:
    wrong = "; ".join(
        f"{name} by {show_credits(abs(w['error']))} too {'little' if w['error'] > 0 else 'much'}, "
        f"of {show_credits(w['metered'])} metered"
        for name, w in result["warehouses"].items()
        if not w["ok"]
    )
    blind = f" Without QUERY_HISTORY, others' use of the same hours counts as error. {_grant_advice('GOVERNANCE')}"
    return DexRefusal(
        "verify_failed",
        f"The ledger is off for {wrong}. Check snowflake.rates against your contract, and look for windows "
        "that were charged in full: airflow-dex ledger list --kind expiry. "
        "`reconcile --apply` books what is surely ours." + ("" if result["saw_other_queries"] else blind),
    )


def _fetch_if_allowed(connection: Any, sql: str) -> list[Any] | None:
    """Return a query's rows, or None if the role may not read the view."""
    try:
        return list(connection.cursor().execute(sql))
    except ProgrammingError as error:
        if error.errno in _NOT_AUTHORIZED:
            return None
        raise


def _grant_advice(viewer: str) -> str:
    return f"Run: GRANT DATABASE ROLE SNOWFLAKE.{viewer}_VIEWER TO ROLE <role>;"


def _utc(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)
