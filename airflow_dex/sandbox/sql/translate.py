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
    transforms.sample,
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
    """Consumes ``tree``."""
    for rewrite in _REWRITES:
        tree = tree.transform(rewrite, copy=False)
    try:
        return tree.sql(
            "duckdb", copy=False, identify=True, comments=False, unsupported_level=ErrorLevel.RAISE
        )
    except UnsupportedError as error:
        raise errors.not_modelled(f"this SQL ({error})") from None


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
