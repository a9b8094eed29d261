"""Functions that only the server can answer: context, cancelling and SYSTEM$WAIT.

Each is evaluated once per statement, before DuckDB sees it, so its arguments must be constants.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.task import graph_of
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.privileges import ADMIN
from airflow_dex.sandbox.query import Query
from airflow_dex.sandbox.sql.reader import parse_path

ORGANIZATION = "SANDBOX"
REGION = "AWS_US_WEST_2"
VERSION = "9.0.0"
_UNITS = {
    "DAYS": 86400,
    "HOURS": 3600,
    "MINUTES": 60,
    "SECONDS": 1,
    "MILLISECONDS": 1e-3,
    "MICROSECONDS": 1e-6,
    "NANOSECONDS": 1e-9,
}


def wait(amount: Any, unit: str = "SECONDS") -> tuple[float, str]:
    """The seconds that SYSTEM$WAIT holds the warehouse for, and its answer."""
    if unit.upper() not in _UNITS or float(amount) < 0:
        raise errors.invalid_value(f"{amount} {unit}", "SYSTEM$WAIT")
    return float(amount) * _UNITS[unit.upper()], f"waited {amount} {unit.lower()}"


def last_query_id(run: Execution, index: Any = -1) -> str | None:
    own = {query.id for query in run.query.lineage()}
    earlier = [query_id for query_id in run.session.history if query_id not in own]
    position = int(index)
    if not 0 < abs(position) <= len(earlier):
        return None
    return earlier[position - 1 if position > 0 else position]


def _cancel_query(run: Execution, query_id: str) -> str:
    query = run.account.queries.get(query_id)
    _require_right_to_cancel(run, [query] if query else [])
    if query and query.kill(errors.canceled()):
        return f"query [{query_id}] terminated."
    return "Identified SQL statement is not currently executing."


def _cancel_all_queries(run: Execution, session_id: Any) -> str:
    others = [query for query in run.account.active(int(session_id)) if query not in run.query.lineage()]
    _require_right_to_cancel(run, others)
    return f"{sum(query.kill(errors.canceled()) for query in others)} cancelled."


def _require_right_to_cancel(run: Execution, queries: list[Query]) -> None:
    """Require OPERATE on the warehouse of each query that is another user's."""
    for query in queries:
        is_own = query.session.user == run.session.user
        if not (is_own or run.access.may("OPERATE", "WAREHOUSE", query.warehouse or "")):
            raise errors.not_privileged(f"query '{query.id}'")


def _abort_session(run: Execution, session_id: Any) -> str:
    session = run.account.sessions.get(int(session_id))
    is_anothers = session and session.user != run.session.user
    if run.session.user != ADMIN and (is_anothers or run.account.readings["abort_session"] == "denied"):
        raise errors.not_privileged("session")
    if session is None or session.closed:
        return f"session [{session_id}] not found."
    run.account.end_session(session, grace=0)
    return f"session [{session_id}] terminated."


def _abort_transaction(run: Execution, transaction_id: Any) -> str:
    """Abort a transaction. Only an explicit one can be aborted, and only by its user or an admin."""
    with run.account.changed:
        for session in run.account.sessions.values():
            if session.transaction and session.transaction.id == int(transaction_id):
                if run.session.user not in (ADMIN, session.user):
                    raise errors.not_privileged("transaction")
                session.rollback()
                return f"Aborted transaction id: {transaction_id}"
    return f"Transaction {transaction_id} is not running."


def _cancel_task(run: Execution, text: str) -> str:
    run.catalog.task(name := run.qualify(parse_path(text)))
    run.access.require("OPERATE", "TASK", *name)
    with run.account.changed:
        graphs = (graph for graph in run.account.graph_runs if graph.root[:2] == name[:2])
        query_ids = [query_id for graph in graphs if (query_id := graph.cancel(name.name))]
    if not query_ids:
        return f"Task {name.name} has no currently running executions."
    return f"Marked {len(query_ids)} task runs for cancellation. Query ids canceled: [{', '.join(query_ids)}]"


def _enable_dependents(run: Execution, text: str) -> str:
    root = run.catalog.task(name := run.qualify(parse_path(text)))
    for task in graph_of(root.name, run.catalog.schema(name).tasks).values():
        task.resumed = bool(task.parents) or "SCHEDULE" in task.properties
    return f"Resumed the tasks that depend on {name}."


CONTEXT: dict[str, Callable[..., str | None]] = {
    "CURRENT_ACCOUNT": lambda run: run.account.name,
    "CURRENT_ACCOUNT_NAME": lambda run: run.account.name,
    "CURRENT_DATABASE": lambda run: run.session.database,
    "CURRENT_ORGANIZATION_NAME": lambda run: ORGANIZATION,
    "CURRENT_REGION": lambda run: REGION,
    "CURRENT_ROLE": lambda run: run.session.role,
    "CURRENT_SCHEMA": lambda run: run.session.schema,
    "CURRENT_SECONDARY_ROLES": lambda run: json.dumps(
        {"value": "ALL" if run.session.has_secondary_roles else ""}
    ),
    "CURRENT_SESSION": lambda run: str(run.session.id),
    "CURRENT_TRANSACTION": lambda run: run.session.transaction and str(run.session.transaction.id),
    "CURRENT_USER": lambda run: run.session.user,
    "CURRENT_VERSION": lambda run: VERSION,
    "CURRENT_WAREHOUSE": lambda run: run.warehouse and run.warehouse.name,
    "LAST_QUERY_ID": last_query_id,
}
CONTROL: dict[str, Callable[..., str]] = {
    "SYSTEM$ABORT_SESSION": _abort_session,
    "SYSTEM$ABORT_TRANSACTION": _abort_transaction,
    "SYSTEM$CANCEL_ALL_QUERIES": _cancel_all_queries,
    "SYSTEM$CANCEL_QUERY": _cancel_query,
    "SYSTEM$TASK_DEPENDENTS_ENABLE": _enable_dependents,
    "SYSTEM$USER_TASK_CANCEL_ONGOING_EXECUTIONS": _cancel_task,
}
