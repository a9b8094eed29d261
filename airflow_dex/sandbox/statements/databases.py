"""CREATE, DROP and SHOW, for databases and schemas."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.catalog import HYBRID, Database, Schema, Table, securable
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.privileges import OWNERSHIP
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import OWNER, Result
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.ddl import CREATE, Creation, already_dropped
from airflow_dex.sandbox.statements.show import Show

_DATABASES = (
    "created_on:time, name, is_default, is_current, origin, owner, comment, options, retention_time, kind, "
    "owner_role_type, object_visibility"
)
_SCHEMAS = (
    "created_on:time, name, is_default, is_current, database_name, owner, comment, options, retention_time, "
    "owner_role_type, object_visibility, is_nested"
)
_COMMON = {"is_default": "N", "owner": OWNER, "owner_role_type": "ROLE", "retention_time": "1"}
_BLANK = dict.fromkeys(("comment", "options", "origin"), "")


@handles(f"{CREATE} (TRANSIENT )?DATABASE", ddl=True)
def create_database(run: Execution, reader: Reader) -> Result:
    creation, name = Creation.read(reader, "DATABASE"), reader.name()
    source = reader.name() if reader.accept("CLONE") else None
    ignores_hybrid = bool(source and reader.accept("IGNORE HYBRID TABLES"))
    reader.end()
    database = _clone(run, source, ignores_hybrid) if source else Database()
    with run.account.changed:
        run.access.require("CREATE DATABASE", "ACCOUNT")
        if kept := creation.keeps(name, exists=name in run.catalog.databases):
            return kept
        if name in run.catalog.databases:
            run.access.require(OWNERSHIP, "DATABASE", name)
        run.catalog.databases[name] = database
        run.access.own("DATABASE", name)
        for schema in database.schemas.keys() - {"INFORMATION_SCHEMA"}:
            run.access.own("SCHEMA", name, schema)
            for relation_name, relation in database.schemas[schema].relations.items():
                run.access.own(securable(relation), name, schema, relation_name)
    run.session.database, run.session.schema = name, "PUBLIC"
    return Result.status(f"Database {name} successfully created.")


def _clone(run: Execution, source: str, ignores_hybrid: bool) -> Database:
    """Copy the schemas, tables and views that the role can see. Only a hybrid table's rows need the warehouse."""
    run.catalog.database(source)
    clone = Database({schema: Schema() for _, schema in run.catalog.schemas((source,))})
    for name, relation in run.catalog.relations((source,)).items():
        if not isinstance(relation, Table):
            clone.schemas[name.schema].relations[name.name] = replace(relation)
        elif not (relation.kind == HYBRID and ignores_hybrid):
            if relation.kind == HYBRID:
                run.use_warehouse()
            table = Table(list(relation.columns), run.engine.create(relation.columns), relation.kind)
            run.duck(f"INSERT INTO {table.storage.name} FROM {relation.storage.name}")
            clone.schemas[name.schema].relations[name.name] = table
    return clone


@handles(f"{CREATE} (TRANSIENT )?SCHEMA", ddl=True)
def create_schema(run: Execution, reader: Reader) -> Result:
    creation = Creation.read(reader, "SCHEMA")
    database, name = _schema_name(run, reader)
    reader.end()
    with run.account.changed:
        schemas = run.catalog.database(database, write=True).schemas
        run.access.require("CREATE SCHEMA", "DATABASE", database)
        if kept := creation.keeps(name, exists=name in schemas):
            return kept
        if name in schemas:
            run.access.require(OWNERSHIP, "SCHEMA", database, name)
        schemas[name] = Schema()
        run.access.own("SCHEMA", database, name)
    run.session.database, run.session.schema = database, name
    return Result.status(f"Schema {name} successfully created.")


@handles("DROP (DATABASE|SCHEMA)", ddl=True)
def drop(run: Execution, reader: Reader) -> Result:
    reader.expect("DROP")
    kind, optional = reader.expect("DATABASE", "SCHEMA"), reader.accept("IF EXISTS")
    path = (reader.name(),) if kind == "DATABASE" else _schema_name(run, reader)
    reader.accept("CASCADE", "RESTRICT")
    reader.end()
    with run.account.changed:
        if not run.catalog.has(*path):
            return already_dropped(kind.title(), ".".join(path), optional)
        run.access.require(OWNERSHIP, kind, *path)
        owner: dict[str, Any] = run.catalog.databases
        if kind == "SCHEMA":
            owner = run.catalog.database(path[0], write=True).schemas
        del owner[path[-1]]
        for session in run.account.sessions.values():
            if (session.database, session.schema)[: len(path)] == path:
                session.database, session.schema = path[0] if kind == "SCHEMA" else None, None
    return Result.status(f"{path[-1]} successfully dropped.")


def _schema_name(run: Execution, reader: Reader) -> tuple[str, str]:
    database, schema, _ = run.qualify((*reader.path(), ""))
    if schema == "INFORMATION_SCHEMA":
        raise errors.read_only(f"{database}.{schema}")
    return database, schema


@handles("SHOW (TERSE )?DATABASES")
def show_databases(run: Execution, reader: Reader) -> Result:
    show = Show.read(run, reader, "DATABASES", depth=0)
    rows = (
        {
            "created_on": database.created_on,
            "name": name,
            "is_current": "Y" if name == run.session.database else "N",
            "kind": "IMPORTED DATABASE" if database.read_only else "STANDARD",
            **_COMMON,
            **_BLANK,
        }
        for name, database in sorted(run.catalog.databases.items())
        if show.wants(name) and run.access.sees("DATABASE", name)
    )
    return show.answer(_DATABASES, rows)


@handles("SHOW (TERSE )?SCHEMAS")
def show_schemas(run: Execution, reader: Reader) -> Result:
    show = Show.read(run, reader, "SCHEMAS", depth=1)
    rows = (
        {
            "created_on": schema.created_on,
            "name": name,
            "is_current": "Y" if (database, name) == (run.session.database, run.session.schema) else "N",
            "database_name": database,
            "is_nested": "false",
            **_COMMON,
            **_BLANK,
        }
        for (database, name), schema in sorted(run.catalog.schemas(show.scope[:1]).items())
        if show.wants(name)
    )
    return show.answer(_SCHEMAS, rows)
