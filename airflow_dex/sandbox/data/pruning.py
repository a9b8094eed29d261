"""Which partitions a filter can match, judged by each column's minimum, maximum and count of NULLs.

>>> conditions(["(DAY >= 5) AND (NOTE LIKE '%a%')"])
['("max DAY" >= 5) AND (true)']
"""

from __future__ import annotations

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from airflow_dex.sandbox.data.partitions import high, low, nulls

_TESTS: dict[type, str] = {
    exp.EQ: "{low} <= {value} AND {high} >= {value}",
    exp.NEQ: "{low} <> {value} OR {high} <> {value}",
    exp.GT: "{high} > {value}",
    exp.GTE: "{high} >= {value}",
    exp.LT: "{low} < {value}",
    exp.LTE: "{low} <= {value}",
}


def conditions(filters: list[str]) -> list[str]:
    """For each filter of a DuckDB scan, a condition that any partition with a matching row meets."""
    found = []
    for text in filters:
        try:
            found.append(_condition(sqlglot.parse_one(text.removeprefix("optional: "), read="duckdb")))
        except SqlglotError:
            continue  # a filter that is not SQL prunes nothing
    return found


def _condition(node: exp.Expr) -> str:
    node = node.unnest()
    if isinstance(node, exp.And | exp.Or):
        return f"({_condition(node.this)}) {node.key.upper()} ({_condition(node.expression)})"
    if isinstance(node, exp.Between):
        return f"{_test(exp.GTE, node.this, node.args['low'])} AND {_test(exp.LTE, node.this, node.args['high'])}"
    tested = node.this.unnest() if isinstance(node, exp.Not) else node
    if (
        isinstance(tested, exp.Is)
        and isinstance(tested.expression, exp.Null)
        and isinstance(tested.this, exp.Column)
    ):
        is_negated = isinstance(node, exp.Not) != bool(tested.args.get("negate"))
        return f"{nulls(tested.this.name)} {'< rows' if is_negated else '> 0'}"
    if isinstance(node, exp.In) and node.expressions:
        return " OR ".join(_test(exp.EQ, node.this, value) for value in node.expressions)
    return _test(type(node), node.this, node.expression) if type(node) in _TESTS else "true"


def _test(kind: type, column: exp.Expr, value: exp.Expr) -> str:
    if not isinstance(column, exp.Column) or value.find(exp.Column):
        return "true"
    return _TESTS[kind].format(low=low(column.name), high=high(column.name), value=value.sql("duckdb"))
