"""Finds and reads rows by deployment and DAG. Every table's `dag_id` holds a `dag_key`, such as `prod/sales`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import ColumnElement, FromClause, Integer, Text, func, literal_column
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from airflow_dex.core.billing.budgets import dag_key, split_key

_ONE = literal_column("1", Integer)


class _Slash(FunctionElement[int]):
    """The position of the first slash in a text, or 0."""

    type = Integer()
    inherit_cache = True


@compiles(_Slash)
def _in_sql(element: _Slash, compiler: Any, **options: Any) -> str:
    function = "instr" if compiler.dialect.name == "sqlite" else "strpos"
    return f"{function}({compiler.process(element.clauses, **options)}, '/')"


class stamp_in(FunctionElement[str]):
    """The stamp in an entry's detail, or an empty text."""

    type = Text()
    inherit_cache = True


@compiles(stamp_in)
def _stamp_in_sql(element: stamp_in, compiler: Any, **options: Any) -> str:
    detail = compiler.process(element.clauses, **options)
    found = (
        f"json_extract({detail}, '$.stamp')" if compiler.dialect.name == "sqlite" else f"{detail} ->> 'stamp'"
    )
    return f"coalesce({found}, '')"


def deployment_in(key: ColumnElement[str]) -> ColumnElement[str]:
    """The key up to and with its slash, which is the `dag_key` of the deployment alone."""
    return func.substr(key, _ONE, _Slash(key), type_=Text)


def dag_in(key: ColumnElement[str]) -> ColumnElement[str]:
    return func.substr(key, _Slash(key) + _ONE, type_=Text)


def among(
    key: ColumnElement[str], deployment: str | None, dags: Collection[str] | None = None
) -> list[ColumnElement[bool]]:
    """Conditions for these DAGs of a deployment, and of no deployment. None stands for all, in both places."""
    if deployment is None:
        return [] if dags is None else [dag_in(key).in_(dags)]
    if dags is None:
        return [deployment_in(key).in_({"", dag_key(deployment)})]
    return [key.in_({*dags, *(dag_key(deployment, dag_id) for dag_id in dags)})]


def matching(
    table: FromClause, deployment: Any = None, dag_id: Any = None, **equal: object
) -> list[ColumnElement[bool]]:
    """Conditions for the rows of a deployment and a DAG whose other columns have these values."""
    dags = None if dag_id is None else [dag_id]
    return [
        *among(table.c.dag_id, deployment, dags),
        *(table.c[name] == value for name, value in equal.items()),
    ]


def unkeyed(row: Mapping[Any, Any]) -> dict[str, Any]:
    """Return a row with its `dag_key` split into `dag_id` and `deployment`."""
    deployment, dag_id = split_key(row["dag_id"])
    return {**row, "dag_id": dag_id, "deployment": deployment}
