"""Everything that one Snowflake account holds."""

from __future__ import annotations

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from concurrent import futures
from dataclasses import replace
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.catalog import Catalog
from airflow_dex.sandbox.data.stage import Stage
from airflow_dex.sandbox.privileges import Access, Role
from airflow_dex.sandbox.query import Query
from airflow_dex.sandbox.records import Login
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.session import Session
from airflow_dex.sandbox.tasks.runs import GraphRun
from airflow_dex.sandbox.tokens import Tokens
from airflow_dex.sandbox.warehouses.replay import Work
from airflow_dex.sandbox.warehouses.settings import Settings, Timing
from airflow_dex.sandbox.warehouses.warehouse import Warehouse

LOGOUT_GRACE = 120.0
_SESSION_IDS = itertools.count(time.time_ns() // 1000)


class Account:
    def __init__(
        self,
        name: str,
        catalog: Catalog,
        timing: Timing,
        hidden_columns: Collection[str],
        readings: Mapping[str, str],
        strict_roles: bool = False,
    ) -> None:
        self.name = name
        self.catalog = catalog
        self.timing = timing
        self.hidden_columns = hidden_columns
        #: For each assumption about Snowflake, the reading that this account follows.
        self.readings = readings
        #: The parameters set by ALTER ACCOUNT, and each user's by ALTER USER.
        self.parameters: dict[str, Any] = {}
        self.users: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self.user_stages: defaultdict[str, Stage] = defaultdict(lambda: Stage(""))
        #: The queries that the result cache can answer, each with the state of its tables.
        self.cached: set[tuple[object, ...]] = set()
        #: By handle, the results of the REST calls that were answered with 202.
        self.rest_results: dict[str, Any] = {}
        #: Guards all of this state, and is notified when anything that a statement may wait for changes.
        self.changed = threading.Condition()
        self.warehouses: dict[str, Warehouse] = {}
        #: Every warehouse there has been, since dropping one does not cancel its bill.
        self.metered: list[Warehouse] = []
        self.sessions: dict[int, Session] = {}
        self.tokens = Tokens()
        #: The session id of each heartbeat.
        self.heartbeats: list[int] = []
        #: Whether a role that was never created starts with no privilege, and not with all.
        self.strict_roles = strict_roles
        self.roles: defaultdict[str, Role] = defaultdict(lambda: Role(holds_by_default=not strict_roles))
        for role in ("TRANSFORMER", "PUBLIC") if strict_roles else ("TRANSFORMER",):
            self.add_role(role)
        self.resource_monitors: set[str] = set()
        self.logins: list[Login] = []
        self.queries: dict[str, Query] = {}
        self.unfinished: set[Query] = set()
        self.users_with_mfa: set[str] = set()
        #: By user, how many logins are to be refused, and the logins refused so far.
        self.refused_logins: dict[str, tuple[float, list[str]]] = {}
        #: The statements and work that a test has added to the past. Only history views and functions see them.
        self.past_queries: list[Query] = []
        self.past_work: dict[Warehouse, list[Work]] = {}
        self.past_graph_runs: list[GraphRun] = []
        self.graph_runs: list[GraphRun] = []
        #: The latest statement that each request id of the SQL API started.
        self.api_requests: dict[str | None, Query] = {}
        #: By endpoint, the HTTP statuses to send in place of the next replies. None hangs up.
        self.spoiled_replies: defaultdict[str, list[int | None]] = defaultdict(list)

    def add_warehouse(self, name: str, settings: Settings) -> Warehouse:
        warehouse = self.warehouses[name] = Warehouse(name, settings, self.timing, time.time())
        self.metered.append(warehouse)
        return warehouse

    def add_role(self, name: str) -> None:
        self.roles.setdefault(name, Role(holds_by_default=not self.strict_roles))

    def add_session(self, user: str, role: str | None) -> Session:
        role = role or self.users[user].get("DEFAULT_ROLE") or "PUBLIC"
        session = Session(next(_SESSION_IDS), user, role)
        session.inherited = {"USER": self.users[user], "ACCOUNT": self.parameters}
        self.sessions[session.id] = session
        self.add_role(role)
        return session

    def catalog_for(self, session: Session) -> Catalog:
        return replace(self.catalog, access=Access(self.roles, session))

    def enter(
        self, session: Session, warehouse: str | None, database: str | None, schema: str | None
    ) -> None:
        """Give a new session its context. A name that its role cannot use is left unset, without an error."""
        catalog = self.catalog_for(session)
        warehouse = warehouse or self.users[session.user].get("DEFAULT_WAREHOUSE")
        usable = warehouse in self.warehouses and catalog.access.may("USAGE", "WAREHOUSE", warehouse or "")
        session.warehouse = warehouse if usable else None
        session.database = database if catalog.has(database) else None
        session.schema = (schema or "PUBLIC") if catalog.has(database, schema or "PUBLIC") else None

    def active(self, session_id: int | None = None) -> list[Query]:
        """The requests that are still running, in one session or in all."""
        with self.changed:
            return [q for q in self.unfinished if not q.parent and session_id in (None, q.session.id)]

    def all_queries(self) -> list[Query]:
        """List the statements that a test has added to the past, and then those that clients sent."""
        return [*self.past_queries, *self.queries.values()]

    def query(self, query_id: str | None) -> Query:
        if query := self.queries.get(query_id or ""):
            return query
        raise errors.SqlError(709, "02000", f"Statement {query_id} not found")

    def result(self, query_id: str | None) -> Result:
        query = self.query(query_id)
        if query.result is None:
            raise errors.SqlError(710, "02000", f"Query {query_id} has no result: it failed or is running")
        return query.result

    def end_session(self, session: Session, grace: float = LOGOUT_GRACE) -> None:
        """Close a session, roll it back, and after ``grace`` seconds cancel what it still runs."""
        with self.changed:
            session.closed = True
            for query in self.active(session.id):
                if grace:
                    query.kill_after(grace, errors.canceled())
                else:
                    query.kill(errors.canceled())
            session.rollback()
            session.temporary.clear()
            session.temporary_schemas.clear()

    def close(self) -> None:
        with self.changed:
            running = self.active()
            for graph in self.graph_runs:
                graph.is_abandoned = True
            self.changed.notify_all()
            for session in list(self.sessions.values()):
                self.end_session(session, grace=0)
        futures.wait([query.done for query in running], timeout=10)
