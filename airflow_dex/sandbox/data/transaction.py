"""Transactions as Snowflake has them: read committed, a lock per table, and no abort on an error.

DuckDB's own differ on all three points. So a transaction writes to tables of its own: new rows go
to a side table, and a change to existing rows locks the table and works on a copy. COMMIT
publishes them, and ROLLBACK forgets them.
"""

from __future__ import annotations

import threading
import time
from collections import defaultdict

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.catalog import Table
from airflow_dex.sandbox.data.engine import Engine, Storage


class Transaction:
    def __init__(self, engine: Engine, changed: threading.Condition) -> None:
        self.id = time.time_ns()
        self._engine = engine
        self._changed = changed
        self._inserted: dict[Table, Storage] = {}
        self._copies: dict[Table, Storage] = {}
        self._locked: set[Table] = set()
        #: The files that COPY has loaded, and the tables whose record of them TRUNCATE has cleared.
        self.loaded: defaultdict[Table, set[tuple[str, str]]] = defaultdict(set)
        self.truncated: set[Table] = set()
        #: The tables whose change tokens the commit moves, all to the same value.
        self.written: set[Table] = set()
        #: By table name, whether the transaction is HOLDING or WAITING for the lock, and the query that asked.
        self.requested: dict[str, tuple[str, str]] = {}
        self._open = True

    def copy_of(self, table: Table) -> Storage | None:
        """Return the copy that will replace a table at COMMIT, if existing rows have been changed."""
        return self._copies.get(table)

    def visible(self, table: Table) -> list[Storage]:
        if copy := self._copies.get(table):
            return [copy]
        return [table.storage, self._inserted[table]] if table in self._inserted else [table.storage]

    def loaded_files(self, table: Table) -> set[tuple[str, str]]:
        return self.loaded[table] | (set() if table in self.truncated else table.loaded)

    def try_lock(self, table: Table) -> bool:
        with self._changed:
            if not self._open:
                raise errors.canceled()
            if table.locked_by not in (None, self):
                return False
            table.locked_by = self
            self._locked.add(table)
            return True

    def for_insert(self, table: Table) -> Storage:
        self.written.add(table)
        with table.latch:
            if table not in self._copies and table not in self._inserted:
                self._inserted[table] = self._engine.create(table.columns)
            return self._copies.get(table) or self._inserted[table]

    def for_change(self, table: Table) -> Storage:
        """The transaction's own copy of a table that it has locked."""
        self.written.add(table)
        with table.latch:
            if table not in self._copies:
                copy = self._engine.create(table.columns)
                for part in self.visible(table):
                    self._append(part, copy)
                self._copies[table] = copy
                self._inserted.pop(table, None)
            return self._copies[table]

    def commit(self) -> None:
        try:
            for table, rows in list(self._inserted.items()):
                with table.latch:
                    self._append(rows, table.storage)
                    # The lock holder's copy will replace the table, so that copy needs these rows too.
                    if (holder := table.locked_by) and (copy := holder.copy_of(table)):
                        self._append(rows, copy)
                    table.last_altered = time.time()
            for table, copy in list(self._copies.items()):
                with table.latch:
                    table.storage, table.last_altered = copy, time.time()
                    del self._copies[table]
            for table in self.truncated | self.loaded.keys():
                table.loaded = self.loaded_files(table)
            committed = time.time_ns()
            for table in self.written:
                table.move_token(committed)
        finally:
            self.close()

    def close(self) -> None:
        """Forget what was not committed, and release the locks."""
        with self._changed:
            self._open = False
            self._inserted, self._copies, self.written = {}, {}, set()
            while self._locked:
                self._locked.pop().locked_by = None
            self._changed.notify_all()

    def _append(self, rows: Storage, to: Storage) -> None:
        self._engine.execute(f"INSERT INTO {to.name} BY NAME FROM {rows.name}")
        to.statistics = None
