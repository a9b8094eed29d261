"""Each model's row counts at its earlier checks, kept among the ledger's baselines."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import delete, insert, select

from airflow_dex.core.ledger.schema import baselines
from airflow_dex.guard import Name, display
from airflow_dex.tools.context import ToolContext

_KEPT = 10
_PER_QUERY = 500


class Count(NamedTuple):
    rows: int
    driver_rows: int | None


def load(context: ToolContext, relations: Iterable[Name]) -> dict[Name, list[Count]]:
    """Oldest first."""
    names, c = {_name(relation): relation for relation in relations}, baselines.c
    keys, found = list(names), {}
    with context.database.looking_up() as batch:
        for start in range(0, len(keys), _PER_QUERY):
            wanted = c.account == context.account.name, c.name.in_(keys[start : start + _PER_QUERY])
            for name, body in batch.read(select(c.name, c.body).where(*wanted)):
                found[names[name]] = [Count(*count) for count in json.loads(body)["counts"]]
    return found


def add(context: ToolContext, earlier: Mapping[Name, list[Count]], new: Mapping[Name, Count]) -> None:
    """A count that repeats is kept once, so that checking again does not push out the others."""
    account, now = context.account.name, context.gate_context.gate.clock.now()
    rows = []
    for relation, count in new.items():
        counts = [*(each for each in earlier.get(relation, ()) if each != count), count][-_KEPT:]
        body = json.dumps({"format": 1, "counts": counts})
        rows.append({"account": account, "name": _name(relation), "taken_at": now, "body": body})
    for start in range(0, len(rows), _PER_QUERY):
        page = rows[start : start + _PER_QUERY]
        replaced = baselines.c.name.in_([row["name"] for row in page])
        with context.database.writing() as connection:
            connection.execute(delete(baselines).where(baselines.c.account == account, replaced))
            connection.execute(insert(baselines), page)


def _name(relation: Name) -> str:
    """No drift baseline's name starts with this mark."""
    return f"/verify/{display(*relation)}"
