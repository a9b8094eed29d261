"""Shortcuts for states that would be slow or impossible to reach through SQL."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from airflow_dex.sandbox.account import Account
from airflow_dex.sandbox.data.catalog import Table
from airflow_dex.sandbox.data.stage import Stage
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.privileges import ADMIN
from airflow_dex.sandbox.query import Query
from airflow_dex.sandbox.registry import dispatch
from airflow_dex.sandbox.session import Session
from airflow_dex.sandbox.sql.definitions import read_columns
from airflow_dex.sandbox.sql.reader import Reader, parse_path, write_name
from airflow_dex.sandbox.task_scheduler import serverless_compute
from airflow_dex.sandbox.tasks.runs import GraphRun, TaskRun
from airflow_dex.sandbox.warehouses.replay import Work
from airflow_dex.sandbox.warehouses.warehouse import Warehouse


def set_up(account: Account, statements: Iterable[str]) -> None:
    for sql in statements:
        with _as_admin(account) as run:
            dispatch(run, sql)


def add_tables(account: Account, schema: str, names: Iterable[str], definitions: str) -> None:
    with _as_admin(account) as run:
        database, schema, _ = run.qualify((*parse_path(schema), ""))
        columns = read_columns(run, Reader(f"({definitions})").group())
        dispatch(run, f"create database if not exists {write_name(database)}")
        dispatch(run, f"create schema if not exists {write_name(database, schema)}")
        relations = run.catalog.database(database, write=True).schemas[schema].relations
        for name in names:
            relations[name] = Table(list(columns), run.engine.promise(columns))
            run.access.own("TABLE", database, schema, name)


def dbt_project(account: Account, name: str, warehouse: str, statements: Iterable[str]) -> None:
    with _as_admin(account) as run:
        full = run.qualify(parse_path(name))
        dispatch(run, f"create dbt project if not exists {write_name(*full)}")
        project = run.catalog.dbt_project(full)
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


def add_task_history(
    account: Account, root: str, start: float, seconds: Mapping[str, float], scheduled_from: str
) -> None:
    with _as_admin(account) as run:
        name = run.qualify(parse_path(root))
        tasks = {each: run.catalog.task(name._replace(name=each)) for each in seconds}
    graph = GraphRun(
        name, tasks, str(uuid.uuid4()), int(start * 1000), frozenset(), scheduled_from=scheduled_from
    )
    graph.scheduled = graph.started = start
    for task in tasks.values():
        session = Session(0, "SYSTEM", task.owner)
        session.compute = None if "WAREHOUSE" in task.properties else serverless_compute(account, task)
        query = Query(task.sql, session, account.changed)
        query.started, query.ended = start, (start := start + seconds[task.name])
        graph.runs[task.name], graph.ended = TaskRun(task, query), start
    with account.changed:
        account.past_graph_runs.append(graph)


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
