"""Puts right what a killed task left of a replacement: a saved relation, or a half-built copy.

dbt's own listing of a schema shows them, and their names say which session made them. Those of a task that still runs
are left alone. The others are not touched until this dbt needs the relation. Until then dbt is only told that the old
relation exists, as it then will.

Nothing is known of a container's task, or of one on another ledger. Its saved relation is put back for a node that
would otherwise build on half a table. If that task still runs, its `Replacement` notices and fails. The other
spares stay.
"""

from __future__ import annotations

import logging
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from airflow_dex.core.gate.session import Reply
from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.executions.dbt.invocation import Node
from airflow_dex.executions.dbt.relations import SAVED, SPARE, Relation, Relations, Unfinished
from airflow_dex.executions.dbt.statements import Statement
from airflow_dex.guard import Name, display, quote

log = logging.getLogger(__name__)

HasEnded = Callable[[int, float], bool | None]
"""Whether the try that had this session at this time has ended. None if that cannot be told."""

_CLOCKS_DIFFER = 2.0
_LONGEST_BUILD = 7 * 86400.0


class _Spare(NamedTuple):
    name: Name
    is_saved: bool
    at: float
    is_abandoned: bool
    """True if the task that left the relation is known to have ended. Otherwise nothing is known of that task."""

    def goes_back_over(self, present: Relation | None) -> bool:
        """True if the name is free, or has what the killed task put there. A later build stays."""
        return self.is_saved and (not present or present.created <= self.at + _CLOCKS_DIFFER)


class Leftovers:
    """Shared by all of dbt's sessions."""

    def __init__(self) -> None:
        self._found: dict[Name, set[_Spare]] = {}
        self._lock = threading.Lock()

    def note_listing(
        self, answer: dict[str, Any], ask: Callable[[str], Reply], relations: Relations, has_ended: HasEnded
    ) -> None:
        """`answer` is the data of dbt's SHOW OBJECTS. It is changed to show each relation that would be put back.

        `ask` uses dbt's own session, so that its rows have the same form.
        """
        columns = [column["name"].lower() for column in answer.get("rowtype") or ()]
        if "name" not in columns or not (listed := answer.get("rowset")):
            return
        at = columns.index("name")
        # The rows of a long answer's other chunks go straight to dbt.
        if not (
            answer.get("chunks") or any("__DEX_" in row[at] and SPARE.fullmatch(row[at]) for row in listed)
        ):
            return
        schema = tuple(listed[0][columns.index(key)] for key in ("database_name", "schema_name"))
        rows = ask(f"show objects like '%__DEX_%' in schema {quote(*schema)}").rows
        for row, name, spare in _spares(rows, schema, has_ended):
            with self._lock:
                self._found.setdefault(name, set()).add(spare)
            if not (spare.is_saved and spare.goes_back_over(relations.find(name))):
                continue
            shown = [name[-1] if column == "name" else row.get(column) for column in columns]
            if present := next((each for each in listed if each[at] == name[-1]), None):
                present[:] = shown
            else:  # First, since dbt asks for the next page by the last name.
                listed.insert(0, shown)
                answer.update({key: answer[key] + 1 for key in ("total", "returned") if key in answer})

    def before(self, statement: Statement, node: Node, relations: Relations) -> None:
        """A node that only reads the relation puts it back if it is missing, and surely abandoned."""
        if not self._found:
            return
        with self._lock:
            for name, spares in list(self._found.items()):
                if node.builds(name) or statement.name == name:
                    del self._found[name]
                    for spare in sorted(
                        spares, key=lambda each: (each.is_saved, -each.at)
                    ):  # The oldest stays.
                        _clear_away(spare, name, relations)
                elif statement.mentions(name):
                    for spare in sorted(spares, key=lambda each: each.at):
                        if spare.is_saved and spare.is_abandoned and not relations.find(name):
                            _clear_away(spare, name, relations)


def _spares(rows: Sequence[Row], schema: Name, has_ended: HasEnded) -> list[tuple[Row, Name, _Spare]]:
    """Each spare whose task is not known to be running, with its row and the name of its relation."""
    found = []
    for row in rows:
        if parts := SPARE.fullmatch(row["name"]):
            at = float(parts["at"] or -math.inf)
            ended = has_ended(int(parts["session"]), at) if parts["session"] else None
            if ended is not False:
                spare = _Spare((*schema, row["name"]), parts["kind"] == SAVED, at, bool(ended))
                found.append((row, (*schema, parts["table"]), spare))
    return found


def _clear_away(spare: _Spare, name: Name, relations: Relations) -> None:
    """Only a half-built copy is dropped. Any other relation may have rows that its successor lacks."""
    if not (left := relations.find(spare.name)):
        return
    present = relations.find(name)
    if spare.goes_back_over(present):
        if present:
            relations.keep(present, name, f"A killed task left {display(*name)} half built.")
        relations.rename(left.kind, left.name, name)
        log.warning("%s was put back. A killed task had left it renamed.", display(*name))
        return
    if not spare.is_abandoned and relations.now() < spare.at + _LONGEST_BUILD:
        return
    try:
        # After a swap, the copy's name has the old table.
        if spare.is_saved or (present and left.created < present.created):
            relations.keep(left, name, f"A killed task left an earlier {display(*name)}.")
        else:
            relations.drop(left.kind, left.name)
    except Unfinished as error:  # The node does not depend on it.
        log.warning("%s, which a killed task left, stays: %s", display(*left.name), error)
