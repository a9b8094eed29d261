"""Each model's row counts at its earlier checks, kept among the ledger's baselines."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import bindparam, select

from airflow_dex.core.ledger.batch import replacing
from airflow_dex.core.ledger.schema import baselines
from airflow_dex.guard import Name, display
from airflow_dex.tools.context import ToolContext

_KEPT = 10
_COUNTS = select(baselines.c.name, baselines.c.body).where(
    baselines.c.account == bindparam("in_account"), baselines.c.name.in_(bindparam("names"))
)


class Count(NamedTuple):
    rows: int
    driver_rows: int | None


def load(context: ToolContext, relations: Iterable[Name]) -> dict[Name, list[Count]]:
    """Oldest first."""
    names = {_name(relation): relation for relation in relations}
    with context.database.looking_up() as batch:
        return {
            names[name]: [Count(*count) for count in json.loads(body)["counts"]]
            for some in batch.slices(names)
            for name, body in batch.read(_COUNTS, in_account=context.account.name, names=some)
        }


def add(context: ToolContext, earlier: Mapping[Name, list[Count]], new: Mapping[Name, Count]) -> None:
    """A count that repeats is kept once, so that checking again does not push out the others."""
    account, now = context.account.name, context.gate_context.gate.clock.now()
    rows = []
    for relation, count in new.items():
        counts = [*(each for each in earlier.get(relation, ()) if each != count), count][-_KEPT:]
        body = json.dumps({"format": 1, "counts": counts})
        rows.append({"account": account, "name": _name(relation), "taken_at": now, "body": body})
    with context.database.transaction() as batch:
        batch.insert(baselines, *rows, on_conflict=replacing("taken_at", "body"))


def _name(relation: Name) -> str:
    """No drift baseline's name starts with this mark."""
    return f"/verify/{display(*relation)}"
