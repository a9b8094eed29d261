"""Connects to SQLite or Postgres, migrates it, and hands out transactions that run one at a time."""

from __future__ import annotations

import math
import select
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, create_engine, event, exc, inspect, make_url

from airflow_dex.core.ledger import in_use
from airflow_dex.core.ledger.batch import Batch
from airflow_dex.core.ledger.schema import REVISION, VERSION_TABLE
from airflow_dex.exceptions import DexRefusal

DEADLINE = 10
_PATIENCE = 30
"""Seconds to wait for the lock. A worker that freezes while it holds the lock loses it sooner."""

_PING_AFTER, _USED = 5.0, "used"
"""A connection that answered within this many seconds, and has been silent since, is not pinged."""

_BEGIN = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "BEGIN ISOLATION LEVEL READ COMMITTED; "
    f"SELECT set_config('lock_timeout', '{_PATIENCE}s', true), "
    "set_config('idle_in_transaction_session_timeout', '15s', true), "
    "set_config('synchronous_commit', 'off', true), "
    f"pg_advisory_xact_lock({int.from_bytes(b'dexledgr', 'big')})",
}
# The next writer need not wait for the disk, so on Postgres the commit that frees the lock does not. The caller
# must, or a crash could lose a window. Locking a row writes to the log, and that commit takes all before it to disk.
_COMMIT = {"sqlite": "COMMIT", "postgresql": f"COMMIT; SELECT FROM {VERSION_TABLE} FOR KEY SHARE"}


class Database:
    def __init__(self, url: str | URL) -> None:
        url = make_url(url)
        self.file = Path(url.database) if url.get_backend_name() == "sqlite" and url.database else None
        # The driver's own transaction handling is off, so that BEGIN and COMMIT are ours to send.
        if url.get_backend_name() == "sqlite":
            options: dict[str, Any] = {"connect_args": {"timeout": _PATIENCE, "isolation_level": None}}
        else:
            patience = {"connect_timeout": "10", "tcp_user_timeout": "20000", "keepalives_idle": "10"}
            url = url.set(query={**patience, **url.query})
            options = {"isolation_level": "AUTOCOMMIT", "use_native_hstore": False}
            if url.get_driver_name() == "psycopg":
                # Like psycopg2, it then takes several statements at once, and prepares none that a pooler could lose.
                options["connect_args"] = {"cursor_factory": import_module("psycopg").ClientCursor}
        self.engine = create_engine(url, hide_parameters=True, **options)
        if self.file:
            event.listen(self.engine, "connect", self._use_wal)
        elif url.get_backend_name() == "postgresql":
            event.listen(self.engine, "checkin", _note_use)
            event.listen(self.engine, "checkout", self._ping_if_in_doubt)
        self.name = str(self.file or f"Postgres database {url.database} on {url.host}:{url.port or 5432}")
        self.is_current = False
        """Whether it has been seen to have this release's format."""
        self._migrating = threading.Lock()
        self._ahead: Future[None] | None = None

    def connect_ahead(self) -> None:
        """Logs in to Postgres in the background. That takes about ten round trips, which Snowflake's login hides."""
        if self.engine.dialect.name != "postgresql" or self.is_current or self._ahead:
            return
        ahead = self._ahead = Future()

        def connect() -> None:
            try:
                with self._connection(to_write=False):
                    pass
            except BaseException as error:
                ahead.set_exception(error)
            else:
                ahead.set_result(None)

        threading.Thread(target=connect, name="dex-ledger-login", daemon=True).start()

    @contextmanager
    def transaction(self) -> Iterator[Batch]:
        """One that no other writer overlaps."""
        with self._connected(to_write=True) as connection, self._locked(connection) as batch:
            yield batch

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """The same, for SQLAlchemy's statements."""
        with self.transaction() as batch:
            yield batch.connection

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """It never migrates: a look from a newer release must not lock the older workers out."""
        with self._connected(to_write=False) as connection:
            if connection.dialect.name == "postgresql":  # It streams rows only within a transaction.
                connection.execution_options(isolation_level="READ COMMITTED")
            yield connection

    @contextmanager
    def looking_up(self) -> Iterator[Batch]:
        """For one short read, which needs no transaction around it and so takes one round trip."""
        with self._connected(to_write=False) as connection:
            yield Batch(connection)

    def _connected(self, *, to_write: bool) -> AbstractContextManager[Connection]:
        in_use.names.add(self.name)
        if self._ahead and not self._ahead.done():
            self._ahead.result()  # If that fails, a second attempt would only take as long again.
        return self._connection(to_write=to_write)

    @contextmanager
    def _connection(self, *, to_write: bool) -> Iterator[Connection]:
        try:
            if self.file and not self.is_current:
                self.file.parent.mkdir(parents=True, exist_ok=True)
            with self.engine.connect() as connection:
                if not self.is_current:
                    self._migrate(connection, to_write=to_write)
                yield connection
        except (exc.DBAPIError, exc.TimeoutError, self.engine.dialect.loaded_dbapi.Error, OSError) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise DexRefusal(
                "ledger_unreachable",
                f"The ledger cannot be used ({cause}). Billed work is refused until it is back: check "
                f"{self.file or 'the database of [dex] ledger_conn_id'}, then retry.",
            ) from None

    @contextmanager
    def _locked(self, connection: Connection) -> Iterator[Batch]:
        batch, name = Batch(connection), connection.dialect.name
        batch.write(_BEGIN[name])
        try:
            yield batch
            batch.write(_COMMIT[name])
            batch.flush()
        except BaseException:
            if name == "postgresql":
                connection.invalidate()  # Closing it rolls back, in whatever state it was left.
            raise

    def _ping_if_in_doubt(self, connection: Any, record: Any, _: object) -> None:
        """A connection that the server or a proxy has closed meanwhile is replaced."""
        is_idle = time.monotonic() - record.info.get(_USED, math.inf) > _PING_AFTER
        if is_idle or _has_spoken(connection):
            try:
                self.engine.dialect.do_ping(connection)
            except self.engine.dialect.loaded_dbapi.Error:
                raise exc.InvalidatePoolError from None

    def _use_wal(self, connection: Any, _: object) -> None:
        # SQLite does not wait its turn to change the journal mode; it fails.
        with FileLock(f"{self.file}.lock", timeout=_PATIENCE):
            connection.execute("PRAGMA journal_mode=WAL")

    def _migrate(self, connection: Connection, *, to_write: bool) -> None:
        with self._migrating:
            found = _revision(connection)
            if found != REVISION and (to_write or found is None):
                with self._locked(connection) as batch:
                    if _revision(batch.connection) != REVISION:
                        upgrade(connection)
                found = REVISION
            connection.commit()  # Only so that SQLAlchemy knows that nothing is under way.
        self.is_current = found == REVISION


def _note_use(_: object, record: Any) -> None:
    record.info[_USED] = time.monotonic()


def _has_spoken(connection: Any) -> bool:
    """Postgres speaks unasked when it closes a connection, and hardly otherwise."""
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLIN)
    return bool(poll.poll(0))


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    found: str | None = connection.exec_driver_sql(f"SELECT * FROM {VERSION_TABLE}").scalar()
    if found and found > REVISION:
        raise DexRefusal(
            "ledger_too_new",
            f"The ledger has format {found}, and this airflow-dex reads up to {REVISION}. "
            "Upgrade airflow-dex on this host, then retry.",
        )
    return found


def upgrade(connection: Connection, to: str = REVISION) -> None:
    # Alembic takes long to import, and few tasks meet an old schema.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "airflow_dex.core.ledger:migrations")
    command.upgrade(config, to)
