"""CREATE PROCEDURE, CALL and DROP PROCEDURE, for LANGUAGE SQL."""

from __future__ import annotations

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.catalog import Procedure
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.plan import evaluate
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.ddl import CREATE, Creation, already_dropped
from airflow_dex.sandbox.statements.scripting import run_block, statements_of


@handles(f"{CREATE} PROCEDURE", ddl=True)
def create(run: Execution, reader: Reader) -> Result:
    creation, name = Creation.read(reader, "PROCEDURE"), run.qualify(reader.path())
    parameters = tuple(Reader(parameter).name() for parameter in reader.group())
    reader.expect("RETURNS")
    if reader.name() == "TABLE":
        raise errors.not_modelled("procedures that return a table")
    if reader.at("("):
        reader.group()
    reader.accept("NOT NULL", "NULL")
    reader.expect("LANGUAGE")
    reader.expect("SQL")
    callers_rights = reader.accept("EXECUTE AS CALLER", "EXECUTE AS OWNER") == "EXECUTE AS CALLER"
    reader.expect("AS")
    body = reader.rest() if reader.at("BEGIN") else reader.take("string").value
    reader.end()
    procedures, key = run.catalog.schema(name, write=True).procedures, (name.name, len(parameters))
    if kept := creation.keeps(name.name, exists=key in procedures):
        return kept
    procedures[key] = Procedure(parameters, statements_of(body), callers_rights)
    return Result.status(f"Function {name.name} successfully created.")


@handles(r"CALL (?!SYSTEM\$)\S+")
def call(run: Execution, reader: Reader) -> Result:
    reader.expect("CALL")
    name, expressions = run.qualify(reader.path()), reader.group()
    reader.end()
    procedure = run.catalog.schema(name).procedures.get((name.name, len(expressions)))
    if procedure is None:
        raise errors.SqlError(2141, "42601", f"SQL compilation error:\nUnknown user-defined function {name}")
    run.use_warehouse()
    arguments = {
        key: evaluate(run, text) for key, text in zip(procedure.parameters, expressions, strict=True)
    }
    if not procedure.callers_rights:
        run.query.owners_scope = (name.database, name.schema)
    return Result.text(name.name, run_block(run, procedure.statements, arguments))


@handles("DROP PROCEDURE", ddl=True)
def drop(run: Execution, reader: Reader) -> Result:
    reader.expect("DROP PROCEDURE")
    optional, name = reader.accept("IF EXISTS"), run.qualify(reader.path())
    key = (name.name, len(reader.group()))
    reader.end()
    if not run.catalog.schema(name, write=True).procedures.pop(key, None):
        return already_dropped("Procedure", str(name), optional)
    return Result.status(f"{name.name} successfully dropped.")
