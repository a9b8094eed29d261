"""A rescheduled sensor or a resumed deferral is a new process, but the same try, with the same budget."""

from __future__ import annotations

from airflow_dex.billing.amounts import Spend
from airflow_dex.gate.tab import Tab
from airflow_dex.ledger import reading
from airflow_dex.ledger.ledger import Ledger

_TRY = ("dag_id", "run_id", "task_id", "map_index", "try_number", "node")


def carry_over(tab: Tab, ledger: Ledger) -> None:
    """Put on a fresh tab what the try's earlier processes have settled."""
    if tab.billed or tab.windows or tab.watch.done:
        return
    for entry in list(reading.find(ledger.database, **{key: getattr(tab.work, key) for key in _TRY})):
        if entry["detail"].get("tab") == tab.id:
            seconds = entry["statement_seconds"]
            tab.watch.done += seconds
            tab.settled_credits += seconds * entry["detail"]["rate"] / 3600
            tab.ran_on[entry["warehouse"]] += seconds
            tab.billed[entry["warehouse"]] += Spend(entry["billed_seconds"], entry["credits"])
            tab.query_ids += entry["detail"]["query_ids"]
