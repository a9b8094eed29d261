"""The ledger's database, SQLite or Postgres: migrates it, and hands out reads and transactions."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

from filelock import FileLock
from sqlalchemy import (
    URL,
    Connection,
    NullPool,
    Table,
    column,
    create_engine,
    inspect,
    make_url,
    select,
    table,
    text,
)

from airflow_dex.core.ledger import in_use
from airflow_dex.core.ledger.batch import Batch
from airflow_dex.core.ledger.connections import MOST_CALLS, Connections, LedgerCall, Login
from airflow_dex.core.ledger.schema import REVISION, VERSION_TABLE, metadata
from airflow_dex.exceptions import DexRefusal

DEADLINE = 10.0
"""Seconds for one call, from the wait for a connection to the commit. A miss is `ledger_unreachable`."""

_LEDGER_LOCK, _SUMS_LOCK = (int.from_bytes(name, "big") for name in (b"dexledgr", b"dex_sums"))

# A holder that has frozen is idle in its transaction, or else has stopped taking the rows that it asked for.
_BEGIN = {
    "sqlite": text("BEGIN IMMEDIATE"),
    "postgresql": text(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT set_config('lock_timeout', :wait, true), "
        "set_config('idle_in_transaction_session_timeout', :frozen, true), "
        "set_config('tcp_user_timeout', :frozen, true), "
        "set_config('synchronous_commit', 'off', true), pg_advisory_xact_lock(:lock)"
    ),
}
# The next writer need not wait for the disk, so on Postgres the commit that frees the lock does not. The caller
# must, or a crash could lose a window. Locking a row writes to the log, and that commit takes all before it to disk.
_COMMIT = {
    "sqlite": text("COMMIT"),
    "postgresql": text(f"COMMIT; SELECT FROM {VERSION_TABLE} FOR KEY SHARE"),
}
_RIGHTS = text(
    """SELECT current_setting('transaction_read_only') = 'on', has_schema_privilege(current_schema(), 'CREATE'),
    min(relname) FILTER (WHERE NOT (has_table_privilege(oid, 'INSERT') AND has_table_privilege(oid, 'UPDATE')
        AND has_table_privilege(oid, 'DELETE'))),
    min(relname) FILTER (WHERE NOT pg_has_role(relowner, 'USAGE'))
    FROM pg_class WHERE relname = ANY(:tables) AND pg_table_is_visible(oid)"""
)
_VERSION = select(table(VERSION_TABLE, column("version_num")))

_alembic_lock = threading.Lock()
"""Alembic keeps a migration's state in globals."""


