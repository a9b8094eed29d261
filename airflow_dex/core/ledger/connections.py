"""Lends connections to the ledger's database, each for one call, and ends the calls that miss their deadline.

A driver that waits for Postgres cannot be interrupted. So a thread shuts the socket of a late call down, which wakes
the driver and rolls the transaction back. The same thread closes the connections of a process that has gone idle.
"""

from __future__ import annotations

import math
import os
import random
import re
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Float,
    Integer,
    bindparam,
    column,
    create_engine,
    event,
    exc,
    extract,
    func,
    select,
    table,
)

from airflow_dex.exceptions import DexRefusal

Login = Callable[[], Mapping[str, Any]]
"""Gives the driver's arguments that override the URL's, anew for each login to Postgres. May raise an OSError."""

MOST_CALLS = 3
"""The connections that one process uses for its tasks' calls. Reports and pages have their own, beside these."""

_MOST_PATIENT_CALLS = 10
_IDLE_SECONDS, _TICK = 1.0, 0.2

_LONGEST_WAIT = 600.0
"""Seconds that a patient call waits for a connection or for SQLite's lock, where no server can be asked."""

# Neither driver gives the SQLSTATE of a login that failed. The last of these is PgBouncer's.
_FULL = re.compile("too many (clients|connections)|remaining connection slots|no more connections allowed")
_TIMED_OUT = re.compile("timeout expired|lock timeout|database is locked")

_ACTIVE = 1
"""libpq's transaction status while a command is under way."""

_ACTIVITY = table("pg_stat_activity", column("pid"), column("state"), column("state_change"))
_HAS_IDLED = select(_ACTIVITY.c.pid).where(
    _ACTIVITY.c.pid == bindparam("pid", type_=Integer),
    _ACTIVITY.c.state.like("idle%"),
    extract("epoch", func.now() - _ACTIVITY.c.state_change) > bindparam("seconds", type_=Float),
)


class LedgerCall:
    """One call's deadline, with the means to end the call from another thread."""

    def __init__(self, seconds: float) -> None:
        self.ends = time.monotonic() + seconds
        self.is_patient = False
        """At `ends`, the server is asked whether it still answers. If it does, the call goes on."""
        self.was_cut = False
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self._driver_connection: Any = None
        self.was_forgotten = False
        """At the last probe, the driver was waiting for an answer that the server was not working on."""

    def waiting_for(self) -> int | None:
        """The id of the server's process, if the driver is waiting for its answer."""
        with self._lock, suppress(Exception):  # The driver may have closed the connection.
            info = self._driver_connection.info
            return int(info.backend_pid) if self._socket and info.transaction_status == _ACTIVE else None
        return None

    @property
    def left(self) -> float:
        return max(0.0, self.ends - time.monotonic())

    def allow(self, seconds: float) -> None:
        self.ends = time.monotonic() + seconds

    def attach(self, driver_connection: Any) -> None:
        """Keep a duplicate of the descriptor, since the driver may close its own, whose number is then reused."""
        with self._lock:
            self._driver_connection = driver_connection
            self._socket = self._socket or socket.socket(fileno=os.dup(driver_connection.fileno()))

    def detach(self) -> None:
        with self._lock:
            if self._socket:
                self._socket.close()
            self._socket = None

    def cut(self) -> None:
        with self._lock, suppress(OSError):
            if self._socket:
                self.was_cut = True
                self._socket.shutdown(socket.SHUT_RDWR)


_connecting: ContextVar[LedgerCall] = ContextVar("connecting")


