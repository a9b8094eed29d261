"""Which relation a model takes its rows from, and whether its SQL means to change their number."""

from __future__ import annotations

from dataclasses import dataclass, replace

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import Scope, build_scope

from airflow_dex.tools.dbt.manifest import Manifest, Node
from airflow_dex.tools.dbt.verify.rendering import rendered

_SHRINKING = ("where", "group", "having", "qualify", "distinct", "limit", "offset", "sample")


@dataclass(frozen=True)
class Shape:
    driver: str
    """The first relation in FROM, followed through CTEs and subqueries."""
    shrinks: bool = False
    """It is written to return fewer rows; likewise `grows`."""
    grows: bool = False
    joins: bool = False

    def then(self, outer: Shape) -> Shape:
        return Shape(
            self.driver, self.shrinks or outer.shrinks, self.grows or outer.grows, self.joins or outer.joins
        )


def shape_of_model(node: Node, manifest: Manifest) -> Shape | None:
    """Ephemeral parents count as part of it. None where the SQL does not tell."""
    sql = rendered(node, manifest) if node.raw.get("language", "sql") == "sql" else None
    if not sql or (shape := shape_of(sql)) is None or shape.driver not in manifest.nodes:
        return None
    if node.materialized == "incremental":  # It keeps old rows, and merges or looks back only so far.
        merges = any(node.config.get(key) for key in ("unique_key", "begin"))
        shape = replace(shape, grows=True, shrinks=shape.shrinks or merges)
    driver = manifest.nodes[shape.driver]
    if driver.materialized != "ephemeral":
        return shape
    inner = shape_of_model(driver, manifest)
    return inner and inner.then(shape)


def shape_of(sql: str) -> Shape | None:
    """
    >>> shape_of("with paid as (select * from orders where paid) select * from paid join items using (id)")
    Shape(driver='orders', shrinks=True, grows=False, joins=True)
    """
    try:
        scope = build_scope(sqlglot.parse_one(sql, dialect="snowflake"))
        return _trace(scope) if scope else None
    except (SqlglotError, RecursionError):
        return None


def _trace(scope: Scope) -> Shape | None:
    select = scope.expression.unnest()
    if not isinstance(select, exp.Select) or not (start := select.args.get("from_")):
        return None
    first, joins = start.this, select.args.get("joins") or []
    reshapes = [
        select.args.get("connect"),
        select.args.get("match"),
        select.args.get("laterals"),
        first.args.get("pivots"),
    ]
    if any(reshapes) or not isinstance(first, (exp.Table, exp.Subquery)) or not all(map(_looks_up, joins)):
        return None
    shrinks = (
        any(select.args.get(key) for key in _SHRINKING)
        or bool(first.args.get("sample"))
        or _aggregates(select)
    )
    own = Shape(
        first.name,
        shrinks,
        grows=bool(select.find(exp.Cube, exp.Rollup, exp.GroupingSets)),
        joins=bool(joins),
    )
    source = scope.sources.get(first.alias_or_name)
    if not isinstance(source, Scope):
        source = {name.lower(): cte for name, cte in scope.cte_sources.items()}.get(first.name.lower())
    if not isinstance(source, Scope):
        return own
    inner = _trace(source)
    return inner and inner.then(own)


def _looks_up(join: exp.Join) -> bool:
    """An inner or left join on a condition, which usually means one match for each row."""
    on_key = join.args.get("on") or join.args.get("using")
    return bool(on_key) and join.side in ("", "LEFT") and isinstance(join.this, (exp.Table, exp.Subquery))


def _aggregates(select: exp.Select) -> bool:
    windowed = {id(window.this.find(exp.AggFunc)) for window in select.find_all(exp.Window) if window.this}
    calls = (call for column in select.expressions for call in column.find_all(exp.AggFunc))
    return any(call.parent_select is select and id(call) not in windowed for call in calls)
