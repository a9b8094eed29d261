"""Tells whether the clock only stamps the rows that a write chooses. If it chose none once, it chooses none again."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

import sqlglot
from sqlglot import exp

from airflow_dex.guard import Name
from airflow_dex.guard.stability import CLOCKS

_OF_DBT = re.compile(r"to_timestamp_ntz\(convert_timezone\('UTC', current_timestamp\(\)\)\)")
_AFTER_USERS_QUERY = "snapshotted_data as ("
_CLOCKS = (exp.CurrentTimestamp, exp.CurrentTime, exp.Localtime, exp.Localtimestamp, exp.Systimestamp)


def without_dbts(snapshot: str) -> str:
    """A snapshot's SQL, less the timestamps that dbt has put after the user's query."""
    users, mark, dbts = snapshot.rpartition(_AFTER_USERS_QUERY)
    return users + mark + _OF_DBT.sub("null", dbts) if mark else snapshot


def only_stamps(texts: Sequence[str], table: Name, columns: Collection[str]) -> bool:
    """`texts` are a write and the views that it reads. What they read of the `columns` of `table` was stamped earlier.

    >>> write = "insert into t select a, sysdate() as at from s where a > "
    >>> only_stamps([write + "(select max(at) from t)"], ("T",), ["A", "AT"])
    True
    >>> only_stamps([write + "at"], ("T",), ["A", "AT"])
    False
    """
    try:
        trees = [sqlglot.parse_one(text, read="snowflake") for text in texts]
    except (sqlglot.errors.SqlglotError, RecursionError):
        return False
    nodes = [node for tree in trees for node in tree.walk()]
    if any(map(_uses_columns_unnamed, nodes)):
        return False
    pending, stamped = [node for node in nodes if _is_clock(node)], set()
    if not pending:  # The tokens had one, so the tree is not to be trusted.
        return False
    for node in pending:
        name = _written_as(node)
        if name is None:
            return False
        if name and name not in stamped:
            stamped.add(name)
            uses = (each for each in nodes if _refers_to(each, name))
            pending += [each for each in uses if not (name in columns and _is_stored(each, table))]
    return True


def _is_clock(node: exp.Expr) -> bool:
    is_named = isinstance(node, exp.Anonymous | exp.Column) and node.name.upper() in CLOCKS
    return is_named or isinstance(node, _CLOCKS)


def _uses_columns_unnamed(node: exp.Expr) -> bool:
    if isinstance(node, exp.Star):
        item = node.parent if isinstance(node.parent, exp.Column) else node
        is_plain = not any(node.args.values())
        return not (is_plain and (isinstance(item.parent, exp.Count) or _is_output(item)))
    if isinstance(node, exp.Join):
        return bool(node.method or node.args.get("using"))
    if isinstance(node, exp.TableAlias):
        return bool(node.columns) and not isinstance(node.parent, exp.Lateral | exp.Values)
    return isinstance(node, exp.SetOperation | exp.Parameter | exp.Pivot | exp.Command | exp.StarMap)


def _written_as(node: exp.Expr) -> str | None:
    """The column that the node's value goes into: empty for the target's, and None if the value has another use."""
    name = node.name.upper() if isinstance(node, exp.Column) else ""
    while isinstance(node.parent, exp.Func | exp.Paren | exp.Add | exp.Sub):
        # With another column in it, the value would differ from row to row, and could group or order them.
        if sum(1 for _ in node.parent.find_all(exp.Column, exp.Query)) > sum(
            1 for _ in node.find_all(exp.Column)
        ):
            return None
        node, name = node.parent, ""
    parent = node.parent
    if isinstance(parent, exp.Alias):
        return parent.alias.upper() if _is_output(parent) else None
    if _is_output(node):
        return name or ("" if isinstance(parent and parent.parent, exp.Insert) else None)
    statement = parent and parent.parent
    is_assigned = (
        isinstance(parent, exp.EQ) and parent.arg_key == "expressions" and isinstance(statement, exp.Update)
    )
    is_inserted = isinstance(parent, exp.Tuple | exp.Schema) and isinstance(statement, exp.Insert)
    return "" if is_assigned or is_inserted else None


def _is_output(item: exp.Expr) -> bool:
    """True if the node is in the list of a SELECT whose rows go on as rows, and are no value in an expression."""
    query = item.parent
    if not (isinstance(query, exp.Select) and item.arg_key == "expressions"):
        return False
    holder = query.parent
    while isinstance(holder, exp.Subquery):
        query, holder = holder, holder.parent
    is_source = isinstance(holder, exp.Join | exp.Merge) and query.arg_key in ("this", "using")
    return is_source or isinstance(holder, exp.From | exp.CTE | exp.Create | exp.Insert)


def _refers_to(node: exp.Expr, name: str) -> bool:
    return isinstance(node, exp.Column) and node.name.upper() == name


def _is_stored(column: exp.Expr, table: Name) -> bool:
    """True if the node is the target's own column, in a SELECT from the target alone."""
    query = column.parent_select
    source = query and not query.args.get("joins") and query.args.get("from_")
    if not (source and isinstance(source.this, exp.Table)):
        return False
    written = tuple(part.name if part.args.get("quoted") else part.name.upper() for part in source.this.parts)
    is_qualified_otherwise = (
        column.text("table") and column.text("table").upper() != source.this.alias_or_name.upper()
    )
    return written == table and not is_qualified_otherwise
