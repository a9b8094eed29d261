"""Measures from Snowflake's history how much of the tasks' statement time went through the gate."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from airflow_dex.core.snowflake.text import literal
from airflow_dex.tools.reports.ours import HAS_OUR_TAG, OUR_TAG, OurWork

LISTED = 20
_HISTORY = "snowflake.account_usage.query_history"


def queries(since: str, until: str, users: Sequence[str]) -> list[str]:
    """Build SQL for the users' billed statements by session, and for the clients of the sessions without our tag.

    A user is a task's if it has sent a statement whose tag names a DAG, as the gate's own session always does.
    """
    during = f"start_time >= {since} and start_time < {until}"
    with_a_dag = literal(OUR_TAG + '"dag_id"%')
    of_tasks = f"select user_name from {_HISTORY} where {during} and query_tag like {with_a_dag}"
    named = "".join(f" or upper(user_name) = {literal(user.upper())}" for user in users)
    billed = f"from {_HISTORY} where {during} and warehouse_size is not null and (user_name in ({of_tasks}){named})"
    return [
        f"select session_id, user_name, warehouse_name, left(query_tag, 100), {HAS_OUR_TAG}, "
        f"sum(total_elapsed_time), count(*), min_by(query_id, start_time), min(start_time), max(start_time) "
        f"{billed} group by 1, 2, 3, 4, 5",
        "select session_id, client_application_id, client_environment from snowflake.account_usage.sessions "
        f"where session_id in (select session_id {billed} and not {HAS_OUR_TAG})",
    ]


def measured(statements: Sequence[Any], sessions: Sequence[Any] | None, ours: OurWork) -> dict[str, Any]:
    """Sum the rows of `queries` into gated and ungated time. `sessions` is None if the role may not read them."""
    clients = {session: _client(driver, environment) for session, driver, environment in sessions or ()}
    gated, seconds, counts = 0.0, Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
    for session, user, warehouse, tag, is_tagged, milliseconds, count, query_id, first, last in statements:
        is_known = is_tagged or session in ours.sessions or query_id in ours.query_ids
        if is_known or (not tag and ours.may_have_run(warehouse, first.timestamp(), last.timestamp())):
            gated += float(milliseconds) / 1000
        else:
            key = (user, clients.get(session, ""), tag or "", warehouse)
            seconds[key] += float(milliseconds) / 1000  # type: ignore[assignment]
            counts[key] += count
    whole, names = gated + seconds.total(), ("user", "client", "query_tag", "warehouse")
    return {
        "users": sorted({row[1] for row in statements}),
        "statement_seconds": whole,
        "gated_seconds": gated,
        "gated_share": gated / whole if whole else None,
        "ungated": [
            {**dict(zip(names, key, strict=True)), "statement_seconds": each, "statements": counts[key]}
            for key, each in seconds.most_common(LISTED)
        ],
        "more_ungated": max(0, len(seconds) - LISTED),
        "saw_clients": sessions is not None,
    }


def _client(driver: str | None, environment: str | None) -> str:
    """Name a session's client from its driver and its environment.

    >>> _client("PythonConnector 4.8.1", '{"APPLICATION": "dbt"}'), _client("JDBC 3.20.0", None)
    ('dbt on PythonConnector 4.8.1', 'JDBC 3.20.0')
    """
    with suppress(ValueError, TypeError, KeyError):
        application = json.loads(environment or "")["APPLICATION"]
        if application and application not in (driver or ""):
            return f"{application} on {driver}"
    return driver or ""
