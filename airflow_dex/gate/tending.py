"""Changes a warehouse while the ledger is locked, so that no task is admitted on what was true before."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from snowflake.connector.errors import ProgrammingError

from airflow_dex.billing.warehouse import Sighting
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate import desk
from airflow_dex.gate.gate import Gate
from airflow_dex.gate.link import Link
from airflow_dex.guard import display, quote
from airflow_dex.ledger.book import Book

_PATIENCE = 5
"""Seconds for each request. Every admission waits meanwhile."""

_NO_PRIVILEGE = 3001


@dataclass(frozen=True)
class Tending:
    gate: Gate
    link: Link
    warehouse: str
    book: Book

    @property
    def place(self) -> str:
        return f"{self.link.account.name}/{self.warehouse}"

    def look(self, reason: str) -> Sighting:
        sighting = self.link.sight(self.warehouse)
        desk.observe(self.book, self.gate.tab, self.link, self.warehouse, sighting, reason)
        return sighting


@contextmanager
def tending(gate: Gate, link: Link, warehouse: str) -> Iterator[Tending]:
    link.sight(warehouse, fresher_than=1)  # The login must not hold up the ledger.
    link.control.timeout = _PATIENCE
    try:
        with gate.desk.ledger().book(gate.clock.now()) as book:
            yield Tending(gate, link, warehouse, book)
    finally:
        link.control.timeout = None


def alter(link: Link, warehouse: str, change: str, privilege: str) -> None:
    """For a change that cannot add to the bill."""
    with needing(link, warehouse, privilege):
        link.control.rows(f"alter warehouse {quote(warehouse)} {change}")


@contextmanager
def needing(link: Link, warehouse: str, privilege: str) -> Iterator[None]:
    try:
        yield
    except ProgrammingError as error:
        if error.errno != _NO_PRIVILEGE:
            raise
        role = link.control.open().role
        raise DexRefusal(
            "not_allowed",
            f"This role lacks {privilege} on {display(warehouse)}. Run: "
            f"GRANT {privilege} ON WAREHOUSE {quote(warehouse)} TO ROLE {quote(role) if role else '<role>'};",
        ) from None