class Connections:
    """The connections of one process, safe to use from many threads."""

    def __init__(self, url: URL, login: Login, deadline: float, place: str) -> None:
        """`deadline` is in seconds. A refusal tells the reader to check `place`."""
        self.engine, self._deadline, self._place = _engine(url, login, deadline), deadline, place
        self._failures = (exc.DBAPIError, self.engine.dialect.loaded_dbapi.Error, OSError)
        self._slots = threading.Semaphore(MOST_CALLS)
        self._patient_slots = threading.Semaphore(_MOST_PATIENT_CALLS)
        self._lock = threading.RLock()  # The garbage collector can end a half-read stream on any thread.
        self._calls, self._is_watched = set[LedgerCall](), False
        self._idle_since, self._missed_at = math.inf, -math.inf

    @contextmanager
    def lend(self, call: LedgerCall, *, patient: bool = False) -> Iterator[Connection]:
        """Lend a connection until the call's deadline.

        A `patient` call has the deadline for its login only, and then goes on for as long as the server answers.
        """
        with self.refusing(call), ExitStack() as stack:
            yield self._wait_for_room(stack, call, patient)

    @contextmanager
    def refusing(self, call: LedgerCall) -> Iterator[None]:
        """Raise any failure as `ledger_unreachable`. After a missed deadline, calls fail at once for a while."""
        try:
            yield
        except self._failures as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            if _is_miss(call, error):
                self._missed_at = time.monotonic()
                cause = self._silence if call.was_cut else cause or self._silence
            raise self._refusal(cause) from None

    @property
    def _silence(self) -> str:
        return f"it did not answer within {self._deadline:g} s"

    @property
    def _has_just_missed(self) -> bool:
        return time.monotonic() < self._missed_at + self._deadline / 2

    def _refusal(self, cause: str) -> DexRefusal:
        return DexRefusal(
            "ledger_unreachable",
            f"The ledger cannot be used ({cause}). Billed work is refused until it is back: check "
            f"{self._place}, then retry.",
        )

    def _wait_for_room(self, stack: ExitStack, call: LedgerCall, patient: bool) -> Connection:
        """Connect, and try again while the database is full. That is an answer, so the deadline starts anew."""
        gives_up, pause = time.monotonic() + 3 * self._deadline, 0.1
        while True:
            try:
                return stack.enter_context(self._connection(call, patient))
            except exc.DBAPIError as error:
                if not _FULL.search(str(error.orig)) or time.monotonic() > gives_up:
                    raise
            time.sleep(random.uniform(pause / 2, pause))
            call.allow(self._deadline)
            pause = min(2 * pause, _IDLE_SECONDS)

    @contextmanager
    def _connection(self, call: LedgerCall, patient: bool) -> Iterator[Connection]:
        connect = self._to_postgres if self.engine.name == "postgresql" else self._to_sqlite
        with self._slot(call, patient), connect(call, patient) as connection:
            yield connection

    @contextmanager
    def _to_sqlite(self, call: LedgerCall, patient: bool) -> Iterator[Connection]:
        seconds = _LONGEST_WAIT if patient else call.left
        with self.engine.connect() as connection:
            connection.connection.cursor().execute(f"PRAGMA busy_timeout = {1000 * seconds:.0f}")
            yield connection

    @contextmanager
    def _to_postgres(self, call: LedgerCall, patient: bool) -> Iterator[Connection]:
        with self._watching(call), self.engine.connect() as connection:
            try:
                call.attach(connection.connection.dbapi_connection)
                if patient:
                    call.allow(self._deadline / 2)
                    call.is_patient = True
                yield connection
                connection.rollback()
            except BaseException:
                connection.invalidate()  # Closing it rolls back, in whatever state it was left.
                raise
            finally:
                call.detach()  # Before the pool can lend it to another call.
            if call.was_cut:
                connection.invalidate()

    @contextmanager
    def _slot(self, call: LedgerCall, patient: bool) -> Iterator[None]:
        slots = self._patient_slots if patient else self._slots
        if self._has_just_missed:
            raise self._refusal(self._silence)
        if not slots.acquire(timeout=_LONGEST_WAIT if patient else call.left):
            raise TimeoutError
        try:
            if self._has_just_missed:
                raise self._refusal(self._silence)
            if patient:
                call.allow(self._deadline)
            elif not call.left:
                raise TimeoutError
            yield
        finally:
            slots.release()

    @contextmanager
    def _watching(self, call: LedgerCall) -> Iterator[None]:
        with self._lock:
            self._calls.add(call)
            self._is_watched = self._is_watched or _start(_watch, weakref.WeakMethod(self._tick), self.engine)
        _connecting.set(call)
        idle_since = -math.inf  # After a failure, the other connections are probably broken too.
        try:
            yield
            idle_since = time.monotonic()
        finally:
            call.detach()
            with self._lock:
                self._calls.remove(call)
                self._idle_since = idle_since
                self._close_if_idle()

    def _tick(self) -> None:
        with self._lock:
            for call in [call for call in list(self._calls) if not call.left]:
                if call.is_patient:
                    call.allow(self._deadline)
                    _start(self._probe_for, call)
                else:
                    call.cut()
            self._close_if_idle()

    def _close_if_idle(self) -> None:
        if not self._calls and self._idle_since + _IDLE_SECONDS < time.monotonic():
            self._idle_since = math.inf
            self.engine.dispose()

    def _probe_for(self, patient_call: LedgerCall) -> None:
        """Ask the server on another connection whether it still answers, and works on the call.

        A refused login is an answer.
        """
        probe, pid = LedgerCall(self._deadline), patient_call.waiting_for()
        try:
            with self._to_postgres(probe, False) as connection:
                is_forgotten = bool(
                    connection.scalar(_HAS_IDLED, {"pid": pid, "seconds": self._deadline / 2})
                )
            if is_forgotten and patient_call.was_forgotten:
                patient_call.cut()
            patient_call.was_forgotten = is_forgotten
        except self._failures as error:
            if _is_miss(probe, error):
                patient_call.cut()


