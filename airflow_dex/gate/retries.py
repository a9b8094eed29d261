"""Ends what a task's earlier tries left behind: their sessions, queries, locks and windows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from airflow_dex.billing.budgets import Work
from airflow_dex.gate.clock import Clock
from airflow_dex.gate.link import Link
from airflow_dex.ledger import reading
from airflow_dex.ledger.ledger import Ledger

_TASK = ("dag_id", "run_id", "task_id", "map_index")


def end_earlier_tries(work: Work, link: Link, ledger: Ledger, clock: Clock) -> list[dict[str, Any]]:
    """Returns what each of them cost."""
    account = link.account.name

    def earlier_entries() -> list[dict[str, Any]]:
        entries = reading.find(ledger.database, **{key: getattr(work, key) for key in _TASK})
        return [entry for entry in entries if entry["try_number"] < work.try_number]

    windows = [
        window
        for window in ledger.open_windows()
        if window.account == account
        and window.work.try_number < work.try_number
        and replace(window.work, try_number=work.try_number, node="", own_total="") == work
    ]
    # A session outlives its window when it idles in a transaction, or when the window has expired.
    sessions = {
        s for e in earlier_entries() if e["account"] == account for s in e["detail"].get("sessions", ())
    }
    sessions |= {session for window in windows for session in window.sessions}
    ended = {session for session in sorted(sessions) if link.policy.enforced and _end(link, session)}

    for window in windows:
        sighting = link.sight(window.warehouse)
        ledger.observe(window.place, sighting)
        over = ended.issuperset(window.sessions) or (sighting.up and sighting.statements == 0)
        ledger.abandon([window], clock.now() + 1 if over else window.deadline, clock.now(), "retried")

    tries: dict[int, dict[str, Any]] = {}
    for entry in earlier_entries():
        blank = {"try_number": entry["try_number"], "status": "", "billed_seconds": 0.0, "credits": 0.0}
        summary = tries.setdefault(entry["try_number"], blank)
        summary["billed_seconds"] += entry["billed_seconds"]
        summary["credits"] += entry["credits"]
        if entry["kind"] != "correction":
            summary["status"] = entry["status"]
    return [tries[number] for number in sorted(tries)]


def _end(link: Link, session: int) -> bool:
    """Where a session may not be aborted, its statements are cancelled at least."""
    return link.control.abort(session) or link.control.cancel(session)
