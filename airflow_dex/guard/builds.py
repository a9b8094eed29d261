"""Tells which statements are builds: those that reuse may leave unsent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from airflow_dex.guard import ddl
from airflow_dex.guard.names import Name
from airflow_dex.guard.sources import Place, resolve
from airflow_dex.guard.step import Step
from airflow_dex.guard.text import Text
from airflow_dex.guard.verdict import Verdict

Kind = Literal["table", "overwrite", "seed", "scratch", "change", "test"]
"""CREATE OR REPLACE TABLE ... AS; INSERT OVERWRITE; a seed's load; a temporary table's query; other DML; a test."""

_WRITES = (("INSERT", "INTO"), ("MERGE", "INTO"), ("DELETE", "FROM"), ("UPDATE",))


@dataclass(frozen=True)
class Build:
    kind: Kind
    target: Name = ()
    """Empty for a test."""
    body: int = 0
    """How many tokens come up to the end of the target's name."""
    revokes: bool = False
    """True if the build takes away the grants on the table that it replaces."""

    @property
    def replaces(self) -> bool:
        """True if the build gives its target new rows in place of all that it had."""
        return self.kind in ("table", "overwrite", "seed")


def build_in(sql: str, verdict: Verdict, place: Place, node: str = "") -> Build | None:
    """
    >>> from airflow_dex.guard import check
    >>> sql = "create or replace table t as select 1"
    >>> build_in(sql, check(sql, "write"), ("DB", "S"))
    Build(kind='table', target=('DB', 'S', 'T'), body=5, revokes=True)
    """
    if verdict.has_steps or verdict.has_chain or not verdict.cost:
        return None
    text = Text(sql)
    step = Step(text, 0, len(text.tokens))
    if step.verb == "SELECT":
        return Build("test") if node.startswith("test.") and "DBT_INTERNAL_TEST" in step.words else None
    kind: Kind
    if step.verb == "CREATE":
        head = ddl.head(step)
        has_query = (at := step.find("AS")) is not None and step[at + 1] in ("SELECT", "WITH", "(")
        if not (head.kind.endswith("TABLE") and has_query) or head.conditional:
            return None
        if not (step[head.rest] == "AS" if head.temporary else step.has(1, "OR", "REPLACE")):
            return None
        kind, name, body = "scratch" if head.temporary else "table", head.name, head.rest
    elif step.has(0, "INSERT", "OVERWRITE", "INTO"):
        kind, (name, body) = "overwrite", step.name(3)
    elif opening := next((words for words in _WRITES if step.has(0, *words)), None):
        if step.verb == "INSERT" and not verdict.reads:  # It adds rows each time.
            return None
        kind, (name, body) = "change", step.name(len(opening))
    else:
        return None
    target = resolve(name, place)
    revokes = kind == "table" and step.find("COPY", "GRANTS") is None
    return Build(kind, target, body, revokes) if target and len(target) == 3 else None
