"""Tells a join's keys from the filters that are written in its ON."""

from __future__ import annotations

from sqlglot import exp


def keys_and_filters(join: exp.Join) -> tuple[list[exp.Expr], list[exp.Expr]]:
    """The keys are the equalities between its two sides; failing those, whatever compares the two."""
    if not (on := join.args.get("on")):
        return [], []
    parts = list(on.unnest().flatten()) if isinstance(on.unnest(), exp.And) else [on.unnest()]
    linking: list[exp.Expr] = [part for part in parts if _links(part)]
    equalities: list[exp.Expr] = [part for part in linking if isinstance(part, (exp.EQ, exp.NullSafeEQ))]
    keys = equalities or linking
    return keys, [part for part in parts if not any(part is key for key in keys) and part.find(exp.Column)]


def has_key(join: exp.Join) -> bool:
    """Tell whether a join matches the rows of a relation by a condition, unlike a cross, lateral or ASOF join."""
    on_key = join.args.get("using") or keys_and_filters(join)[0]
    is_subquery = isinstance(join.this, exp.Subquery) and isinstance(join.this.unnest(), exp.Query)
    is_relation = is_subquery or isinstance(join.this, (exp.Table, exp.Values))
    return bool(on_key) and not join.method and is_relation and not is_nested(join.this)


def is_nested(item: exp.Expr) -> bool:
    """Tell whether an item of FROM is itself a join, with or without parentheses."""
    return bool(item.args.get("joins")) or (
        isinstance(item, exp.Subquery) and not isinstance(item.this, exp.Select) and is_nested(item.this)
    )


def _links(condition: exp.Expr) -> bool:
    """A column with no table may be of either side."""
    columns = condition.find_all(exp.Column)
    return len({(column.table or f".{column.name}").lower() for column in columns}) > 1


def with_explicit_joins(tree: exp.Expr) -> exp.Expr:
    """Moves the keys of a comma join from WHERE to an ON, where their columns name their tables."""
    for select in list(tree.find_all(exp.Select)):
        if not ((where := select.args.get("where")) and (start := select.args.get("from_"))):
            continue
        condition, earlier = where.this.unnest(), {start.this.alias_or_name.lower()}
        parts, moved = list(condition.flatten()) if isinstance(condition, exp.And) else [condition], False
        for join in select.args.get("joins") or ():
            name = join.this.alias_or_name.lower()
            is_comma = not any(map(join.args.get, ("on", "using", "side", "kind", "method")))
            keys = [part for part in parts if isinstance(part, exp.EQ) and _joins(part, name, earlier)]
            if is_comma and keys and isinstance(join.this, (exp.Table, exp.Subquery)):
                join.set("on", exp.and_(*keys))
                parts, moved = [part for part in parts if part not in keys], True
            earlier.add(name)
        if moved:
            select.set("where", exp.Where(this=exp.and_(*parts)) if parts else None)
    return tree


def _joins(equality: exp.Expr, name: str, earlier: set[str]) -> bool:
    tables = {column.table.lower() for column in equality.find_all(exp.Column)}
    return name in tables and len(tables) > 1 and tables - {name} <= earlier
