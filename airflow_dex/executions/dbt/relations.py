"""Renames, swaps and drops relations for the gate, and names the spare ones that a replacement needs.

The statements go through the gate's own session, with dbt's role. dbt's sessions would not do: one may have logged out
by the time that its node's result is known, and DDL would commit whatever it has open.
"""

from __future__ import annotations

import logging
import math
import re
import time
from itertools import count
from typing import NamedTuple

from airflow_dex.core.gate.session import Session
from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.core.snowflake.text import like
from airflow_dex.guard import Name, display, quote

log = logging.getLogger(__name__)

COPY, SAVED = "TMP", "SAVED"
"""The kinds of spare: the new relation while it is built, and the old one until its successor is proved."""

SPARE = re.compile(rf"(?P<table>.+)__DEX_(?P<kind>{COPY}|{SAVED})(_(?P<session>\d+)_(?P<at>\d+))?", re.DOTALL)
"""A spare's name. The numbers are the Snowflake session that made it, and the time."""

_LONGEST_NAME = 255
_DEADLINE = 60.0


class Unfinished(Exception):
    """One of the gate's own steps failed, so the node has."""


class _Rejected(Unfinished):
    """Snowflake answered with an error. After any other failure, the step may still take effect."""


class Relation(NamedTuple):
    name: Name
    kind: str
    """As ALTER and DROP take it, such as DYNAMIC TABLE."""
    created: float
    is_iceberg: bool
    """ALTER TABLE and CREATE TABLE may neither rename nor clone an Iceberg table."""
    is_hybrid: bool
    """A hybrid table can be renamed, but not cloned."""


class Relations:
    def __init__(self, session: Session) -> None:
        self._account, self._role, self._session_id = session.rules.account, session.role, session.id

    def now(self) -> float:
        return self._account.clock.now()

    def spare(self, name: Name, kind: str) -> Name:
        suffix = f"__DEX_{kind}_{self._session_id}_{math.ceil(self.now())}"
        return _with_suffix(name, suffix)

    def find(self, name: Name | None) -> Relation | None:
        rows = self.run(f"show objects like {like(name[-1])} in schema {quote(*name[:-1])}") if name else ()
        for row in rows:
            if name and row["name"] == name[-1]:
                kind = "VIEW" if "VIEW" in row["kind"] else "TABLE"
                kind = "DYNAMIC TABLE" if row.get("is_dynamic") == "Y" else kind
                flags = (row.get(column) == "Y" for column in ("is_iceberg", "is_hybrid"))
                return Relation(name, kind, row["created_on"].timestamp(), *flags)
        return None

    def rename(self, kind: str, name: Name, to: Name) -> None:
        self.run(f"alter {kind} {quote(*name)} rename to {quote(*to)}")

    def try_to_rename(self, kind: str, name: Name, to: Name) -> bool:
        return self._try(f"alter {kind} {quote(*name)} rename to {quote(*to)}")

    def try_to_swap(self, one: Name, other: Name) -> bool:
        return self._try(f"alter table {quote(*one)} swap with {quote(*other)}")

    def try_to_copy(self, table: Name, to: Name, how: str) -> bool:
        """Make a table with another's grants, by CLONE or LIKE. The clone of a transient table must be transient."""
        return any(
            self._try(f"create {kind} {quote(*to)} {how} {quote(*table)} copy grants")
            for kind in ("table", "transient table")
        )

    def drop(self, kind: str, name: Name) -> None:
        self.run(f"drop {kind} if exists {quote(*name)}" + (" cascade" if kind == "TABLE" else ""))

    def keep(self, relation: Relation, of: Name, why: str) -> None:
        """Give a relation a name that the gate never touches again."""
        suffixes = (time.strftime("__DEX_KEPT_%Y%m%d_%H%M%S", time.gmtime(at)) for at in count(time.time()))
        kept = next(name for suffix in suffixes if not self.find(name := _with_suffix(of, suffix)))
        self.rename(relation.kind, relation.name, kept)
        log.warning("%s It is now %s, for you to drop.", why, display(*kept))

    def run(self, sql: str) -> list[Row]:
        try:
            return self._account.ask(lambda: self._account.metadata.as_role(self._role).rows(sql), _DEADLINE)
        except Exception as error:
            is_answer = getattr(error, "sfqid", None)
            raise (_Rejected if is_answer else Unfinished)(f"`{sql}` failed: {error}") from None

    def _try(self, sql: str) -> bool:
        try:
            self.run(sql)
        except _Rejected as error:
            log.info("%s", error)
            return False
        return True


def _with_suffix(name: Name, suffix: str) -> Name:
    return (*name[:-1], name[-1][: _LONGEST_NAME - len(suffix)] + suffix)
