"""What exists and how large it is, from SHOW alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Protocol

from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.core.snowflake.sent import LOOKED_UP
from airflow_dex.core.snowflake.text import like, literal
from airflow_dex.guard import Name, is_among, quote, relations

PAGE = 10_000
_MAX_LOOKUPS = 40


class Shows(Protocol):
    """A metadata session, or an account that gives each of its calls a deadline."""

    def rows(self, sql: str) -> list[Row]: ...


def schemas(metadata: Shows, databases: Iterable[str] = ()) -> dict[str, list[str]]:
    """The schemas of each of these databases that the role can see; of all of them if none is named.

    A database may be given by a pattern.
    """
    visible = [row["name"] for row in metadata.rows("show terse databases")]
    wanted = set(databases) or visible
    return {
        database: [row["name"] for row in metadata.rows(f"show terse schemas in database {quote(database)}")]
        for database in visible
        if is_among(database, wanted)
    }


def describe(metadata: Shows, kind: str, relation: Name) -> Row | None:
    """The relation's row in SHOW OBJECTS or SHOW VIEWS."""
    rows = metadata.rows(f"show {kind} like {like(relation[2])} in schema {quote(*relation[:2])}")
    return next((row for row in rows if row["name"] == relation[2]), None)


def exists(metadata: Shows, relation: Name) -> bool:
    from snowflake.connector.errors import ProgrammingError

    try:
        return describe(metadata, "objects", relation) is not None
    except ProgrammingError:  # Its schema does not exist either.
        return False


def has(metadata: Shows, kind: str, name: Name) -> bool:
    """True if SHOW lists the object, of any kind such as WAREHOUSE or DYNAMIC TABLE. False if that cannot be told."""
    from snowflake.connector.errors import ProgrammingError

    if f"{kind}S" not in LOOKED_UP:
        return False
    pattern = "" if kind.endswith(" GROUP") else f" like {like(name[-1])}"  # Their SHOW has no LIKE.
    place = f" in schema {quote(*name[:2])}" if len(name) == 3 else ""
    try:
        return any(row["name"] == name[-1] for row in metadata.rows(f"show {kind}S{pattern}{place}"))
    except ProgrammingError:
        return False


def has_hybrid_tables(metadata: Shows, database: str) -> bool | None:
    """Whether the role can see a hybrid table in the database. None if that cannot be told."""
    from snowflake.connector.errors import ProgrammingError

    try:
        return bool(metadata.rows(f"show terse hybrid tables in database {quote(database)} limit 1"))
    except ProgrammingError:
        return None


def stored_bytes(metadata: Shows, sql: str, database: str | None, schema: str | None) -> int | None:
    """The size of the tables that a statement reads, through views. None if any of it is unknown."""
    pending, total = list(dict.fromkeys(relations(sql, database, schema))), 0
    for relation in pending:
        row = describe(metadata, "objects", relation) if len(relation) == 3 else None
        if row is None or len(pending) > _MAX_LOOKUPS:
            return None
        if row["kind"] == "VIEW":
            text = (describe(metadata, "views", relation) or {}).get("text")
            if not text:  # A secure view shows its text to its owner alone.
                return None
            pending.extend(name for name in relations(text, *relation[:2]) if name not in pending)
        elif row["bytes"] is None:
            return None
        else:
            total += int(row["bytes"])
    return total if pending else None


def by_name(ask: Callable[[str], list[Row] | None], show: str) -> dict[str, Row]:
    """All the rows of a SHOW, also beyond those that one answer holds."""
    found: dict[str, Row] = {}
    after = ""
    while True:
        rows = ask(f"{show} limit {PAGE}{after}") or []
        found.update((row["name"], row) for row in rows)
        if len(rows) < PAGE:
            return found
        after = f" from {literal(rows[-1]['name'])}"
