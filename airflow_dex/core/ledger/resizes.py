"""The sizes that groups of tasks have claimed of a warehouse, and the size to go back to."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlalchemy import bindparam, select

from airflow_dex.core.ledger.batch import Batch, replacing
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import resizes

_OF_PLACE = resizes.c.place == bindparam("place")
_READ, _DELETE = select(resizes.c.body).where(_OF_PLACE), resizes.delete().where(_OF_PLACE)


@dataclass
class Claims:
    original: int = 0
    """The size before the first claim. 0 until that is known."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The size that each holder has claimed."""

    @property
    def wanted(self) -> int:
        return max([self.original, *self.sizes.values()])


def read_claims(database: Database, place: str) -> Claims:
    with database.looking_up() as batch:
        return _read(batch, place)


@contextmanager
def claims_on(database: Database, place: str) -> Iterator[Claims]:
    """Lock the ledger, give the claims on "ACCOUNT/WAREHOUSE", and store them for as long as anybody holds one."""
    with database.transaction() as batch:
        yield (claims := _read(batch, place))
        if claims.sizes:
            row = {"place": place, "body": json.dumps(vars(claims))}
            batch.insert(resizes, row, on_conflict=replacing("body"))
        else:
            batch.write(_DELETE, place=place)


def _read(batch: Batch, place: str) -> Claims:
    rows = batch.read(_READ, place=place)
    return Claims(**json.loads(rows[0][0])) if rows else Claims()
