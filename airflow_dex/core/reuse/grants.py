"""CREATE OR REPLACE takes a table's grants away, and dbt relies on that. A table is kept only if none would go."""

from __future__ import annotations

from airflow_dex.core.reuse.records import Record
from airflow_dex.guard import Name, lexer


def given_by(tokens: list[str], table: Name) -> set[str]:
    """What a GRANT gives on that table.

    >>> sorted(given_by(lexer.tokenize("grant select, insert on all tables in schema s to role r"), ("D", "S", "T")))
    ['INSERT to R', 'SELECT to R']
    """
    if "ON" not in tokens or "TO" not in tokens:
        return set()
    on, to = tokens.index("ON"), tokens.index("TO")
    place = [lexer.stored(token) for token in tokens[on + 1 : to]]
    covers = place[-1:] == [table[-1]] or (place[:2] == ["ALL", "TABLES"] and place[-1] in table[:2])
    named = tokens[to + 1 : tokens.index("WITH") if "WITH" in tokens[to:] else None]
    grantees = [
        lexer.stored(token)
        for token, after in zip(named, [*named[1:], ";"], strict=True)
        if after in (",", ";") and token != ";"
    ]
    privileges = " ".join(tokens[1:on]).replace("ALL PRIVILEGES", "ALL").split(" , ")
    return (
        {f"{privilege} to {grantee}" for privilege in privileges for grantee in grantees} if covers else set()
    )


def change_in(record: Record, declared: frozenset[str], now: frozenset[str]) -> str:
    """What a build would do to the table's grants, if anything, that the rest of its task would not undo."""
    if lost := sorted(record.grants - now):
        return f"a build would grant {lost[0]} again"
    given_again = declared | record.granted
    for grant in sorted(now - record.grants - given_again):
        if f"ALL to {grant.partition(' to ')[2]}" not in given_again:
            return f"a build would revoke its grant of {grant}, as it has no COPY GRANTS"
    return ""
