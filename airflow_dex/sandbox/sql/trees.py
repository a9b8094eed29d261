"""Small questions about, and edits of, a parsed statement."""

from __future__ import annotations

from sqlglot import exp

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.sql.reader import parse_path


def path(node: exp.Expr) -> tuple[str, ...] | None:
    """The dotted name that a FROM item refers to, or None for a table function."""
    if isinstance(node.this, exp.DynamicIdentifier | exp.Literal):
        return parse_path(node.this.name)
    if not isinstance(node.this, exp.Identifier):
        return None
    database, schema = node.text("catalog"), node.text("db")
    if database:
        return database, schema or "PUBLIC", node.name
    return (schema, node.name) if schema else (node.name,)


def is_cte(node: exp.Expr, name: tuple[str, ...]) -> bool:
    child = node
    while len(name) == 1 and (parent := child.parent):
        if isinstance(parent, exp.With):
            visible = parent.expressions[: child.index or 0]
            if child.alias == name[0] and isinstance(child.this.unnest(), exp.Union):
                anchor = child.this.unnest().this
                if not any(each is node for each in anchor.walk()):
                    parent.set("recursive", True)  # Snowflake does not need the keyword
                    return True
        else:
            clause = parent.args.get("with_")
            visible = clause.expressions if clause and clause is not child else []
        if any(cte.alias == name[0] for cte in visible):
            return True
        child = parent
    return False


def is_inserted(node: exp.Expr) -> bool:
    return isinstance(node.parent, exp.Insert | exp.Schema)


def point(node: exp.Expr, table: str, alias: str | None) -> None:
    """Make a FROM item read ``table``, under the name that the statement knows it by."""
    _swap(node, exp.Table(this=exp.to_identifier(table, quoted=True)), alias)


def inline(node: exp.Expr, query: exp.Expr, alias: str) -> None:
    _swap(node, exp.Subquery(this=query), alias)


def _swap(node: exp.Expr, new: exp.Expr, alias: str | None) -> None:
    if node.args.get("when") or node.args.get("changes"):
        raise errors.not_modelled("Time Travel")
    for key in ("alias", "joins", "laterals", "pivots", "sample"):
        new.set(key, node.args.get(key))
    if alias and not node.alias:
        new.set("alias", exp.TableAlias(this=exp.to_identifier(alias, quoted=True)))
    node.replace(new)


def rename_columns(query: exp.Expr, names: list[str]) -> exp.Select:
    columns = [exp.to_identifier(name, quoted=True) for name in names]
    alias = exp.TableAlias(this=exp.to_identifier("V"), columns=columns)
    return exp.Select(expressions=[exp.Star()], from_=exp.From(this=exp.Subquery(this=query, alias=alias)))


def name_columns(tree: exp.Expr) -> None:
    """Name each computed column of a query after its own text, as Snowflake does."""
    for column in list(tree.selects) if isinstance(tree, exp.Query) else []:
        if not isinstance(column, exp.Alias | exp.Column | exp.Star):
            name = column.sql("snowflake", comments=False).upper()
            alias = exp.Alias(alias=exp.to_identifier(name, quoted=True))
            column.replace(alias)
            alias.set("this", column)


def _is_lone_relation(node: exp.Expr) -> bool:
    named = isinstance(node, exp.Table) or (isinstance(node, exp.Subquery) and bool(node.alias))
    return named and not node.args.get("joins")


def adapt(node: exp.Expr) -> None:
    """Rewrite the references that mean nothing to DuckDB."""
    if isinstance(node, exp.Column):
        node.set("catalog", None)
        node.set("db", None)
    elif isinstance(node, exp.Parameter) and node.name.isdigit():
        reference = node.parent if isinstance(node.parent, exp.Column) else node
        reference.replace(exp.PositionalColumn(this=exp.Literal.number(node.name)))
    elif isinstance(node, exp.Localtimestamp):
        node.replace(exp.cast(exp.Anonymous(this="now"), "TIMESTAMPTZ"))
    elif isinstance(node, exp.CurrentDate | exp.CurrentTime | exp.Localtime):
        # DuckDB would take the bare keyword for the column that name_columns has named after it.
        local = exp.cast(exp.Anonymous(this="now"), "TIMESTAMP")
        node.replace(exp.cast(local, "DATE" if isinstance(node, exp.CurrentDate) else "TIME"))
    elif isinstance(node, exp.Placeholder):
        node.replace(exp.null())
    elif isinstance(node, exp.Subquery) and _is_lone_relation(node.this):
        # Snowflake allows parentheses round one table, as Snowpark writes it.
        for key in ("alias", "joins", "laterals", "pivots", "sample"):
            node.this.set(key, node.args.get(key) or node.this.args.get(key))
        node.replace(node.this)
    elif isinstance(node, exp.Update):
        for assignment in node.expressions:
            if isinstance(assignment.this, exp.Column):
                assignment.this.set("table", None)
