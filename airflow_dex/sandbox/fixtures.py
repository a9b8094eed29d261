"""Shortcuts for states that would be slow or impossible to reach through SQL."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from airflow_dex.sandbox.account import Account
from airflow_dex.sandbox.data.catalog import Database, DbtProject, Schema, Table
from airflow_dex.sandbox.data.stage import Stage
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.privileges import ADMIN
from airflow_dex.sandbox.query import Query
from airflow_dex.sandbox.session import Session
from airflow_dex.sandbox.sql.definitions import read_columns
from airflow_dex.sandbox.sql.reader import Reader, parse_path
from airflow_dex.sandbox.warehouses.replay import Work
from airflow_dex.sandbox.warehouses.warehouse import Warehouse


def add_tables(account: Account, schema: str, names: Iterable[str], definitions: str) -> None:
    with _as_admin(account) as run:
        database, schema, _ = run.qualify((*parse_path(schema), ""))
        columns = read_columns(run, Reader(f"({definitions})").group())
        account.catalog.databases.setdefault(database, Database())
        relations = run.catalog.database(database, write=True).schemas.setdefault(schema, Schema()).relations
        relations |= {name: Table(list(columns), run.engine.promise(columns)) for name in names}


def dbt_project(account: Account, name: str, warehouse: str, statements: Iterable[str]) -> None:
    with _as_admin(account) as run:
        full = run.qualify(parse_path(name))
        project = run.catalog.schema(full, write=True).dbt_projects.setdefault(
            full.name, DbtProject(run.session.role)
        )
        project.warehouse, project.statements = (
            run.find_warehouse(Reader(warehouse).name()).name,
            tuple(statements),
        )


def add_history(
    account: Account, warehouse: Warehouse, start: float, seconds: float, tag: str, sql: str, is_free: bool
) -> Query:
    if seconds < 0 or start + seconds > time.time():
        raise ValueError("A statement of the past cannot end before it starts, or in the future")
    query = Query(sql, Session(0, ADMIN, "TRANSFORMER", warehouse.name), account.changed)
    query.started, query.ended, query.status, query.tag = start, start + seconds, "SUCCESS", tag
    with account.changed:
        account.past_queries.append(query)
        if not is_free:
            query.warehouse, query.size = warehouse.name, warehouse.settings.size
            account.past_work.setdefault(warehouse, []).append(
                Work(start, start + seconds, warehouse.settings)
            )
    return query


def stage_file(account: Account, stage: str, path: str, content: bytes) -> None:
    with _as_admin(account) as run:
        name = run.qualify(parse_path(stage))
        stages = run.catalog.schema(name, write=True).stages
        stages.setdefault(name.name, Stage(f"{name.name.lower()}/")).write(path, content)


@contextmanager
def _as_admin(account: Account) -> Iterator[Execution]:
    session = Session(0, ADMIN, "TRANSFORMER", database="ANALYTICS", schema="PUBLIC")
    run = Execution(account, Query("", session, account.changed))
    try:
        yield run
    finally:
        run.release(0)
