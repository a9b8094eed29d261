"""A Snowflake account in simulated time, under one reading of each assumption.

Its warehouses and their meter are the sandbox's, which know nothing of the ledger's arithmetic.
"""

import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from types import SimpleNamespace

import greenlet

from airflow_dex.core.gate.session import Reply
from airflow_dex.core.snowflake.assumptions import ASSUMPTIONS
from airflow_dex.sandbox.warehouses.settings import Settings, Timing
from airflow_dex.sandbox.warehouses.warehouse import Warehouse

_ENDED = {"gone": 390111, "expired": 390114, "renewal_fails": 390114}


class ServerError(Exception):
    def __init__(self, errno):
        self.errno = errno


@dataclass(eq=False)
class Session:
    id: int
    timeout: int | None = None
    warehouse: str = "XS"
    ended: bool = False
    aborts_detached: bool = False
    in_transaction: bool = False
    uncommitted: int = 0
    committed: int = 0
    queries: list = field(default_factory=list)


@dataclass(eq=False)
class Query:
    id: str
    session: Session
    warehouse: str
    start: float
    timeout: float
    end: float | None = None
    ok: bool = True
    cancelled: bool = False
    used: bool = False
    """It ran on the warehouse, or woke it."""
    billed: bool = False
    """The gate had to reserve for it."""
    needs: float = 0.0
    """The seconds of its latest statement."""
    thread: object = None
    client: object = None
    """The thread that waits for it."""

    @property
    def code(self):
        return "" if self.ok else "000604" if self.cancelled else "390111" if self.session.ended else "000630"

    @property
    def message(self):
        timed_out = f"Statement reached its statement or warehouse timeout of {self.timeout:,} second(s) and was canceled."
        return timed_out if self.code == "000630" else ""


class Account:
    def __init__(self, world, rnd, readings=None):
        self.world, self.random = world, rnd
        self.readings = {name: rnd.choice(list(each.readings)) for name, each in ASSUMPTIONS.items()} | (
            readings or {}
        )
        reading = self.readings.get
        self.timing = Timing(
            world.now - rnd.uniform(0, 30),
            suspend_check=rnd.choice([0, 30]),
            scale_in=rnd.choice([120, 180]),
            resume=0 if reading("resume") == "instant" else rnd.choice([1.5, 4, 20]),
            stamps_first=reading("resume") == "slow_stamped_first",
            count_lag=rnd.uniform(0.5, 9) if reading("running") == "lags" else 0,
            suspend_stamps=reading("updated_on"),
        )
        self.late = rnd.choice([0.5, 3, 10]) if reading("timeout") == "late" else 0
        self.inherited_timeout = rnd.choice([None, None, None, 5, 30, 3600])
        self.planned_bytes = rnd.choice([None, 10 ** rnd.randint(3, 11)])
        self.warehouses, self.sessions, self.queries, self._cached = {}, [], [], set()
        self.graph_steps = {}
        """By root task, the session of the graph's latest step."""

    def add_warehouse(self, name, size, auto_suspend, clusters=1, concurrency=1):
        clusters = clusters if self.readings["columns"] == "all" else 1
        settings = Settings(
            size, generation="1", auto_suspend=auto_suspend, max_cluster_count=clusters,
            max_concurrency_level=concurrency if clusters > 1 else 100,
        )  # fmt: skip
        self.warehouses[name] = Warehouse(name, settings, self.timing, self.world.now - 86400)

    def log_in(self, timeout=None, warehouse="XS"):
        self.sessions.append(Session(len(self.sessions), timeout, warehouse))
        return self.sessions[-1]

    def submit(self, session, sql):
        """A billed statement ends in the seconds that it needs. It runs on whatever becomes of its client."""
        timeout = session.timeout or self.inherited_timeout or 172_800
        query = Query(str(len(self.queries)), session, session.warehouse, self.world.now, timeout)
        query.billed = "select" in sql or ";" in sql
        self.queries.append(query)
        session.queries.append(query)

        def serve():
            query.ok = not session.ended and self._request(query, sql)
            query.end = self.world.now
            if not query.ok and self.readings["stopped_transaction"] == "rolled_back":
                session.in_transaction, session.uncommitted = False, 0
            if query.client:
                self.world.wake(query.client)

        query.thread = self.world.spawn(serve)
        return query

    def send(self, process, session, sql):
        """As a driver does: it waits for the answer."""
        return self.reply_to(process, self.submit(session, sql))

    def reply_to(self, process, query):
        query.client = greenlet.getcurrent()
        while query.end is None:
            process.sleep()
        return Reply(query.ok, query.id, query.code, message=query.message)

    def cancel(self, session):
        for query in session.queries:
            if query.end is None and not query.cancelled:
                query.cancelled = True
                self.world.wake(query.thread)

    def suspend(self, name):
        """Somebody else does. Says whether it was up."""
        if up := self.warehouses[name].state(self.world.now) == "STARTED":
            self.warehouses[name].suspend(self.world.now)
        return up

    def row(self, name):
        warehouse, now = self.warehouses[name], self.world.now
        state, running, settings = warehouse.state(now), warehouse.counted(now), warehouse.settings
        if state == "SUSPENDING" and (shown := self.readings["suspend_under_load"]) != "suspending":
            state, running = "SUSPENDED", running * (shown == "suspended")
        row = {"name": name, "state": state, "size": settings.size, "auto_suspend": settings.auto_suspend}
        row |= {"running": running, "queued": len(warehouse.queued)}
        row |= {
            key: datetime.fromtimestamp(getattr(warehouse, key), UTC) for key in ("resumed_on", "updated_on")
        }
        if self.readings["columns"] == "all":
            row |= {"min_cluster_count": 1, "max_cluster_count": settings.max_cluster_count}
            row["started_clusters"] = len(warehouse.clusters)
        return row

    def _request(self, query, sql):
        is_block = sql.startswith("execute immediate")
        steps = re.sub(r"^execute immediate \$\$ begin |; end \$\$$", "", sql).split("; ")
        whole = len(steps) == 1 or self.readings["block_timeout" if is_block else "batch_timeout"] == "whole"
        wakes = len(steps) > 1 and self.readings["free_batch"] == "wakes"
        ok = not (wakes or is_block) or self._take_warehouse(query, query.start + query.timeout + self.late)
        for step in steps:
            deadline = (query.start if whole else self.world.now) + query.timeout + self.late
            ok = ok and self._statement(query, step, deadline, cacheable=len(steps) == 1)
        if query.used:
            self.warehouses[query.warehouse].finish(query.id, self.world.now)
        return ok

    def _statement(self, query, sql, deadline, cacheable):
        session, verb = query.session, sql.split()[0]
        if timeout := re.search(r"TIMEOUT_IN_SECONDS = (\d+)", sql):
            session.timeout = int(timeout[1]) or 604800
        elif verb == "use":
            session.warehouse = sql.split()[-1].strip('"')
        elif verb == "begin":
            session.in_transaction = True
        elif verb in ("commit", "rollback", "drop"):
            session.committed += session.uncommitted * (verb != "rollback")
            session.in_transaction, session.uncommitted = False, 0
        elif (
            verb == "select" and cacheable and sql in self._cached and self.readings["result_cache"] == "hit"
        ):
            self.world.sleep(0.05)
        elif verb in ("select", "insert"):
            if not self._take_warehouse(query, deadline):
                return False
            needs, left = float(sql.split()[-1]), deadline - self.world.now
            query.needs = needs
            self.world.sleep(max(0, min(needs, left)))
            if query.cancelled or needs > left:
                return False
            self._cached.add(sql)
            session.uncommitted += verb == "insert" and session.in_transaction
        return not query.cancelled

    def _take_warehouse(self, query, deadline):
        warehouse, world = self.warehouses[query.warehouse], self.world
        query.used = True
        while query.id not in warehouse.running and not warehouse.start(query.id, world.now):
            world.sleep(max(0, min(warehouse.ready_at or world.now + 1, deadline) - world.now))
            if query.cancelled or world.now >= deadline:
                return False
        return True


