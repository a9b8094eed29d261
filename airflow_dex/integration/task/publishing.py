"""Puts a task's figures in its log and its XComs."""

from __future__ import annotations

import logging
from typing import Any

from airflow_dex.core.billing.amounts import show_cost, show_seconds

log = logging.getLogger(__name__)


def publish(ti: Any, ledger: dict[str, Any]) -> None:
    line = summary(ledger)
    log.info("dex: %s", line)
    if ti:
        try:
            ti.xcom_push(key="dex_ledger", value=ledger)
            ti.xcom_push(key="dex_summary", value=line)
        except Exception as error:  # The ledger has the figures, and the task's outcome must stand.
            log.warning("The dex XComs could not be pushed: %s", error)


def summary(ledger: dict[str, Any]) -> str:
    where = " and ".join(ledger["warehouses"]) or ledger["warehouse"]
    line = (
        f"{ledger['status']}: billed {show_cost(ledger)} "
        f"for {show_seconds(ledger['statement_seconds'])} of statements"
    )
    line += f" on {where}" if where else ""
    if ledger["estimated_seconds"] is not None:
        line += f"; estimated {show_seconds(ledger['estimated_seconds'])} ({ledger['estimate_quality']})"
    if reuse := ledger["reuse"]:
        line += _of_reuse(reuse)
    if ledger["would_refuse"]:
        line += f"; enforce mode would refuse it ({', '.join(ledger['would_refuse'])})"
    if ledger["suspended"]:
        line += f"; suspended {', '.join(ledger['suspended'])}, and the run's unused tail is taken off"
    if ledger["incomplete"]:
        line += f"; incomplete ({', '.join(ledger['incomplete'])})"
    line = ". ".join([line, *ledger["advice"]])
    return " ".join((f"{line}. [{ledger['code']}] {ledger['message']}" if ledger["code"] else line).split())


def _of_reuse(reuse: dict[str, Any]) -> str:
    count, words = reuse["reused_count"], ""
    if count:
        what = reuse["reused"][0] if count == 1 else f"{count:,} builds"
        verb = "skipped" if reuse["ages"].keys() & reuse["reused"] else "reused"
        words += f"; {verb} {what}, which last took {show_seconds(reuse['saved_seconds'])}"
    for name, why in list(reuse["built"].items())[:1]:
        more = reuse["built_count"] - 1
        words += f"; not reused: {name} ({why})" + (f" and {more:,} more" if more else "")
    if ages := reuse["ages"]:
        oldest = max(ages, key=lambda name: ages[name]["age_seconds"])
        words += f"; {oldest}{f', the oldest of {len(ages):,},' if len(ages) > 1 else ''} is {ages[oldest]['words']}"
    return words
