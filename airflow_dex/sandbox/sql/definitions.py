"""Column definitions, as CREATE TABLE, CREATE VIEW and ALTER TABLE give them."""

from __future__ import annotations

from dataclasses import replace

from sqlglot import exp

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.columns import Column, stored_type
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.sql.translate import parse, to_duckdb

# Snowflake records these and enforces none of them.
_UNENFORCED = (exp.UniqueColumnConstraint, exp.Reference, exp.ForeignKey, exp.PrimaryKey, exp.Constraint)
_FAMILIES = ("OBJECT", "ARRAY", "GEOGRAPHY", "GEOMETRY")


def read_columns(run: Execution, definitions: list[str]) -> list[Column]:
    """Parse column definitions. A column that is given no type has the type ``""``."""
    schema = parse(f"CREATE TABLE T ({', '.join(definitions)})").this
    if not isinstance(schema, exp.Schema):
        raise errors.syntax("invalid column definitions")
    keys = {name.name for key in schema.find_all(exp.PrimaryKey) for name in key.expressions}
    columns = [_column(run, item) for item in schema.expressions if not isinstance(item, _UNENFORCED)]
    return [replace(c, primary_key=True, nullable=False) if c.name in keys else c for c in columns]


def _column(run: Execution, definition: exp.Expr) -> Column:
    if not isinstance(definition, exp.ColumnDef | exp.Identifier):
        raise errors.not_modelled(definition.sql("snowflake"))
    column = Column(definition.name, "")
    if kind := definition.args.get("kind"):
        sized = kind.is_type(*exp.DataType.TEXT_TYPES) and kind.expressions
        length = int(kind.expressions[0].name) if sized else None
        family = kind.this.name if kind.this.name in _FAMILIES else None
        stored = stored_type(run.cursor.sql(to_duckdb(exp.select(exp.cast(exp.null(), kind)))).types[0])
        column = replace(column, type=stored, declared_length=length, declared_family=family)
    for constraint in definition.args.get("constraints") or []:
        column = _constrained(run, column, constraint.args.get("kind") or constraint)
    return column


def _constrained(run: Execution, column: Column, constraint: exp.Expr) -> Column:
    if isinstance(constraint, exp.NotNullColumnConstraint):
        return replace(column, nullable=bool(constraint.args.get("allow_null")))
    if isinstance(constraint, exp.PrimaryKeyColumnConstraint):
        return replace(column, primary_key=True, nullable=False)
    if isinstance(constraint, exp.DefaultColumnConstraint):
        return replace(column, default=to_duckdb(constraint.this.copy()))
    if isinstance(constraint, exp.CommentColumnConstraint):
        return replace(column, comment=constraint.this.name)
    if isinstance(constraint, exp.AutoIncrementColumnConstraint | exp.GeneratedAsIdentityColumnConstraint):
        start, step = (int(constraint.text(key) or 1) for key in ("start", "increment"))
        return replace(column, default=f"nextval('{run.engine.sequence(start, step)}')")
    if isinstance(constraint, _UNENFORCED):
        return column
    raise errors.not_modelled(f"the column option {constraint.sql('snowflake')}")
