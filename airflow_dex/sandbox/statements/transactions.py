"""BEGIN, COMMIT and ROLLBACK."""

from __future__ import annotations

from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.reader import Reader


@handles("BEGIN$|BEGIN (TRANSACTION|WORK|NAME)|START TRANSACTION")
def begin(run: Execution, reader: Reader) -> Result:
    reader.expect("BEGIN TRANSACTION", "BEGIN WORK", "BEGIN", "START TRANSACTION")
    if reader.accept("NAME"):
        reader.name()
    reader.end()
    run.session.transaction = run.session.transaction or run.new_transaction()
    return Result.status()


@handles("COMMIT|ROLLBACK")
def end(run: Execution, reader: Reader) -> Result:
    verb = reader.expect("COMMIT", "ROLLBACK")
    reader.accept("WORK")
    reader.end()
    if verb == "COMMIT":
        run.session.commit()
    else:
        run.session.rollback()
    return Result.status()
