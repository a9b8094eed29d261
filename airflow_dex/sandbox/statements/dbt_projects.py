"""dbt project objects, as far as billing goes. A test says what SQL a project runs, and where."""

from __future__ import annotations

from typing import Any

from fakesnow import statement_type

from airflow_dex.sandbox import background, errors
from airflow_dex.sandbox.data.catalog import DbtProject, Name
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.ddl import CREATE, Creation, drop_from_schema
from airflow_dex.sandbox.statements.show import Show

_DESCRIBED = (
    "name, owner, comment, dbt_version, default_target, external_access_integrations, default_version"
)
_SHOWN = f"created_on:time, database_name, schema_name, {_DESCRIBED}"


@handles(f"{CREATE} DBT PROJECT", ddl=True)
def create(run: Execution, reader: Reader) -> Result:
    creation, name = Creation.read(reader, "PROJECT"), run.qualify(reader.path())
    if reader.accept("FROM"):
        reader.take("string")
    options = reader.assignments(only=("COMMENT", "DBT_VERSION", "DEFAULT_TARGET"))
    projects = run.catalog.schema(name, write=True).dbt_projects
    run.access.require("CREATE DBT PROJECT", "SCHEMA", *name[:2])
    if kept := creation.keeps(name.name, exists=name.name in projects):
        return kept
    projects[name.name] = DbtProject(run.session.role, options)
    run.access.own("DBT PROJECT", *name)
    return Result.status(f"{name.name} successfully created.")


@handles("DROP DBT PROJECT", ddl=True)
def drop(run: Execution, reader: Reader) -> Result:
    return drop_from_schema(run, reader, "DBT PROJECT", lambda schema: schema.dbt_projects)


@handles("EXECUTE DBT PROJECT")
def execute(run: Execution, reader: Reader) -> Result:
    reader.expect("EXECUTE DBT PROJECT")
    optional, name = reader.accept("IF EXISTS"), run.qualify(reader.path())
    reader.assignments(only=("ARGS", "DBT_VERSION"))
    if optional and name.name not in run.catalog.schema(name).dbt_projects:
        return Result.status()
    project = run.catalog.dbt_project(name)
    run.access.require("USAGE", "DBT PROJECT", *name)
    if project.warehouse is None:
        raise errors.not_modelled("a dbt project's files: say what it runs with Sandbox.dbt_project()")
    run.use_warehouse()
    for sql in project.statements:
        background.await_result(
            run, background.start(run.account, run.session.role, name, project.warehouse, sql)
        )
    row = {"SUCCESS": True, "EXCEPTION": "None", "STDOUT": f"Done. PASS={len(project.statements)} ERROR=0"}
    return Result.of("SUCCESS:bool, EXCEPTION, STDOUT, OUTPUT_ARCHIVE_URL", [row], statement_type.SELECT)


@handles("SHOW DBT PROJECTS")
def show_projects(run: Execution, reader: Reader) -> Result:
    show = Show.read(run, reader, "DBT PROJECTS")
    names = show.names(lambda schema: list(schema.dbt_projects))
    return show.answer(_SHOWN, (_row(run, name) for name in names if run.access.sees("DBT PROJECT", *name)))


@handles("(DESC|DESCRIBE) DBT PROJECT")
def describe(run: Execution, reader: Reader) -> Result:
    reader.expect("DESC DBT PROJECT", "DESCRIBE DBT PROJECT")
    name = run.qualify(reader.path())
    reader.end()
    return Result.of(_DESCRIBED, [_row(run, name)])


def _row(run: Execution, name: Name) -> dict[str, Any]:
    project = run.catalog.dbt_project(name)
    row = {
        "created_on": project.created_on,
        "owner": project.owner,
        "dbt_version": "1.9.4",
        "default_version": "LAST",
    }
    return row | name.columns | {key.lower(): str(value) for key, value in project.options.items()}
