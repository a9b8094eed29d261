"""The statements that change a session's state: USE, ALTER SESSION, SET, UNSET, BEGIN, COMMIT and ROLLBACK."""

from __future__ import annotations

from airflow_dex.sandbox import errors, parameters
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.plan import evaluate
from airflow_dex.sandbox.sql.reader import Reader


@handles("USE")
def use(run: Execution, reader: Reader) -> Result:
    _require_callers_rights(run, "USE")
    reader.expect("USE")
    if reader.accept("SECONDARY ROLES"):
        run.session.has_secondary_roles = reader.expect("ALL", "NONE") == "ALL"
        reader.end()
        return Result.status()
    kind = reader.accept("WAREHOUSE", "ROLE", "DATABASE", "SCHEMA")
    path = reader.path() if kind in (None, "SCHEMA") else (reader.name(),)
    reader.end()
    session = run.session
    if kind == "ROLE":
        session.role = path[0]
    elif kind == "WAREHOUSE":
        if path[0] not in run.account.warehouses or not run.access.may("USAGE", "WAREHOUSE", path[0]):
            raise errors.cannot_perform()
        session.warehouse = path[0]
    elif kind == "SCHEMA" or len(path) > 1:
        database, schema, _ = session.qualify((*path, ""))
        if not run.catalog.has(database, schema):
            raise errors.cannot_perform()
        session.database, session.schema = database, schema
    elif run.catalog.has(path[0]):
        session.database, session.schema = path[0], "PUBLIC" if run.catalog.has(path[0], "PUBLIC") else None
    else:
        raise errors.cannot_perform()
    return Result.status()


@handles("ALTER SESSION")
def alter_session(run: Execution, reader: Reader) -> Result:
    _require_callers_rights(run, "ALTER_SESSION")
    reader.expect("ALTER SESSION")
    setting = reader.expect("SET", "UNSET") == "SET"
    values = reader.assignments() if setting else {n: parameters.DEFAULTS.get(n) for n in reader.names()}
    reader.end()
    values = {name: parameters.checked(name, value) for name, value in values.items()}
    if "AUTOCOMMIT" in values:
        run.session.commit()
    for name, value in values.items():
        if setting:
            run.session.parameters[name] = value
        else:
            run.session.parameters.pop(name, None)
    return Result.status()


@handles("SET|UNSET")
def variables(run: Execution, reader: Reader) -> Result:
    verb = reader.expect("SET", "UNSET")
    _require_callers_rights(run, verb)
    several = reader.at("(")
    names = [name.upper() for name in (reader.group() if several else [reader.name()])]
    if verb == "UNSET":
        reader.end()
        for name in names:
            run.session.variables.pop(name, None)
        return Result.status()
    reader.expect("=")
    expressions = reader.group() if several else [reader.rest()]
    reader.end()
    if len(names) != len(expressions):
        raise errors.not_modelled("SET of several variables from one expression")
    run.session.variables.update(zip(names, [evaluate(run, text) for text in expressions], strict=True))
    return Result.status()


def _require_callers_rights(run: Execution, statement: str) -> None:
    if run.query.owners_scope:
        message = f"Stored procedure execution error: Unsupported statement type '{statement}'."
        raise errors.SqlError(90236, "42601", message)


@handles("BEGIN$|BEGIN (TRANSACTION|WORK|NAME)|START TRANSACTION")
def begin(run: Execution, reader: Reader) -> Result:
    reader.expect("BEGIN TRANSACTION", "BEGIN WORK", "BEGIN", "START TRANSACTION")
    if reader.accept("NAME"):
        reader.name()
    reader.end()
    run.session.transaction = run.session.transaction or run.new_transaction()
    return Result.status()


@handles("COMMIT|ROLLBACK")
def commit_or_rollback(run: Execution, reader: Reader) -> Result:
    verb = reader.expect("COMMIT", "ROLLBACK")
    reader.accept("WORK")
    reader.end()
    if verb == "COMMIT":
        run.session.commit()
    else:
        run.session.rollback()
    return Result.status()
