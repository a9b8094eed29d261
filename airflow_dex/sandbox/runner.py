"""Runs each request on a thread of its own, so that it goes on whatever becomes of its client."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import duckdb

from airflow_dex.sandbox import errors, parameters
from airflow_dex.sandbox.account import Account
from airflow_dex.sandbox.data import csv_files
from airflow_dex.sandbox.data.engine import as_sql_error
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.query import Query
from airflow_dex.sandbox.registry import dispatch
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.session import Session
from airflow_dex.sandbox.sql import binds, lexer, locations

log = logging.getLogger(__name__)
_MAX_NESTING = 16
_LATE_BY = 3.0
_MULTI_STATEMENT = 0xA000


@dataclass(frozen=True)
class Request:
    sql: str
    bindings: Mapping[str, Any] = field(default_factory=dict)
    #: Only QUERY_TAG and MULTI_STATEMENT_COUNT are honoured: Snowflake documents no timeout here.
    parameters: Mapping[str, Any] = field(default_factory=dict)
    describe_only: bool = False
    #: Where the driver has uploaded array binds that were too many for the request.
    bind_stage: str | None = None


def submit(account: Account, session: Session, request: Request) -> Query:
    run = _begin(account, Query(request.sql, session, account.changed))
    run.query.tag = request.parameters.get("QUERY_TAG", run.query.tag)
    run.describe_only = request.describe_only
    work = threading.Thread(target=_complete, args=(run, lambda: _request(run, request)), daemon=True)
    work.start()
    return run.query


def submit_work(
    account: Account, session: Session, sql: str, work: Callable[[Execution, str], Result]
) -> Query:
    """Start one statement that ``work`` carries out."""
    run = _begin(account, Query(sql, session, account.changed))
    threading.Thread(target=_complete, args=(run, lambda: _timed(run, sql, work)), daemon=True).start()
    return run.query


def run_child(parent: Execution, sql: str, values: Mapping[str, Any] | None = None) -> tuple[str, Result]:
    """Run one statement of a batch, block or procedure. Returns its query id and its result."""
    if len(parent.query.lineage()) > _MAX_NESTING:
        raise errors.not_modelled(f"calls nested more than {_MAX_NESTING} deep")
    with parent.account.changed:
        parent.query.check()
        query = parent.query.child = Query(sql, parent.session, parent.account.changed, parent.query)
        run = _begin(parent.account, query)
    _complete(run, lambda: _timed(run, binds.substitute(sql, "bind", values) if values else sql))
    return query.id, query.outcome()


def _request(run: Execution, request: Request) -> Result:
    statements = lexer.split(request.sql)
    wanted = int(
        request.parameters.get("MULTI_STATEMENT_COUNT", run.session.parameter("MULTI_STATEMENT_COUNT"))
    )
    if not statements:
        raise errors.SqlError(900, "42000", "SQL compilation error:\nEmpty SQL statement.")
    if wanted not in (0, len(statements)):
        message = (
            f"Actual statement count {len(statements)} did not match the desired statement count {wanted}."
        )
        raise errors.SqlError(8, "0A000", message)
    if len(statements) == 1:
        sql = statements[0]
        if bindings := _uploaded(run, request.bind_stage) if request.bind_stage else request.bindings:
            sql = binds.bind(sql, bindings, lambda path: run.relation(run.qualify(path)).columns)
        return _timed(run, sql)
    if request.bindings or request.describe_only:
        raise errors.not_modelled("binding or describing a multi-statement request")
    return _batch(run, statements)


def _uploaded(run: Execution, location: str) -> binds.Bindings:
    stage, prefix = locations.location(run, location)
    files = [csv_files.bind_columns(file.content) for file in stage.files(prefix).values()]
    columns = ([value for part in parts for value in part] for parts in zip(*files, strict=True))
    return {str(position): {"type": None, "value": values} for position, values in enumerate(columns, 1)}


def _batch(run: Execution, statements: list[str]) -> Result:
    if run.account.readings["batch_timeout"] == "whole":
        _start_timer(run)
    else:
        run.query.timeout = None
    if run.account.readings["free_batch"] == "wakes" or run.warehouse is None:
        run.use_warehouse()
    children = []
    for number, sql in enumerate(statements, 1):
        try:
            children.append(run_child(run, sql))
        except errors.SqlError as error:
            run.query.check()
            message = (
                "JavaScript execution error: Uncaught Execution of multiple statements failed on statement "
                f'"{sql[:20]}..." (statement {number}).\n{error.message}'
            )
            raise errors.SqlError(100132, "P0000", message) from None
    result = Result.text(
        "multiple statement execution", "Multiple statements executed successfully.", _MULTI_STATEMENT
    )
    ids, types = zip(*((query_id, each.type_id) for query_id, each in children), strict=True)
    return replace(result, children=ids, child_types=types)


def _timed(run: Execution, sql: str, work: Callable[[Execution, str], Result] = dispatch) -> Result:
    _start_timer(run, unless=lambda: run.query.child and run.account.readings["block_timeout"] == "each")
    return work(run, binds.substitute(sql, "variable", run.session.variables) if "$" in sql else sql)


def _start_timer(run: Execution, unless: Callable[[], object] = lambda: False) -> None:
    query = run.query
    seconds = query.timeout or parameters.MAX_TIMEOUT
    late = _LATE_BY if run.account.readings["timeout"] == "late" else 0
    query.kill_after(query.started + seconds + late - time.time(), errors.timed_out(seconds), unless)


def _begin(account: Account, query: Query) -> Execution:
    with account.changed:
        run = Execution(account, query)
        query.timeout = run.limit(parameters.TIMEOUT) or parameters.MAX_TIMEOUT
        account.queries[query.id] = query
        account.unfinished.add(query)
        query.session.history.append(query.id)
    return run


def _complete(run: Execution, work: Callable[[], Result]) -> None:
    query, result, error = run.query, None, None
    try:
        result = work()
    except errors.SqlError as failure:
        error = failure
    except duckdb.Error as failure:
        error = query.killed or as_sql_error(failure)
    except Exception as failure:
        log.debug("Statement %s failed in the sandbox itself", query.id, exc_info=True)
        error = errors.not_modelled(f"this statement ({type(failure).__name__}: {failure})")
    with run.account.changed:
        # A fresh error, since the traceback of the one caught would keep the statement's tables alive.
        query.error = error and errors.SqlError(error.code, error.state, error.message)
        query.result, query.ended = result, time.time()
        query.status = "FAILED_WITH_ERROR" if error else "SUCCESS"
        run.release(query.ended)
        run.account.unfinished.discard(query)
        if query.child:  # LAST_QUERY_ID names a CALL, not the last statement inside it
            query.session.history.remove(query.id)
            query.session.history.append(query.id)
        aborts = query.killed and run.account.readings["stopped_transaction"] == "rolled_back"
        if query.session.closed or aborts:
            query.session.rollback()
        run.account.changed.notify_all()
    try:
        run.engine.drop_unused()
    finally:
        query.done.set_result(None)
