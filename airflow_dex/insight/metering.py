"""Reads WAREHOUSE_METERING_HISTORY through the gate, and reconciles the ledger with it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from snowflake.connector.errors import ProgrammingError
from sqlalchemy import func, select

from airflow_dex.billing.amounts import show_credits
from airflow_dex.billing.spans import union
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate.gate import Gate
from airflow_dex.gate.link import Link
from airflow_dex.insight import uses
from airflow_dex.insight.reconcile import HOUR, compare
from airflow_dex.insight.stretches import stretches
from airflow_dex.ledger.database import Database
from airflow_dex.ledger.schema import entries
from airflow_dex.snowflake.text import literal

COMPLETE_AFTER = 3 * HOUR
"""The metering view's documented delay."""

_OUR_TAG = '{"app":"dex"%'
_LONGEST_WINDOW = 7 * 86400
_NOT_AUTHORIZED = (2003, 3001)


@dataclass(frozen=True)
class Reconciliation:
    database: Database
    account: str
    warehouses: tuple[str, ...]
    since: int
    until: int

    @classmethod
    def plan(cls, gate: Gate, link: Link, days: float) -> Reconciliation:
        """The complete hours of the last `days`, from the ledger's first entry on."""
        if not 0 < days <= 365:
            raise DexRefusal("bad_argument", f"days is {days}. Snowflake keeps a year: use 1 to 365.")
        account, database, now = link.account.name, gate.desk.ledger().database, gate.clock.now()
        until = int((now - COMPLETE_AFTER) // HOUR * HOUR)
        ours = (entries.c.account == account) & (entries.c.window_id != "")
        with database.reading() as connection:
            first = connection.scalar(select(func.min(entries.c.opened_at)).where(ours)) or now
            since = min(until, int(max(first, until - days * 86400) // HOUR * HOUR))
            used = select(entries.c.warehouse).where(ours, entries.c.opened_at >= since).distinct()
            warehouses = sorted({*connection.scalars(used), *link.policy.snowflake.warehouses})
        return cls(database, account, tuple(warehouses), since, until)

    @property
    def queries(self) -> list[str]:
        """What was metered, and when others' queries ran. None at all if no hour is complete yet."""
        if self.since >= self.until or not self.warehouses:
            return []
        before, since, until = (
            f"'{_utc(at):%Y-%m-%d %H:%M:%S}+00:00'::timestamp_ltz"
            for at in (self.since - 86400, self.since, self.until)
        )
        there = f"start_time < {until} and warehouse_name in ({', '.join(map(literal, self.warehouses))})"
        return [
            "select warehouse_name, start_time, sum(credits_used_compute) "
            f"from snowflake.account_usage.warehouse_metering_history where start_time >= {since} and {there} "
            "group by 1, 2",
            "select warehouse_name, min(start_time), max(end_time) "
            f"from snowflake.account_usage.query_history where start_time >= {before} and {there} "
            f"and coalesce(query_tag, '') not like {literal(_OUR_TAG)} "
            "group by warehouse_name, date_trunc('minute', start_time)",
        ]

    def run(self, connect: Callable[[], Any], tolerance: float) -> dict[str, Any]:
        """`connect` gives a gated connection. Figures are credits of compute."""
        if not 0 <= tolerance <= 1:
            raise DexRefusal("bad_argument", f"tolerance is {tolerance}. Use a share, such as 0.02 for 2%.")
        results, visits = {}, None
        if self.queries:
            with closing(connect()) as connection:
                metered, visits = (_rows(connection, sql) for sql in self.queries)
            if metered is None:
                raise DexRefusal(
                    "not_allowed", f"The role cannot read WAREHOUSE_METERING_HISTORY. {_grant('USAGE')}"
                )
            results = {name: self._compare(name, metered, visits, tolerance) for name in self.warehouses}
        return {
            "since": _utc(self.since).isoformat(),
            "until": _utc(self.until).isoformat(),
            "warehouses": results,
            "saw_other_queries": visits is not None,
            "ok": all(result["ok"] for result in results.values()),
        }

    def _compare(
        self, name: str, metered: list[Any], visits: list[Any] | None, tolerance: float
    ) -> dict[str, Any]:
        ours = uses.read(
            self.database, self.since - _LONGEST_WINDOW, self.until, account=self.account, warehouse=name
        )
        theirs = (
            (start.timestamp(), end.timestamp() + 0.001)
            for there, start, end in visits or ()
            if there == name
        )
        result = compare(
            stretches(ours),
            {
                int(start.timestamp()): float(credits or 0)
                for there, start, credits in metered
                if there == name
            },
            None if visits is None else union(theirs),
            (self.since, self.until),
            tolerance,
        )
        return {
            **result,
            "hours": [{**row, "hour": _utc(row["hour"]).isoformat()} for row in result["hours"]],
        }


def failure(result: dict[str, Any]) -> DexRefusal:
    wrong = "; ".join(
        f"{name} by {show_credits(abs(w['error']))} too {'little' if w['error'] > 0 else 'much'}, "
        f"of {show_credits(w['metered'])} metered"
        for name, w in result["warehouses"].items()
        if not w["ok"]
    )
    blind = f" Without QUERY_HISTORY, others' use of the same hours counts as error. {_grant('GOVERNANCE')}"
    return DexRefusal(
        "verify_failed",
        f"The ledger is off for {wrong}. Check snowflake.rates against your contract, and look for windows "
        "that were charged in full: airflow-dex ledger list --kind expiry."
        + ("" if result["saw_other_queries"] else blind),
    )


def _rows(connection: Any, sql: str) -> list[Any] | None:
    """None if the role may not read it."""
    try:
        return list(connection.cursor().execute(sql))
    except ProgrammingError as error:
        if error.errno in _NOT_AUTHORIZED:
            return None
        raise


def _grant(viewer: str) -> str:
    return f"Run: GRANT DATABASE ROLE SNOWFLAKE.{viewer}_VIEWER TO ROLE <role>;"


def _utc(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)
