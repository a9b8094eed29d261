"""CREATE OR REPLACE takes a table's grants away, and dbt relies on that. A table is kept only if none would go."""

from __future__ import annotations

from collections.abc import Callable

from airflow_dex.core.reuse.records import Record
from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.guard import Name, lexer, quote
from airflow_dex.guard.sources import Place, resolve
from airflow_dex.guard.step import Step
from airflow_dex.guard.text import Text

# What may stand between ON and the name, and how many parts the full name then has.
_SUBJECTS = {
    ("ALL", "TABLES", "IN", "DATABASE"): 1,
    ("ALL", "TABLES", "IN", "SCHEMA"): 2,
    ("TABLE",): 3,
    (): 3,
}


def given_by(sql: str, place: Place) -> tuple[Name, set[str]]:
    """The table that a GRANT is on, or the schema or database on all of whose tables it is; and what it gives.

    >>> given_by("grant select on all tables in schema s to role r", ("D", "PUBLIC"))
    (('D', 'S'), {'SELECT to R'})
    """
    text = Text(sql)
    step = Step(text, 0, len(text.tokens))
    if (on := step.find("ON")) is None:
        return (), set()
    words, depth = next((words, depth) for words, depth in _SUBJECTS.items() if step.has(on + 1, *words))
    name, to = step.name(on + 1 + len(words))
    if step[to] != "TO" or not (subject := resolve(name, place, depth)):
        return (), set()
    privileges = " ".join(step.tokens[1:on]).replace("ALL PRIVILEGES", "ALL").split(" , ")
    grantees = [
        lexer.stored(step[at])
        for at in range(to + 1, len(step.tokens))
        if step[at + 1] in (",", ";", "", "WITH") and step[at] not in (";", "OPTION")
    ]
    return subject, {f"{privilege} to {grantee}" for privilege in privileges for grantee in grantees}


def future_in(ask: Callable[[str], list[Row]], place: Name) -> list[Row]:
    """List the future grants of a schema or a database."""
    return ask(f"show future grants in {'schema' if len(place) == 2 else 'database'} {quote(*place)}")


def change_in(
    record: Record, declared: frozenset[str], now: frozenset[str], future: frozenset[str], role: str
) -> str:
    """What a build would do to the table's grants, if anything, that the rest of its task would not undo.

    A new table has its schema's `future` grants, and otherwise only those of the `role` that creates it.
    """
    if lost := sorted((record.grants | future) - now):
        return f"a build would grant {lost[0]}"
    if ended := sorted(each for each in record.grants - future if each.partition(" to ")[2] != role):
        return f"it was created with {ended[0]}, which is not among the future grants that its role sees"
    given_again = declared | record.granted
    for grant in sorted(now - record.grants - given_again):
        if f"ALL to {grant.partition(' to ')[2]}" not in given_again:
            return f"a build would revoke its grant of {grant}, as it has no COPY GRANTS"
    return ""
