"""Keeps a relation whole where dbt would drop or empty it first, and build it afterwards.

| dbt would | Instead |
|---|---|
| Drop a view or a table, and create a table | The DROP waits. The table is built beside it, and then takes its place |
| Create a seed's table, and fill it | The same |
| Drop a relation, and build it in any other way | It is renamed, and is put back if the build fails |
| Truncate a seed's table, and commit each batch of rows | Only the last batch is committed |

Nothing but the name in a CREATE or an INSERT is rewritten, and none of it needs Time Travel.
"""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from airflow_dex.core.gate.session import Reply, Session
from airflow_dex.executions.dbt.invocation import Node
from airflow_dex.executions.dbt.statements import Statement
from airflow_dex.guard import Name, quote

Run = Callable[[str], Reply]

COPY, SAVED = "__DEX_TMP", "__DEX_SAVED"
"""What is added to a relation's name, for the new one while it is built and for the old one while it is replaced."""

_BATCH = 10_000
"""dbt inserts a seed's rows this many at a time, so a smaller batch is the last."""

_MORE_ROWS_WITHIN = 5.0
"""How long a node waits to see whether a seed goes on, where it may read the seed and no manifest says so."""

_ROW_END = re.compile(r"'(?:[^'\\]|\\.)*+'|(\)\s*,\s*\()")
_TABLES = ("TABLE", "TRANSIENT TABLE")


class Unfinished(Exception):
    """One of the gate's own steps failed, so the node has."""


@dataclass
class _Load:
    name: Name
    copy: str | None
    """Where it is built. None if it is filled in place, in one transaction."""
    is_seed: bool = False
    is_complete: bool = False
    idle_since: float | None = None
    """Set between dbt's transactions, when it cannot be told whether more rows will follow."""


