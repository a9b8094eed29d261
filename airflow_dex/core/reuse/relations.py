"""One table or view, from its row in SHOW OBJECTS, its definition and its change token. Pure."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import Literal

from airflow_dex.core.reuse.records import digest
from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.guard import Name, Sources, Verdict, check, display
from airflow_dex.guard.lexer import is_string, stored
from airflow_dex.guard.spend import OUTSIDE_SPEND
from airflow_dex.guard.stability import Stability, in_upper_case, stability, tokens_of

Filling = Literal["filled", "mixed", "default"]
"""A last column's default is absent from some partition, may be in each among other values, or is its only value."""

_CONSTRAINTS = ("CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "CHECK", "INDEX")
_OTHER_KINDS = ("dynamic", "hybrid", "iceberg", "external", "event", "interactive")
_OPENING = re.compile(r"CREATE OR REPLACE ((?:\w+ )*?)(TABLE|VIEW) ")
_PROTECTED = re.compile(
    r" (?:MASKING|ACCESS|PROJECTION|AGGREGATION|JOIN|PRIVACY) POLICY | TAG \( | UNKNOWN_(?:POLICY|TAG) "
)


@dataclass(frozen=True)
class Definition:
    digest: str
    """A hash of the definition without comments and clustering keys, because dbt sets those after each build."""
    doubt: str = ""
    """Why the relation's rows may change unseen."""
    is_protected: bool = False
    is_temporary: bool = False
    has_defaults: bool = False
    columns: frozenset[str] = frozenset()
    """A table's."""
    last_column: tuple[str, str] = ("", "")
    """A table's last column, and its default if that is a constant. Both are SQL."""
    reads: tuple[Name, ...] = ()
    query: Stability = Stability()  # noqa: RUF009


@dataclass(frozen=True)
class Relation:
    name: Name
    is_view: bool
    created: str
    rows: int | None
    token: str | None
    text: str
    definition: Definition
    filling: Filling = "filled"

    @property
    def stamp(self) -> str:
        """A view is known by its text, so making it again changes nothing. An empty scratch table likewise."""
        if self.is_view or (self.definition.is_temporary and self.rows == 0):
            return self.definition.digest
        return digest(self.created, self.token, self.rows, self.definition.digest, self.filling)

    @property
    def doubt_as_input(self) -> str:
        if self.definition.is_protected:
            return "has a policy or a tag, so what it shows can change unseen"
        if self.definition.is_temporary and not self.is_view and self.rows != 0:
            return "is a temporary table with rows in it"
        return self.definition.doubt


def kind_in_doubt(row: Row) -> str:
    """Why this kind of table may change unseen, from its row in SHOW OBJECTS."""
    kind = next((kind for kind in _OTHER_KINDS if row.get(f"is_{kind}") in ("Y", "true", True)), "")
    return kind and _unsound(f"{kind} table")


@lru_cache(maxsize=256)
def definition_of(name: Name, text: str) -> Definition:
    """`text` is what GET_DDL gives."""
    written = _without_remarks(tokens_of(text))
    tokens = in_upper_case(written)
    plain = f"{' '.join(token for token in tokens if not is_string(token))} "
    opening = _OPENING.match(plain)
    kind = f"{opening[1]}{opening[2]}" if opening else "OBJECT"
    if kind.removeprefix("TEMPORARY ").removeprefix("TRANSIENT ") not in ("TABLE", "VIEW"):
        return Definition(digest(written), _unsound(kind.lower()))
    common = Definition(
        digest(written), is_protected=bool(_PROTECTED.search(plain)), is_temporary="TEMPORARY" in kind
    )
    if kind.endswith("TABLE"):
        return replace(
            common,
            doubt="has a virtual column" if "AS" in tokens else "",
            has_defaults=not {"DEFAULT", "AUTOINCREMENT", "IDENTITY"}.isdisjoint(tokens),
            columns=frozenset(stored(token) for before, token in pairwise(tokens) if before in ("(", ",")),
            last_column=_last_column(tokens),
        )
    query = stability(tokens[tokens.index("AS") :])
    verdict = check(text, "write", allow=OUTSIDE_SPEND, sources=Sources((), name[0], name[1]), collects=True)
    return replace(common, doubt=doubt_about(query, verdict), reads=verdict.reads, query=query)


def doubt_about(query: Stability, verdict: Verdict) -> str:
    """Why a query may give other rows although the tables that it names are as they were."""
    return query.doubt or ("reads something whose name is not known" if verdict.reads_unknown else "")


def about(name: Name, doubt: str) -> str:
    return f"{display(*name)} {doubt}"


def _unsound(kind: str) -> str:
    return f"is a{'n' * (kind[0] in 'aeiou')} {kind}, whose changes may not show"


def _without_remarks(written: list[str]) -> list[str]:
    """The tokens without comments and clustering keys. A view's query is kept whole."""
    kept, index, tokens = [], 0, in_upper_case(written)
    while index < len(tokens) and tokens[index] != "AS":
        after = index + 1 + (tokens[index + 1 : index + 2] == ["="])
        if tokens[index] == "COMMENT" and any(map(is_string, tokens[after : after + 1])):
            index = after + 1
        elif tokens[index : index + 2] == ["CLUSTER", "BY"]:
            index = _after_brackets(tokens, tokens.index("(", index))
        else:
            kept.append(tokens[index])
            index += 1
    return kept + written[index:]


def _last_column(tokens: list[str]) -> tuple[str, str]:
    items: list[list[str]] = [[]]
    start, depth = tokens.index("("), 0
    for token in tokens[start + 1 : _after_brackets(tokens, start) - 1]:
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            items.append([])
        else:
            items[-1].append(token)
    column = [item for item in items if item[0] not in _CONSTRAINTS][-1]
    rest = column[column.index("DEFAULT") + 1 :] if "DEFAULT" in column else []
    default = list(takewhile(lambda token: token not in ("NOT", "NULL", "WITH", "COLLATE"), rest))
    return column[0], " ".join(default) if stability(default) == Stability() else ""


def _after_brackets(tokens: list[str], index: int) -> int:
    depth = 1
    while depth:
        index += 1
        depth += (tokens[index] == "(") - (tokens[index] == ")")
    return index + 1
