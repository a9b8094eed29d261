"""Experiments on the warehouse. Each is named for its assumption, and returns the reading."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor

from airflow_dex.core.billing.warehouse import COUNT_LAG, SUSPEND_CHECK
from airflow_dex.tools.selftest.lab import (
    LONGEST_STATEMENT,
    TABLE,
    Lab,
    Unexpected,
    Untested,
    busy_for,
    until,
)

_REPEATED = f"select sum(n * n) from {TABLE} where n <> 7"
_SLOW = 1.5
_MARGIN = 5.0


def columns(lab: Lab) -> str:
    wanted = {"min_cluster_count", "max_cluster_count", "started_clusters", "enable_query_acceleration"}
    return "all" if wanted <= lab.row().keys() else "fewer"


def running(lab: Lab) -> str:
    _needs(lab, "running")
    lab.run(busy_for(0.5))
    if not lab.row()["running"]:
        return "exact"
    if not until(lambda: not lab.row()["running"], COUNT_LAG):
        raise Unexpected(f"it was still above 0 after {COUNT_LAG:.0f} s, or somebody else uses the warehouse")
    return "lags"


def suspend_under_load(lab: Lab) -> str:
    """Leaves the warehouse suspended, which ends the cycle."""
    lab.run(_REPEATED)
    with ThreadPoolExecutor(1) as pool:
        statement = pool.submit(lab.run, busy_for(4))
        time.sleep(1.5)
        before = lab.row()
        lab.suspend()
        time.sleep(1)
        during = lab.row()
        statement.result()
    lab.await_suspended(LONGEST_STATEMENT)
    lab.noted["manual_stamps"] = lab.row().get("updated_on") != before.get("updated_on")
    if during["state"] == "SUSPENDED":
        return "suspended" if during.get("running") else "suspended_uncounted"
    if during["state"] != "SUSPENDING":
        raise Unexpected("it was neither SUSPENDED nor SUSPENDING")
    return "suspending"


def result_cache(lab: Lab) -> str:
    """Expects the warehouse to be suspended. If the query wakes it, that resume is timed."""
    return "missed" if lab.wakes(lambda: _time_resume(lab, _REPEATED)) else "hit"


def resume(lab: Lab) -> str:
    _needs(lab, "resumed_on")
    if "resume" not in lab.noted:
        _time_resume(lab, busy_for(0.1))
    sent, stamped, started = lab.noted["resume"]
    if started - sent < _SLOW:
        return "instant"
    return "slow_stamped_first" if stamped - sent < started - stamped else "slow_stamped_last"


def suspend_check(lab: Lab) -> str:
    """Waits for the warehouse, which has just gone idle, to suspend by itself."""
    before, idle_since = lab.row(), time.monotonic()
    tail = lab.account.snapshot(lab.warehouse, fresher_than=1).pricing.tail
    if not lab.await_suspended(tail + SUSPEND_CHECK + _MARGIN):
        raise Unexpected("it was still up after that, or somebody else uses the warehouse")
    if time.monotonic() - idle_since < tail - _MARGIN:
        raise Unexpected("it suspended before AUTO_SUSPEND had passed")
    lab.noted["auto_stamps"] = lab.row().get("updated_on") != before.get("updated_on")
    return "within_30_s"


def updated_on(lab: Lab) -> str:
    _needs(lab, "updated_on")
    return "any" if lab.noted["auto_stamps"] else "manual" if lab.noted["manual_stamps"] else "never"


def _time_resume(lab: Lab, sql: str) -> None:
    sent = lab.account.snapshot(lab.warehouse).at
    with ThreadPoolExecutor(1) as pool:
        statement = pool.submit(lab.run, sql)
        until(lambda: statement.done() or lab.row()["state"] == "STARTED", LONGEST_STATEMENT, every=0.1)
        snapshot = lab.account.snapshot(lab.warehouse)
        statement.result()
    if snapshot.up and snapshot.resumed_on:
        lab.noted["resume"] = sent, snapshot.resumed_on, snapshot.at


def _needs(lab: Lab, column: str) -> None:
    if column not in lab.row():
        raise Untested(f"SHOW WAREHOUSES hides {column}")