class Connection:
    """As much of the connector's as the gate's own session uses. `call` makes a round trip."""

    database = schema = role = None

    def __init__(self, account, call):
        self._account, self._call, self.session = account, call, account.log_in()

    def is_closed(self):
        return False

    def close(self, retry=True):
        pass

    def cursor(self):
        return Cursor(self)

    def ask(self, kind, answer):
        ended, found = self._call(
            kind, lambda: (self.session.ended, None if self.session.ended else answer())
        )
        if ended or isinstance(found, int):
            raise ServerError(found or _ENDED[self._account.readings["ended_session"]])
        return found

    def answer(self, sql):
        """A row, or an error's code."""
        account = self._account
        if sql.startswith("select current_account"):
            return {"a": "SIMULATED", "r": "AWS", "t": datetime.fromtimestamp(account.world.now, UTC)}
        if sql.startswith("show warehouses"):
            return account.row(sql.split("'")[1])
        if sql.startswith("alter warehouse"):
            return {"status": "done"} if account.suspend(sql.split('"')[1]) else 90064
        if sql == "show transactions":  # No session here keeps one open.
            return {"id": 0, "session": 0}
        if sql == "show locks":
            return {"status": "HOLDING"}
        if sql.startswith("show parameters"):
            return {
                "key": "STATEMENT_TIMEOUT_IN_SECONDS",
                "value": account.inherited_timeout or 172_800,
                "level": "USER" * bool(account.inherited_timeout),
            }
        if sql.startswith("explain"):
            if "insert" in sql and account.readings["write_plans"] == "unplanned":
                return 2
            totals = {"partitionsTotal": account.planned_bytes, "bytesAssigned": account.planned_bytes}
            return {"content": json.dumps({"GlobalStats": totals})}
        if "user_task_cancel" in sql:
            if step := account.graph_steps.get(sql.split("'")[1]):
                account.cancel(step)
            return {"status": "done"}
        function, number = re.fullmatch(r"select system\$(\w+)\('?(\d+)'?\)", sql).groups()
        if function == "cancel_query":
            number = account.queries[int(number)].session.id
        if function == "abort_session" and account.readings["abort_session"] == "denied":
            return 3001
        account.cancel(session := account.sessions[int(number)])
        session.ended |= function == "abort_session"
        return {"status": "done"}

    def _get_query_status(self, query_id):
        def status():
            query = self._account.queries[int(query_id)]
            times = {"startTime": query.start * 1000, "endTime": (query.end or 0) * 1000}
            name = "RUNNING" if query.end is None else "SUCCESS" if query.ok else "FAILED_WITH_ERROR"
            listed = [times] if self._account.readings["query_status"] == "readable" else []
            return SimpleNamespace(name=name), {"data": {"queries": listed}}

        return self.ask("status", status)

    def is_still_running(self, status):
        return status.name == "RUNNING"


class Cursor:
    def __init__(self, connection):
        self._connection = connection

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def execute(self, sql, _statement_params=None):
        self._row = self._connection.ask(_kind_of(sql), lambda: self._connection.answer(sql))
        self.description = [(name,) for name in self._row]

    def fetchall(self):
        return [tuple(self._row.values())]


def _kind_of(sql):
    kinds = {
        "select system$": "cancel",
        "show locks": "locks",
        "show transactions": "locks",
        "explain": "explain",
        "warehouse": "warehouses",
    }
    return next((kind for words, kind in kinds.items() if words in sql), "account")
