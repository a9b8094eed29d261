"""SHOW VARIABLES, SHOW LOCKS and SHOW TRANSACTIONS."""

from __future__ import annotations

from airflow_dex.sandbox.data.transaction import Transaction
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.session import Session
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.show import like


@handles("SHOW VARIABLES")
def show_variables(run: Execution, reader: Reader) -> Result:
    reader.expect("SHOW VARIABLES")
    pattern = like(reader)
    reader.end()
    rows = [
        {
            "session_id": run.session.id,
            "name": name,
            "value": None if value is None else str(value),
            "type": "text" if isinstance(value, str) else "fixed",
            "comment": "",
        }
        for name, value in sorted(run.session.variables.items())
        if pattern.fullmatch(name)
    ]
    return Result.of("session_id:int, name, value, type, comment", rows)


@handles("SHOW LOCKS")
def show_locks(run: Execution, reader: Reader) -> Result:
    reader.expect("SHOW LOCKS")
    reader.end()
    with run.account.changed:
        hidden = set(map(str, run.account.catalog.relations().keys() - run.catalog.relations().keys()))
        rows = [
            {
                "resource": name,
                "type": "PARTITIONS",
                "transaction": transaction.id,
                "status": status,
                "query_id": query_id,
            }
            for _, transaction in _transactions(run)
            for name, (status, query_id) in transaction.requested.items()
            if name not in hidden
        ]
    return Result.of("resource, type, transaction:int, status, query_id", rows)


@handles("SHOW TRANSACTIONS")
def show_transactions(run: Execution, reader: Reader) -> Result:
    reader.expect("SHOW TRANSACTIONS")
    reader.end()
    with run.account.changed:
        rows = [
            {
                "id": transaction.id,
                "user": session.user,
                "session": session.id,
                "state": "running",
                "scope": 0,
            }
            for session, transaction in _transactions(run)
        ]
    return Result.of("id:int, user, session:int, state, scope:int", rows)


def _transactions(run: Execution) -> set[tuple[Session, Transaction]]:
    """Return the open transactions of this user's sessions, both explicit ones and those of single statements."""
    begun = ((session, session.transaction) for session in run.account.sessions.values())
    implicit = ((query.session, query.transaction) for query in run.account.unfinished)
    return {
        (session, each) for session, each in (*begun, *implicit) if each and session.user == run.session.user
    }