class Database:
    """The ledger's database. Safe to use from many threads.

    `transaction`, `writing` and `looking_up` end within the DEADLINE. `reading`, `summing`, a `patient` transaction
    and a migration take as long as they need, provided that the server still answers.
    """

    def __init__(self, url: str | URL, login: Login = dict) -> None:
        url = make_url(url)
        self.file = Path(url.database) if url.get_backend_name() == "sqlite" and url.database else None
        place = str(self.file or "the database of [dex] ledger_conn_id")
        self._deadline, self._connections = DEADLINE, Connections(url, login, DEADLINE, place)
        self.engine = self._connections.engine
        self.name = str(self.file or f"Postgres database {_address(url)}")
        self.is_current = False
        """Whether the ledger has been seen to have this release's format."""
        self.is_recent = False
        """Whether the ledger has been seen to have format 0006 or later, and so the tables of reports and reuse."""
        self._uses_wal, self._migrating = False, threading.Lock()
        self._ahead: threading.Thread | None = None

    def connect_ahead(self) -> None:
        """Log in to Postgres in the background. That takes about ten round trips, which Snowflake's login hides."""

        def connect() -> None:
            with suppress(DexRefusal):  # The first call that needs the ledger gets the error.
                self._has_ledger(LedgerCall(self._deadline))

        if self.engine.name == "postgresql" and not (self.is_current or self._ahead):
            ahead = threading.Thread(target=connect, name="dex-ledger", daemon=True)
            ahead.start()
            self._ahead = ahead

    def lacking_to_write(self) -> str | None:
        """Name what a Postgres user lacks to create, upgrade or write the ledger. Nothing is written."""
        if self.file:
            return None
        call = self._begin_call()
        self._has_ledger(call)
        with self._connections.lend(call) as connection:
            is_read_only, may_create, unwritable, foreign = connection.execute(
                _RIGHTS, {"tables": list(metadata.tables)}
            ).one()
        if is_read_only:
            return "a server that is not read-only"
        if not (self.is_current or may_create):
            return "CREATE on the first schema of its search_path"
        if foreign and not self.is_current:
            return f"to own {foreign}, which an upgrade alters"
        return unwritable and f"INSERT, UPDATE and DELETE on {unwritable}"

    @contextmanager
    def transaction(self, *, patient: bool = False) -> Iterator[Batch]:
        """A transaction that no other writer overlaps. Tasks wait for it, so even a `patient` one should be short."""
        with self._to_write(patient) as connection, self._locked(connection, _LEDGER_LOCK, patient) as batch:
            yield batch

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that sends each statement by itself."""
        with self.transaction() as batch:
            yield batch.connection

    @contextmanager
    def summing(self) -> Iterator[Batch]:
        """A transaction for the reports' own tables. On Postgres, only others of its kind wait for it."""
        with self._to_write(True) as connection, self._locked(connection, _SUMS_LOCK, True) as batch:
            yield batch

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A connection for a report's queries, which can stream their rows."""
        with self._to_read(patient=True) as connection:
            if connection.dialect.name == "postgresql":  # It streams rows only within a transaction.
                connection.execution_options(isolation_level="READ COMMITTED")
            yield connection

    @contextmanager
    def looking_up(self) -> Iterator[Batch]:
        """A task's short read, which needs no transaction around it and so takes one round trip."""
        with self._to_read(patient=False) as connection:
            yield Batch(connection)

    def is_created(self) -> bool:
        """Whether anything has been written yet. Until then, each read has to build an empty ledger in memory."""
        return self.is_current or self._has_ledger(self._begin_call())

    def has_table(self, batch: Batch, stored: Table) -> bool:
        """Whether the ledger has a table that an older format lacks. `batch` is one of `looking_up`."""
        return self.is_current or inspect(batch.connection).has_table(stored.name)

    @contextmanager
    def _to_read(self, *, patient: bool) -> Iterator[Connection]:
        """Lend a connection to read with. A read creates nothing. It never migrates, which locks older workers out."""
        call = self._begin_call()
        if self._has_ledger(call):
            with self._connections.lend(call, patient=patient) as connection:
                yield connection
        else:  # An empty ledger in memory gives every query its answer.
            with create_engine("sqlite://", poolclass=NullPool).connect() as connection:
                metadata.create_all(connection, checkfirst=False)
                yield connection

    @contextmanager
    def _to_write(self, patient: bool) -> Iterator[Connection]:
        call = self._begin_call()
        if self.file and not self._uses_wal:
            self._use_wal(self.file, call)
        if not (self._has_ledger(call) and self.is_current):
            self._migrate()
            call.allow(self._deadline)
        with self._connections.lend(call, patient=patient) as connection:
            yield connection

    def _begin_call(self) -> LedgerCall:
        in_use.names.add(self.name)
        call = LedgerCall(self._deadline)
        if self._ahead:
            self._ahead.join(self._deadline / 10)  # Its connection is probably ready sooner than a new one.
        return call

    def _has_ledger(self, call: LedgerCall) -> bool:
        if self.is_current:
            return True
        with self._connections.refusing(call):
            if self.file and not self.file.exists():
                return False
        with self._connections.lend(call) as connection:
            found = _revision(connection)
        self.is_current |= found == REVISION
        self.is_recent |= (found or "") >= "0006"
        return found is not None

    @contextmanager
    def _locked(
        self, connection: Connection, lock: int, patient: bool, frozen: float | None = None
    ) -> Iterator[Batch]:
        """Run a transaction under a lock. The server takes the lock from a holder that is silent for `frozen` s."""
        # Each connection of a frozen worker may be next in line.
        frozen = frozen or 0.9 * self._deadline / MOST_CALLS
        batch, name, wait = Batch(connection), connection.dialect.name, 0 if patient else self._deadline
        batch.write(_BEGIN[name], lock=lock, wait=f"{1000 * wait:.0f}", frozen=f"{1000 * frozen:.0f}")
        yield batch
        if not batch.has_sent:
            # Sent together with BEGIN, a COMMIT that is held up on the way could take effect after a later call's.
            batch.flush()
        batch.write(_COMMIT[name])
        batch.flush()

    def _use_wal(self, file: Path, call: LedgerCall) -> None:
        with self._connections.refusing(call):
            file.parent.mkdir(parents=True, exist_ok=True)
        # SQLite does not wait its turn to change the journal mode; it fails.
        with self._connections.lend(call) as connection, FileLock(f"{file}.lock", timeout=call.left):
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        self._uses_wal = True

    def _migrate(self) -> None:
        """Migrate the ledger. Every task that finds an old format waits here, however long the migration takes."""
        import_module("alembic.command")  # The import is slow, so it comes before the lock.
        with self._migrating:
            if self.is_current:
                return
            with (
                self._connections.lend(LedgerCall(self._deadline), patient=True) as connection,
                self._locked(connection, _LEDGER_LOCK, True, frozen=6 * self._deadline) as batch,
            ):
                if _revision(batch.connection) != REVISION:
                    upgrade(connection)
            self.is_current = self.is_recent = True


def _address(url: URL) -> str:
    """Name a database for messages. A URL may leave the database and host to a `service` or to libpq's variables."""
    return (url.database or "of [dex] ledger_conn_id") + (
        f" on {url.host}:{url.port or 5432}" if url.host else ""
    )


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    found: str | None = connection.scalar(_VERSION)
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
    with _alembic_lock:
        command.upgrade(config, to)