class Replacement:
    """Of one session. `before` and `after` go around each of dbt's statements."""

    def __init__(self, session: Session, run: Run, try_to: Run) -> None:
        """`run` raises Unfinished if the statement fails."""
        self._session, self._run, self._try = session, run, try_to
        self._lock = threading.Condition()
        self._drop: Statement | None = None
        self._saved: Statement | None = None
        self._load: _Load | None = None
        self._written: set[str] = set()
        """The tables that the node has written so far, without their schemas."""

    @property
    def is_undecided(self) -> bool:
        """Something waits for a statement that may never come."""
        return bool(self._load.idle_since if self._load else self._drop)

    @property
    def is_loading(self) -> bool:
        return self._load is not None

    def before(self, statement: Statement, node: Node) -> str:
        """The SQL to send."""
        with self._lock:
            if self._load:
                if (sql := self._go_on_loading(self._load, statement)) is not None:
                    return sql
                self._publish()
            if self._drop:
                return self._after_drop(self._drop, statement, node)
            if not (statement.verb and self._is_yet_to_build(node, statement.name)):
                return statement.sql
            if statement.verb == "drop":
                self._drop = statement
                # This gives dbt an answer, and removes what a task that was killed has left.
                return f"drop table if exists {beside(statement.name, COPY)}"
            if node.id.startswith("seed."):
                if _creates_table(statement) and statement.after == "(" and statement.words[1] != "OR":
                    self._try(f"drop table if exists {beside(statement.name, COPY)}")
                    return self._build_beside(statement, is_seed=True)
                if statement.verb == "truncate" and self._session.begun:
                    self._load = _Load(statement.name, None, is_seed=True)
            return statement.sql

    def after(self, statement: Statement) -> None:
        """The statement has succeeded."""
        with self._lock:
            if statement.verb not in ("", "drop"):
                self._written.add(statement.name[-1].upper().partition("__DBT_")[0])
            elif python_model := statement.python_model:
                self._written.add(python_model)
            if not statement.creates_procedure:  # Then the CALL that builds the table is yet to come.
                self._drop_saved()
            if load := self._load:
                load.idle_since = (
                    time.monotonic() if statement.is_commit or statement.verb == "create" else None
                )
                if not load.is_seed or (load.is_complete and statement.is_commit):
                    self._publish()

    def before_another_node(
        self, statement: Statement, comes_after: Callable[[], bool | None], *, is_first: bool
    ) -> None:
        """Puts a seed in place for a node that needs it.

        `comes_after` says whether dbt starts that node only when this one is done, or None if that is not known.
        """
        if not ((load := self._load) and (since := load.idle_since)):
            return
        reads_it, is_later = statement.mentions(load.name), comes_after()
        # With no manifest, any new node may read the seed through a view.
        is_done, may_be_done = (reads_it, is_first) if is_later is None else (is_later, reads_it)
        with self._lock:

            def has_moved_on() -> bool:
                return self._load is not load or load.idle_since != since

            if may_be_done and not is_done:
                self._lock.wait_for(has_moved_on, since + _MORE_ROWS_WITHIN - time.monotonic())
            if (is_done or may_be_done) and not has_moved_on():
                self._publish()

    def finish(self) -> None:
        """The node has ended without a failure in Snowflake."""
        with self._lock:
            if self._load and self._load.idle_since:
                self._publish()
            elif self._drop and not self._load:
                self._run(self._drop.sql)
            self.undo()

    def undo(self) -> None:
        """After any ROLLBACK that is owed."""
        with self._lock:
            load, saved = self._load, self._saved
            self._load = self._saved = self._drop = None
            self._written.clear()
            if load and self._session.begun:
                self._try("rollback")
            if load and load.copy:
                self._try(f"drop table if exists {load.copy}")
            if saved:
                self._try(f"alter {saved.kind} {beside(saved.name, SAVED)} rename to {quote(*saved.name)}")

    def _is_yet_to_build(self, node: Node, name: Name) -> bool:
        """Whether this is the node's own relation. Once that is written, any DROP of it is a post-hook's."""
        table = name[-1].upper()
        if (
            not node.id.startswith(("model.", "seed.", "test."))
            or table in self._written
            or "__DBT_" in table
        ):
            return False
        return is_own(node, name) or not (node.relation or self._written)  # It may have an alias.

    def _after_drop(self, drop: Statement, statement: Statement, node: Node) -> str:
        is_target = statement.verb == "create" and statement.name == drop.name
        if is_target and _creates_table(statement):
            return self._build_beside(
                statement, is_seed=node.id.startswith("seed.") and statement.after == "("
            )
        # A contract's check of the columns, or a sql_header, comes between dbt's DROP and its CREATE.
        if statement.only_looks:
            may_pass = not statement.mentions(drop.name)
        else:
            may_pass = (
                bool(statement.verb) and is_own(node, drop.name) and not statement.mentions(drop.name[-1:])
            )
        if may_pass:
            return statement.sql
        self._drop = None
        if (is_target or statement.python_model) and self._save(drop):
            return statement.sql
        self._run(drop.sql)
        return self.before(statement, node)

    def _save(self, drop: Statement) -> bool:
        """Renames what dbt would drop. False if Snowflake does not allow that."""
        if ok := self._try(f"alter {drop.kind} {quote(*drop.name)} rename to {beside(drop.name, SAVED)}").ok:
            self._saved = drop
        return ok

    def _drop_saved(self) -> None:
        if saved := self._saved:
            self._saved = None
            self._run(saved.on(beside(saved.name, SAVED)))

    def _build_beside(self, create: Statement, *, is_seed: bool) -> str:
        self._load = _Load(create.name, copy := beside(create.name, COPY), is_seed)
        return create.on(copy)

    def _go_on_loading(self, load: _Load, statement: Statement) -> str | None:
        """None if the statement is not part of the load."""
        # dbt inserts a seed's rows in a transaction. Any other INSERT is a post-hook's.
        inserts = statement.verb == "insert" and statement.name == load.name and not load.idle_since
        if not (inserts or statement.is_begin or statement.is_commit):
            return None
        load.idle_since = None
        self._lock.notify_all()
        if inserts:
            # A load that starts with INSERT OVERWRITE is one transaction.
            load.is_complete |= statement.words[1] == "OVERWRITE" or _rows(statement.sql) < _BATCH
            return statement.on(load.copy) if load.copy else statement.sql
        if statement.is_commit and not (load.copy or load.is_complete):
            return "begin"  # Within a transaction, that does nothing.
        return statement.sql

    def _publish(self) -> None:
        load, drop = self._load, self._drop
        assert load, "there is something to put in place"
        if self._session.begun:
            self._run("commit")
        name = quote(*load.name)
        if (
            load.copy
            and drop
            and drop.kind == "TABLE"
            and self._try(f"alter table {name} swap with {load.copy}").ok
        ):
            self._run(f"drop table if exists {load.copy} cascade")
        elif load.copy:
            if drop and not self._save(drop):
                self._run(drop.sql)
                self._load = None  # From here on the copy is all that there is, so no failure may drop it.
            self._run(f"alter table {load.copy} rename to {name}")
            self._drop_saved()
        self._load = self._drop = None
        self._lock.notify_all()


def is_own(node: Node, name: Name) -> bool:
    """Whether the node builds this relation. With no manifest, that is told from the node's name."""
    return (
        name == node.relation
        if node.relation
        else name[-1].upper() == "".join(node.id.split(".")[2:3]).upper()
    )


def _creates_table(statement: Statement) -> bool:
    return statement.verb == "create" and statement.kind in _TABLES and "EXISTS" not in statement.words[:7]


def beside(name: Name, suffix: str) -> str:
    return quote(*name[:-1], name[-1] + suffix)


def _rows(insert: str) -> int:
    """
    >>> _rows("insert into t (a, b) values (1, '),('), (2, null)")
    2
    """
    return 1 + sum(map(bool, _ROW_END.findall(insert)))
