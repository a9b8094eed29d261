"""Statements that Snowflake runs in a session of its own, which no caller's timeout or cancel reaches."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from airflow_dex.sandbox import runner
from airflow_dex.sandbox.account import Account
from airflow_dex.sandbox.data.catalog import Name
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.query import Query
from airflow_dex.sandbox.registry import dispatch
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.warehouses.warehouse import Warehouse


def start(
    account: Account,
    owner: str,
    name: Name,
    compute: str | Warehouse,
    sql: str,
    *,
    parameters: Mapping[str, Any] | None = None,
    work: Callable[[Execution, str], Result] = dispatch,
) -> Query:
    """Run ``sql`` for the object ``name``, in its schema. ``compute`` is a warehouse's name, or serverless."""

    def holding_compute(run: Execution, statement: str) -> Result:
        run.use_warehouse()
        return work(run, statement)

    with account.changed:
        session = account.add_session("SYSTEM", owner)
        session.parameters = dict(parameters or {})
        if isinstance(compute, Warehouse):
            session.compute = compute
        account.enter(session, compute if isinstance(compute, str) else None, name.database, name.schema)
        query = runner.submit_work(account, session, sql, holding_compute)
    query.done.add_done_callback(lambda _: account.end_session(session))
    return query


def await_result(caller: Execution, query: Query) -> Result:
    """Wait for a background statement's result. Stopping ``caller`` ends only the wait, not the statement."""
    caller.query.wait(lambda: query.ended is not None, None)
    return query.outcome()
