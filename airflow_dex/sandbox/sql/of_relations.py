"""The functions that tell about a table or a view: its change token, and its definition."""

from __future__ import annotations

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.catalog import Name, Table, View, securable
from airflow_dex.sandbox.data.columns import Column
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.privileges import OWNERSHIP
from airflow_dex.sandbox.sql.binds import literal
from airflow_dex.sandbox.sql.reader import Reader, parse_path, write_name


def change_token(run: Execution, text: str) -> int:
    name, relation = _relation(run, text)
    if isinstance(relation, View):
        raise errors.not_modelled("SYSTEM$LAST_CHANGE_COMMIT_TIME of a view")
    if run.account.readings["token_rights"] == "more" and name not in run.session.temporary:
        run.access.require("UPDATE", securable(relation), *name)
    return relation.token


def definition(run: Execution, kind: str, text: str) -> str:
    if kind.upper() not in ("TABLE", "VIEW"):
        raise errors.not_modelled(f"GET_DDL of a {kind}")
    name, relation = _relation(run, text)
    if run.catalog.database(name.database).read_only:
        raise errors.read_only(name.database)
    comment = f" COMMENT={literal(relation.comment)}" if relation.comment else ""
    if isinstance(relation, View):
        if relation.secure:
            run.access.require(OWNERSHIP, "VIEW", *name)
        columns = ",\n".join(f"\t{write_name(column.name)}{_comment(column)}" for column in relation.columns)
        secure = "secure " if relation.secure else ""
        return f"create or replace {secure}view {write_name(name.name)}(\n{columns}\n){comment} as {_query(relation)};"
    kind = "dynamic table" if relation.dynamic else f"{relation.kind} TABLE".removeprefix("TABLE ")
    keys = f"cluster by {relation.cluster_by}" if relation.cluster_by else ""
    lines = [f"\t{_column(column)}" for column in relation.columns]
    if primary := [write_name(column.name) for column in relation.columns if column.primary_key]:
        lines.append(f"\tprimary key ({', '.join(primary)})")
    columns = ",\n".join(lines)
    return f"create or replace {kind} {write_name(name.name)} {keys}(\n{columns}\n){comment};"


def _relation(run: Execution, text: str) -> tuple[Name, Table | View]:
    name = run.qualify(parse_path(text))
    return name, run.relation(name)


def _query(view: View) -> str:
    reader = Reader(view.text)
    reader.skip_past("AS")
    return reader.rest()


def _column(column: Column) -> str:
    default = f" DEFAULT {column.default}" if column.default else ""
    required = "" if column.nullable else " NOT NULL"
    return f"{write_name(column.name)} {column.declared_type}{required}{default}{_comment(column)}"


def _comment(column: Column) -> str:
    return f" COMMENT {literal(column.comment)}" if column.comment else ""
