"""Parses Snowflake SQL, and writes it as DuckDB SQL with fakesnow's rewrites.

Only fakesnow's rewrites of expressions are used. Its rewrites of whole statements answer "ok" to
some that they do not carry out, and its implicit cast turns every SUM of decimals into a float.
"""

from __future__ import annotations

import re

import sqlglot
from fakesnow import transforms
from sqlglot import ErrorLevel, exp
from sqlglot.errors import SqlglotError, UnsupportedError

from airflow_dex.sandbox import errors


def _spatial_as_text(node: exp.Expr) -> exp.Expr:
    if isinstance(node, exp.DataType) and node.is_type("GEOGRAPHY", "GEOMETRY"):
        return exp.DataType.build("VARCHAR")
    if isinstance(node, exp.Anonymous) and node.name.upper() in ("TO_GEOGRAPHY", "TO_GEOMETRY"):
        return exp.cast(node.expressions[0], "VARCHAR")
    return node


def _approximate(node: exp.Expr) -> exp.Expr:
    if not isinstance(node, exp.ApproxDistinct | exp.Hll):
        return node
    second = node.args.get("accuracy")  # as sqlglot reads a second column
    exact = exp.Count(this=exp.Distinct(expressions=[node.this, *([second] if second else node.expressions)]))
    return (
        exact
        if isinstance(node.parent, exp.Window)
        else exp.Anonymous(this="approximately", expressions=[exact])
    )


def _hash_agg(node: exp.Expr) -> exp.Expr:
    if not isinstance(node, exp.HashAgg):
        return node
    values = [
        exp.var("*COLUMNS(*)") if isinstance(each, exp.Star) else each
        for each in (node.this, *node.expressions)
    ]
    total = exp.Sum(this=exp.Anonymous(this="hash", expressions=values))
    return exp.Anonymous(this="as_hash", expressions=[total])


def _sample_method(node: exp.Expr) -> exp.Expr:
    if isinstance(node, exp.TableSample):
        blocks = node.text("method").upper() in ("SYSTEM", "BLOCK")
        if node.args.get("size") and (blocks or node.args.get("seed")):
            raise errors.syntax("a sample of a fixed size takes neither SYSTEM nor a seed")
        method = "RESERVOIR" if node.args.get("size") else "SYSTEM" if blocks else "BERNOULLI"
        node.set("method", exp.var(method))
    return node


# In fakesnow's order, on which some of them depend.
_REWRITES = (
    transforms.semi_structured_types,
    transforms.try_parse_json,
    transforms.split,
    transforms.trim_cast_varchar,
    transforms.indices_to_json_extract,
    transforms.json_extract_cast_as_varchar,
    transforms.json_extract_cased_as_varchar,
    transforms.json_extract_precedence,
    transforms.flatten_value_cast_as_varchar,
    transforms.flatten,
    transforms.regex_replace,
    transforms.regex_substr,
    transforms.values_columns,
    transforms.to_date,
    transforms.timestamp_offsets,
    transforms.to_decimal,
    transforms.to_timestamp,
    transforms.to_variant,
    transforms.object_construct,
    transforms.timestamp_ntz,
    transforms.float_to_double,
    transforms.integer_precision,
    _sample_method,
    transforms.array_size,
    transforms.array_agg_within_group,
    transforms.array_agg,
    transforms.object_agg,
    transforms.array_construct_etc,
    transforms.dateadd_date_cast,
    transforms.dateadd_string_literal_timestamp_cast,
    transforms.datediff_string_literal_timestamp_cast,
    transforms.haversine,
    transforms.hex_string,
    transforms.sha256,
    transforms.alias_in_join,
    transforms.alias_in_where,
    _spatial_as_text,
    _approximate,
    _hash_agg,
)


def parse(sql: str) -> exp.Expr:
    """The statement's tree, with its names folded as Snowflake folds them."""
    try:
        tree = sqlglot.parse_one(sql, read="snowflake")
    except SqlglotError as error:
        raise errors.syntax(re.sub(r"\x1b\[\d+m", "", str(error))) from None
    for identifier in tree.find_all(exp.Identifier):
        if not identifier.quoted:
            identifier.set("this", identifier.name.upper())
    return tree


def to_duckdb(tree: exp.Expr) -> str:
    """Write ``tree`` as DuckDB SQL. The tree is changed in place."""
    for rewrite in _REWRITES:
        tree = tree.transform(rewrite, copy=False)
    try:
        return tree.sql(
            "duckdb", copy=False, identify=True, comments=False, unsupported_level=ErrorLevel.RAISE
        )
    except UnsupportedError as error:
        raise errors.not_modelled(f"this SQL ({error})") from None
