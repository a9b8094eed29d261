"""Functions that only the server can answer: context, cancelling and SYSTEM$WAIT.

Each is evaluated once per statement, before DuckDB sees it, so its arguments must be constants.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.privileges import ADMIN
from airflow_dex.sandbox.sql.reader import parse_path
from airflow_dex.sandbox.tasks.task import graph_of

if TYPE_CHECKING:
    from airflow_dex.sandbox.execution import Execution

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


def _last_query_id(run: Execution, index: Any = -1) -> str | None:
    own = {query.id for query in run.query.lineage()}
    earlier = [query_id for query_id in run.session.history if query_id not in own]
    position = int(index)
    if not 0 < abs(position) <= len(earlier):
        return None
    return earlier[position - 1 if position > 0 else position]


def _cancel_query(run: Execution, query_id: str) -> str:
    query = run.account.queries.get(query_id)
    if query and query.kill(errors.canceled()):
        return f"query [{query_id}] terminated."
    return "Identified SQL statement is not currently executing."


def _cancel_all_queries(run: Execution, session_id: Any) -> str:
    others = [query for query in run.account.active(int(session_id)) if query not in run.query.lineage()]
    return f"{sum(query.kill(errors.canceled()) for query in others)} cancelled."


def _abort_session(run: Execution, session_id: Any) -> str:
    if run.account.readings["abort_session"] == "denied" and run.session.user != ADMIN:
        raise errors.SqlError(3001, "42501", "SQL access control error:\nInsufficient privileges")
    session = run.account.sessions.get(int(session_id))
    if session is None or session.closed:
        return f"session [{session_id}] not found."
    run.account.end_session(session, grace=0)
    return f"session [{session_id}] terminated."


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
    "CURRENT_SECONDARY_ROLES": lambda run: json.dumps({"value": "ALL" * run.session.has_secondary_roles}),
    "CURRENT_SESSION": lambda run: str(run.session.id),
    "CURRENT_TRANSACTION": lambda run: run.session.transaction and str(run.session.transaction.id),
    "CURRENT_USER": lambda run: run.session.user,
    "CURRENT_VERSION": lambda run: VERSION,
    "CURRENT_WAREHOUSE": lambda run: run.warehouse and run.warehouse.name,
    "LAST_QUERY_ID": _last_query_id,
}
CONTROL: dict[str, Callable[..., str]] = {
    "SYSTEM$ABORT_SESSION": _abort_session,
    "SYSTEM$CANCEL_ALL_QUERIES": _cancel_all_queries,
    "SYSTEM$CANCEL_QUERY": _cancel_query,
    "SYSTEM$TASK_DEPENDENTS_ENABLE": _enable_dependents,
    "SYSTEM$USER_TASK_CANCEL_ONGOING_EXECUTIONS": _cancel_task,
}