def _is_miss(call: LedgerCall, error: BaseException) -> bool:
    return call.was_cut or isinstance(error, TimeoutError) or bool(_TIMED_OUT.search(str(error)))


def _engine(url: URL, login: Login, deadline: float) -> Engine:
    """Create an engine with the driver's transaction handling off, so that BEGIN and COMMIT are ours to send."""
    options: dict[str, Any] = {"pool_size": MOST_CALLS, "max_overflow": -1} if url.database else {}
    if url.get_backend_name() == "sqlite":
        return create_engine(url, hide_parameters=True, connect_args={"isolation_level": None}, **options)
    tcp = {"connect_timeout": str(math.ceil(deadline)), "tcp_user_timeout": "20000", "keepalives_idle": "10"}
    options |= {"isolation_level": "AUTOCOMMIT", "use_native_hstore": False}
    if url.get_driver_name() == "psycopg":
        # Like psycopg2, it then takes several statements at once, and prepares none that a pooler could lose.
        options["connect_args"] = {"cursor_factory": import_module("psycopg").ClientCursor}
    engine = create_engine(url.set(query={**tcp, **url.query}), hide_parameters=True, **options)
    event.listen(engine, "do_connect", partial(_log_in, login))
    return engine


def _log_in(overrides: Login, dialect: Any, _: object, arguments: Any, keywords: Any) -> Any:
    """Log in on another thread, since `connect_timeout` leaves out the name's lookup, and counts for each address.

    Getting a token is part of the login. A login writes nothing, so a late one can be left behind.
    """
    call, login = _connecting.get(), Future[Any]()

    def connect() -> None:
        try:
            login.set_result(dialect.connect(*arguments, **{**keywords, **overrides()}))
        except Exception as error:
            login.set_exception(error)

    if not _start(connect):
        connect()
    try:
        connection = login.result(call.left)
    except BaseException:
        login.add_done_callback(lambda late: late.exception() or late.result().close())
        raise
    call.attach(connection)  # SQLAlchemy now sends queries of its own.
    return connection


def _watch(tick: Callable[[], Callable[[], None] | None], engine: Engine) -> None:
    """Tick until the connections, which `tick` refers to weakly, have been discarded."""
    while alive := tick():
        alive()
        del alive
        time.sleep(_TICK)
    engine.dispose()


def _start(target: Callable[..., None], *arguments: object) -> bool:
    """Start a thread. False if that cannot be done, as in an exit handler on Python 3.12."""
    try:
        threading.Thread(target=target, args=arguments, name="dex-ledger", daemon=True).start()
    except RuntimeError:
        return False
    return True
