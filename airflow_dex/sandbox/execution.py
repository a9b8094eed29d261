"""What a statement's handler works with: its session, its warehouse and its DuckDB cursor."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import duckdb

from airflow_dex.sandbox import errors, parameters
from airflow_dex.sandbox.account import Account
from airflow_dex.sandbox.data.catalog import Name, Table, View, securable
from airflow_dex.sandbox.data.transaction import Transaction
from airflow_dex.sandbox.query import Query
from airflow_dex.sandbox.warehouses.warehouse import Warehouse


class Execution:
    def __init__(self, account: Account, query: Query) -> None:
        self.account = account
        self.catalog = account.catalog_for(query.session)
        self.access = self.catalog.access
        self.engine = account.catalog.engine
        self.query = query
        self.session = query.session
        #: The session's warehouse when the statement was submitted.
        self.warehouse = self.session.compute or account.warehouses.get(self.session.warehouse or "")
        self.transaction: Transaction | None = None
        self.describe_only = False
        self._held: Warehouse | None = None
        self._targets: dict[Name, Table] = {}

    @cached_property
    def cursor(self) -> duckdb.DuckDBPyConnection:
        cursor = self.engine.cursor()
        if zone := self.session.parameters.get("TIMEZONE"):
            cursor.execute(f"SET SESSION TimeZone = '{zone}'")
        return cursor

    def duck(self, sql: str) -> list[tuple[Any, ...]]:
        """Run DuckDB SQL that a timeout or a cancel interrupts."""
        with self.query.interruptible(self.cursor.interrupt):
            return self.cursor.execute(sql).fetchall()

    def limit(self, parameter: str) -> int:
        """The lower non-zero of the session's and the warehouse's value, or 0 when neither has one."""
        theirs = getattr(self.warehouse.settings, parameter.lower()) if self.warehouse else None
        return min((value for value in (self.session.parameter(parameter), theirs) if value), default=0)

    def use_warehouse(self) -> None:
        """Keep the session's warehouse up until the statement ends, resuming it or queueing as needed."""
        warehouse, query = self.warehouse, self.query
        if warehouse is None or not (
            self.session.compute or self.access.may("USAGE", "WAREHOUSE", warehouse.name)
        ):
            raise errors.no_warehouse()
        if all(enclosing.warehouse != warehouse.name for enclosing in query.lineage()):
            with self.account.changed:
                query.check()
                started = warehouse.start(query.id, time.time())
                self._held, query.warehouse, query.status = warehouse, warehouse.name, "QUEUED"
                while warehouse.ready_at is not None:
                    query.status = "RESUMING_WAREHOUSE"
                    query.wait(lambda: False, max(0.0, warehouse.ready_at - time.time()))
                    warehouse.state(time.time())
                patience = self.limit(parameters.QUEUED_TIMEOUT)
                queued_at = time.time()
                try:
                    if not (
                        started
                        or query.wait(lambda: warehouse.start(query.id, time.time()), patience or None)
                    ):
                        raise errors.timed_out(patience)
                finally:
                    query.queued = time.time() - queued_at
        query.warehouse, query.size, query.status = warehouse.name, warehouse.settings.size, "RUNNING"

    def qualify(self, path: tuple[str, ...], scope: tuple[str, str] | None = None) -> Name:
        return self.session.qualify(path, scope or self.query.owners_scope)

    def relation(self, name: Name) -> Table | View:
        if relation := self.session.temporary.get(name):
            return relation
        relation = self.catalog.schema(name).relations.get(name.name)
        if relation and self.access.sees(securable(relation), *name):
            return relation
        raise errors.missing("Object", str(name))

    def find_warehouse(self, name: str) -> Warehouse:
        if name not in self.account.warehouses or not self.access.sees("WAREHOUSE", name):
            raise errors.missing("Warehouse", name)
        return self.account.warehouses[name]

    def writable_table(self, name: Name, *privileges: str) -> Table:
        relation = self.relation(name)
        if name not in self.session.temporary:
            self.catalog.schema(name, write=True)
        if isinstance(relation, View):
            raise errors.wrong_kind("VIEW", "TABLE")
        if relation.dynamic:
            raise errors.wrong_kind("DYNAMIC_TABLE", "TABLE")
        for privilege in privileges:
            self.access.require(privilege, "TABLE", *name)
        self._targets[name] = relation
        return relation

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        """The session's transaction, or one that commits when the statement succeeds."""
        with self.account.changed:
            self.query.check()
            transaction = self.transaction = self.session.transaction or self.new_transaction()
            self.query.transaction = transaction
            if not self.session.parameter("AUTOCOMMIT"):
                self.session.transaction = transaction
            shared = transaction is self.session.transaction
        try:
            yield transaction
            if not shared:
                transaction.commit()
        finally:
            self.query.transaction = None
            if not shared:
                transaction.close()

    def new_transaction(self) -> Transaction:
        return Transaction(self.engine, self.account.changed)

    def lock(self, transaction: Transaction, table: Table, name: str = "") -> None:
        with self.account.changed:
            self.query.transaction = transaction
            name = name or next((str(name) for name, each in self._targets.items() if each is table), "")
            self.query.status, transaction.requested[name] = "BLOCKED", ("WAITING", self.query.id)
            try:
                if not self.query.wait(
                    lambda: transaction.try_lock(table), self.session.parameter("LOCK_TIMEOUT")
                ):
                    message = (
                        f"Statement '{self.query.id}' waited for a lock for longer than LOCK_TIMEOUT allows."
                    )
                    raise errors.SqlError(625, "57014", message)
            finally:
                del transaction.requested[name]
            self.query.status, transaction.requested[name] = "RUNNING", ("HOLDING", self.query.id)

    def release(self, now: float) -> None:
        if self._held:
            self._held.finish(self.query.id, now)
        if "cursor" in self.__dict__:
            self.cursor.close()
