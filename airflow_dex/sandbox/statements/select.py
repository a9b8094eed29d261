"""Queries."""

from __future__ import annotations

from sqlglot import exp

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.columns import Column, quote, stored_type
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.plan import Plan
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.sql.translate import parse


@handles(r"SELECT|WITH|\(|CALL SYSTEM\$\w+", describable=True)
def select(run: Execution, reader: Reader) -> Result:
    sql = f"SELECT {reader.rest()}" if reader.accept("CALL") else reader.sql
    plan = Plan(run, parse_query(sql), dry=run.describe_only)
    columns = describe(run, plan)
    if not (run.describe_only or _is_cached(run, plan)):
        plan.start()
    casts = ", ".join(f"#{n}::{column.type} AS {quote(column.name)}" for n, column in enumerate(columns, 1))
    rows = f"SELECT {casts} FROM ({plan.sql()}){' LIMIT 0' if run.describe_only else ''}"
    with run.query.interruptible(run.cursor.interrupt):
        return Result(columns, run.cursor.sql(rows).to_arrow_table())


def _is_cached(run: Execution, plan: Plan) -> bool:
    """Whether the result cache answers. A hit only spares the warehouse: the rows are computed again."""
    session = run.session
    if run.account.readings["result_cache"] != "hit" or plan.wait or not plan.tables or session.transaction:
        return False
    versions = ((table.storage.name, table.last_altered) for table in plan.tables.values())
    key = (run.query.sql, session.role, *versions)
    known = key in run.account.cached
    run.account.cached.add(key)
    return known and bool(session.parameter("USE_CACHED_RESULT"))


def parse_query(sql: str) -> exp.Expr:
    tree = parse(sql)
    if not isinstance(tree, exp.Query):
        raise errors.syntax("expected a query")
    if tree.find(exp.Lock, exp.Into):
        raise errors.not_modelled("SELECT ... FOR UPDATE or SELECT ... INTO")
    return tree


def describe(run: Execution, plan: Plan) -> list[Column]:
    """A query's columns. A query that does not compile fails here, before any warehouse wakes."""
    relation = run.cursor.sql(plan.sql())
    return [
        Column(name, stored_type(kind)) for name, kind in zip(relation.columns, relation.types, strict=True)
    ]
