"""Where dbt writes a table in several steps, makes them count all together or not at all."""

from __future__ import annotations

import re
from collections.abc import Callable

_DML = re.compile(r"(?:insert|delete|update|merge|truncate)\b", re.IGNORECASE)
_COMMENT = re.compile(r"\s*(?:--[^\n]*\n|/\*.*?\*/)", re.DOTALL)
_DROP = re.compile(r"drop table if exists (.+?)(?: cascade)?\s*;?\s*", re.IGNORECASE | re.DOTALL)


def needs_transaction(statements: list[str]) -> bool:
    """Microbatch, like many custom strategies, deletes and then inserts with no transaction around the two."""
    return len(statements) > 1 and all(_DML.match(_bare(statement)) for statement in statements)


class SeedLoad:
    """dbt drops and creates a seed's table before it loads a row. This loads a copy, then puts it in place."""

    def __init__(self, relation: str) -> None:
        self.relation = relation
        self.copy = relation[:-1] + '__dex_tmp"' if relation.endswith('"') else relation + "__dex_tmp"
        self._kind: str | None = None
        name = re.escape(relation)
        self._create = re.compile(rf"create (transient )?table {name}(?=\s*\()", re.IGNORECASE)
        self._insert = re.compile(rf"(insert (?:overwrite )?into ){name}(?=\s*\()", re.IGNORECASE)

    def redirect(self, sql: str, run: Callable[[str], object]) -> str:
        """The statement to send in place of dbt's."""
        bare = _bare(sql)
        if (drop := _DROP.fullmatch(bare)) and _folded(drop[1]) == _folded(self.relation):
            return f"drop table if exists {self.copy}"
        if create := self._create.match(bare):
            self._kind = create[1] or ""
            return f"create or replace {self._kind}table {self.copy}{bare[create.end() :]}"
        if self._kind is not None and (insert := self._insert.match(bare)):
            return f"{insert[1]}{self.copy}{bare[insert.end() :]}"
        if bare.upper() not in ("BEGIN", "COMMIT"):
            self.publish(run)
        return sql

    def publish(self, run: Callable[[str], object]) -> None:
        if self._kind is not None:
            run(f"create or replace {self._kind}table {self.relation} clone {self.copy}")
            self.discard(run)

    def discard(self, run: Callable[[str], object]) -> None:
        if self._kind is not None:
            self._kind = None
            run(f"drop table if exists {self.copy}")


def _bare(sql: str) -> str:
    start = 0
    while comment := _COMMENT.match(sql, start):
        start = comment.end()
    return sql[start:].strip()


def _folded(name: str) -> str:
    return name.replace('"', "").upper()
