"""One statement's life on the server, and the means to stop it from another thread."""

from __future__ import annotations

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from airflow_dex.sandbox.data.transaction import Transaction
from airflow_dex.sandbox.errors import SqlError, canceled
from airflow_dex.sandbox.records import Statement
from airflow_dex.sandbox.results import Chunks, Result
from airflow_dex.sandbox.session import Session


class Query:
    def __init__(
        self, sql: str, session: Session, changed: threading.Condition, parent: Query | None = None
    ) -> None:
        self.id = str(uuid.uuid4())
        self.sql = sql
        self.session = session
        self.parent = parent
        self.child: Query | None = None
        self.tag: str = session.parameter("QUERY_TAG")
        self.timeout: int | None = None
        #: The warehouse that the statement used, and that warehouse's size. None for a statement that used none.
        self.warehouse: str | None = None
        self.size: str | None = None
        self._sessions_warehouse = session.warehouse
        #: The credits of query acceleration, which only a statement added to the past can have used.
        self.acceleration: float | None = None
        #: The credits on an adaptive warehouse. No rate is published, so only an added statement has them.
        self.credits: float | None = None
        self.status = "RUNNING"
        self.started = time.time()
        self.ended: float | None = None
        self.result: Result | None = None
        self.chunks: Chunks | None = None
        self.error: SqlError | None = None
        self.killed: SqlError | None = None
        #: Inside an owner's-rights procedure, the database and schema that the procedure is in.
        self.owners_scope: tuple[str, str] | None = parent.owners_scope if parent else None
        #: How often the client has asked for the result.
        self.polls = 0
        #: The seconds spent in a warehouse's queue.
        self.queued = 0.0
        self.transaction: Transaction | None = None
        self.done: Future[None] = Future()
        self._changed = changed
        self._interrupt: Callable[[], None] | None = None

    @property
    def listed_under(self) -> str | None:
        """The warehouse that the history and the status name. For a free statement, that is its session's."""
        return self.warehouse or self._sessions_warehouse

    def lineage(self) -> list[Query]:
        """List this statement, and then each batch, block or CALL that encloses it."""
        return [self, *self.parent.lineage()] if self.parent else [self]

    def kill(self, error: SqlError) -> bool:
        """Stop the statement with ``error``. False if it has ended or is already stopping."""
        with self._changed:
            if self.ended is not None or self.killed:
                return False
            self.killed = error
            if self.child:
                self.child.kill(error)
            self._changed.notify_all()
        threading.Thread(target=self._keep_interrupting, daemon=True).start()
        return True

    def kill_after(
        self, seconds: float, error: SqlError, unless: Callable[[], object] = lambda: False
    ) -> None:
        timer = threading.Timer(seconds, lambda: unless() or self.kill(error))
        timer.daemon = True
        timer.start()
        self.done.add_done_callback(lambda _: timer.cancel())

    def check(self) -> None:
        for query in self.lineage():
            if query.killed:
                raise query.killed

    def wait(self, ready: Callable[[], bool], seconds: float | None) -> bool:
        """Block until ``ready()``, or return False after ``seconds``. A kill ends the wait."""

        def settled() -> bool:
            self.check()
            return ready()

        with self._changed:
            return self._changed.wait_for(settled, seconds)

    @contextmanager
    def interruptible(self, interrupt: Callable[[], None]) -> Iterator[None]:
        with self._changed:
            self.check()
            self._interrupt = interrupt
        try:
            yield
        finally:
            with self._changed:
                self._interrupt = None

    def outcome(self) -> Result:
        """Return the result of a statement that has ended, or raise its error."""
        if self.result is None:
            raise self.error or canceled()
        return self.result

    def record(self) -> Statement:
        return Statement(
            sql=self.sql,
            warehouse=self.warehouse,
            started=self.started,
            ended=self.ended,
            query_id=self.id,
            session_id=self.session.id,
            query_tag=self.tag,
            timeout=self.timeout,
            error_code=self.error.code if self.error else None,
            parent_id=self.parent.id if self.parent else None,
        )

    def _keep_interrupting(self) -> None:
        # DuckDB forgets an interrupt that arrives just before its query starts.
        with self._changed:
            while self._interrupt:
                self._interrupt()
                self._changed.wait(0.02)
