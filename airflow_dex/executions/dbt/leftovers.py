"""Puts right what a killed task left of a replacement: a relation under its saved name, or a half-built copy.

dbt's own listing of a schema shows them. But a build that still runs in another task looks the same, so nothing is
touched until this dbt needs the relation. Until then dbt is only told that the relation exists, as it then will.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from airflow_dex.core.gate.session import Reply
from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.core.snowflake.text import like
from airflow_dex.executions.dbt.invocation import Node
from airflow_dex.executions.dbt.replacing import COPY, SAVED, Run, beside, is_own
from airflow_dex.executions.dbt.statements import Statement
from airflow_dex.guard import Name, display, quote

log = logging.getLogger(__name__)


@dataclass
class _Left:
    saved_kind: str = ""
    """Such as VIEW. Empty if nothing is saved."""
    is_missing: bool = False
    """The relation exists only under its saved name."""
    has_copy: bool = False


class Leftovers:
    """Shared by all of dbt's sessions. Each method is given the calling session's way to try a statement."""

    def __init__(self) -> None:
        self._found: dict[Name, _Left] = {}
        self._lock = threading.Lock()

    def note_listing(self, answer: dict[str, Any], try_to: Run) -> None:
        """`answer` is the data of dbt's SHOW OBJECTS. Each missing relation is added to it."""
        columns = [column["name"].lower() for column in answer.get("rowtype") or ()]
        if "name" not in columns or not (listed := answer.get("rowset")):
            return
        at = columns.index("name")
        # The rows of a long answer's other chunks go straight to dbt.
        if not (answer.get("chunks") or any(row[at].endswith((SAVED, COPY)) for row in listed)):
            return
        schema = tuple(listed[0][columns.index(key)] for key in ("database_name", "schema_name"))

        def shown(pattern: str) -> Sequence[Row]:
            return try_to(f"show objects like {pattern} in schema {quote(*schema)}").rows

        for row in shown("'%__DEX_%'"):
            if not row["name"].endswith((SAVED, COPY)):
                continue
            table = row["name"].rpartition("__DEX_")[0]
            with self._lock:
                left = self._found.setdefault((*schema, table), _Left())
                if row["name"].endswith(COPY):
                    left.has_copy = True
                    continue
                left.saved_kind = "DYNAMIC TABLE" if row.get("is_dynamic") == "Y" else row["kind"]
                left.is_missing = all(each["name"] != table for each in shown(like(table)))
            if left.is_missing:  # First, since dbt asks for the next page by the last name.
                listed.insert(0, [table if column == "name" else row.get(column) for column in columns])
                answer.update({key: answer[key] + 1 for key in ("total", "returned") if key in answer})

    def before(self, statement: Statement, node: Node, try_to: Run) -> None:
        """Call it outside a transaction, which these statements would commit."""
        if not self._found:
            return
        with self._lock:
            for name, left in list(self._found.items()):
                builds_it = is_own(node, name) or statement.name == name
                if left.is_missing and (builds_it or statement.mentions(name)):
                    if _rename_saved(left, name, quote(*name), try_to).ok:
                        log.warning("%s was put back. A killed task had left it renamed.", display(*name))
                    left.saved_kind, left.is_missing = "", False
                if builds_it:
                    del self._found[name]
                    _clear_away(left, name, try_to)


def _clear_away(left: _Left, name: Name, try_to: Run) -> None:
    """A saved relation is never dropped: the one that has taken its name may lack its rows."""
    if left.has_copy:
        try_to(f"drop table if exists {beside(name, COPY)}")
    kept = beside(name, time.strftime("__DEX_KEPT_%Y%m%d_%H%M%S", time.gmtime()))
    if left.saved_kind and _rename_saved(left, name, kept, try_to).ok:
        log.warning("A killed task left the earlier %s. It is now %s, for you to drop.", display(*name), kept)


def _rename_saved(left: _Left, name: Name, to: str, try_to: Run) -> Reply:
    return try_to(f"alter {left.saved_kind} {beside(name, SAVED)} rename to {to}")
