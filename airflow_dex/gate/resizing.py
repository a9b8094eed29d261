"""Keeps a warehouse as large as the groups that have asked for a size need it, and no longer."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from airflow_dex.gate.gate import Gate
from airflow_dex.gate.link import Link
from airflow_dex.gate.tending import Tending, alter, needing, tending
from airflow_dex.guard import quote
from airflow_dex.ledger.batch import Batch

_NAMES = "XSMALL SMALL MEDIUM LARGE XLARGE XXLARGE XXXLARGE X4LARGE X5LARGE X6LARGE"
SIZES = {2**step: name for step, name in enumerate(_NAMES.split())}
"""By multiple of X-Small, which is how sizes are given here."""


@dataclass
class Claims:
    original: int
    """The size before the first claim."""
    sizes: dict[str, int] = field(default_factory=dict)
    """By holder."""

    @property
    def wanted(self) -> int:
        return max([self.original, *self.sizes.values()])


@dataclass(frozen=True)
class Resizer:
    gate: Gate
    link: Link
    warehouse: str

    def holders(self) -> list[str]:
        with self.gate.desk.ledger().database.reading() as connection:
            claims = _stored(Batch(connection), f"{self.link.account.name}/{self.warehouse}")
        return list(claims.sizes) if claims else []

    def claim(self, holder: str, size: int, ended: list[str], run: Callable[[str], None]) -> Claims:
        """`run` sends SQL through the gate, since a larger size is an admission. `ended` holders are dropped."""
        try:
            while True:
                with self._claims(ended) as (locked, claims):
                    claims.sizes[holder] = size
                    present = self._shrink(locked, claims) if ended else self.size()
                if present >= claims.wanted:
                    return claims
                # Another holder's smaller size may land after this one, so each looks again afterwards.
                with needing(self.link, self.warehouse, "MODIFY"):
                    run(
                        f"alter warehouse {quote(self.warehouse)} {_set(claims.wanted)} wait_for_completion = true"
                    )
        except Exception:
            # A teardown does not run after a setup that failed.
            self.release([holder])
            raise

    def release(self, holders: list[str]) -> int:
        """Returns the size that the warehouse is left at."""
        with self._claims(holders) as (locked, claims):
            return self._shrink(locked, claims)

    def shrink_to(self, size: int) -> int:
        """Needs no ledger. Returns the size that the warehouse is left at."""
        if (present := self.size()) > size:
            alter(self.link, self.warehouse, _set(size), "MODIFY")
        return min(present, size)

    def size(self) -> int:
        return self.link.sight(self.warehouse).size

    def _shrink(self, locked: Tending, claims: Claims) -> int:
        locked.look("warehouse_changed")
        size = self.shrink_to(claims.wanted)
        locked.look("resized")
        return size

    @contextmanager
    def _claims(self, without: list[str] | None = None) -> Iterator[tuple[Tending, Claims]]:
        """They are stored for as long as somebody holds one."""
        with tending(self.gate, self.link, self.warehouse) as locked:
            batch, place = locked.book.batch, locked.place
            claims = _stored(batch, place) or Claims(self.size())
            claims.sizes = {
                holder: size for holder, size in claims.sizes.items() if holder not in (without or ())
            }
            yield locked, claims
            batch.write("DELETE FROM dex_resizes WHERE place = ?", place)
            if claims.sizes:
                batch.insert("dex_resizes", {"place": place, "body": json.dumps(vars(claims))})


def _stored(batch: Batch, place: str) -> Claims | None:
    rows = batch.read("SELECT body FROM dex_resizes WHERE place = ?", place)
    return Claims(**json.loads(rows[0][0])) if rows else None


def _set(size: int) -> str:
    return f"set warehouse_size = {SIZES[size]}"
