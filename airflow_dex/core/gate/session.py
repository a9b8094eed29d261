"""What the gate knows of a client's Snowflake session, and the few statements that the gate adds to it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.clock import DeadlineMissed
from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.holder import BudgetHolder
from airflow_dex.core.gate.last_queries import LastQueries
from airflow_dex.core.gate.subject import Definition, Subject
from airflow_dex.core.gate.work import MARGIN, Reservation
from airflow_dex.core.snowflake.metadata import MetadataSession, Row
from airflow_dex.core.snowflake.tags import query_tag
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Access, Name, Verdict, quote
from airflow_dex.guard.lexer import tokenize

T = TypeVar("T")

TIMEOUT, TAG = "STATEMENT_TIMEOUT_IN_SECONDS", "QUERY_TAG"
ABORT_DETACHED = "ABORT_DETACHED_QUERY"
MAX_TIMEOUT, _SNOWFLAKES_DEFAULT = 604_800, 172_800

ROUNDING = 0.25
"""Timeouts are whole seconds. A budget that is this close to the next one is rounded up to it."""

IN_SESSION_DEADLINE = 30
"""For a statement that the gate adds to the client's session."""

_PLUMBING = {"COMMIT", "ROLLBACK", "ALTER SESSION SET autocommit=True", "ALTER SESSION SET autocommit=False"}
"""What the connector sends for `commit()`, `rollback()` and `autocommit()`."""


@dataclass(frozen=True)
class Reply:
    """What the client saw of the server's answer."""

    ok: bool
    query_id: str = ""
    code: str = ""
    """Snowflake's, for an error."""
    running: bool = False
    """True if the request was submitted asynchronously."""
    warehouse: str | None = None
    database: str | None = None
    schema: str | None = None
    message: str = ""
    """For the client alone. It may quote a row."""
    role: str | None = None
    rows: Sequence[Row] = ()
    """Of a SHOW that the gate sent."""
    data: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """The very answer that its client gets."""


Send = Callable[[str, bool], Reply]
"""Runs SQL in the session. The flag is true for the client's own request, and false for ours."""


class ReuseDecision:
    """Whether one request is reused. This base class, which a container uses, always has the request sent."""

    def answer(self, send: Send) -> Reply | None:
        """Give the client an answer in the request's place, if what it would build is already there."""
        return None

    def begin(self, reservation: Reservation) -> None:
        """Called just before the request is sent."""

    def end(self, reply: Reply | None, seconds: float = 0.0) -> None:
        """`reply` is None if the request was refused, stopped or interrupted. `seconds` is how long it worked."""


class Reuse:
    """A session's reuse. `core/reuse` does the deciding; this base class reuses nothing."""

    def wants(self, subject: Subject) -> bool:
        return False

    def decide(self, sql: str, verdict: Verdict, holder: BudgetHolder, subject: Subject) -> ReuseDecision:
        return ReuseDecision()

    def note_definition(self, definition: Definition) -> None:
        """Called at a dbt node's start, if any model has a `fresh_for`."""

    def relation_written(self) -> None:
        """Called once that node has written its relation."""

    def seed_loaded(self) -> None:
        """Called once all of a seed's rows are committed, under its own name."""

    def node_ended(self, *, succeeded: bool) -> None:
        """Called at a dbt node's end, and after each failure in it."""


@dataclass(frozen=True)
class Rules:
    """What a task asked for, within its policy."""

    account: AccountContext
    access: Access = "read"
    budget: Amount | None = None
    sources: tuple[Name, ...] = ()
    """What the task may read; empty for everything."""
    ignore_estimate: bool = False
    keeps_warehouse: bool = False
    """True if the task's sessions stay on the warehouse that they have, and never go to the pin."""
    also_check: Callable[[Session, Verdict], None] | None = None
    """Refuses what the guard allows but this gate cannot run."""
    has_own_access: bool = True
    """False if `access` is the policy's `default_access`."""
    is_scoped: bool = False
    """True if `sources` come from the task's own `scope`."""
    reuses: bool = False
    """Whether a build is left unsent if nothing that it depends on has changed."""
    has_freshness_targets: Callable[[], bool] = lambda: False
    """True if the policy gives any task a `fresh_for`, so that this task's nodes may be its ancestors."""
    reuse_in: Callable[[Session, Any], Reuse] = lambda session, connection: Reuse()
    """Makes the reuse of an enforced session, which is given with the connector's connection."""


def with_upper_case_names(parameters: Mapping[str, Any] | None) -> dict[str, Any]:
    """Snowflake takes a parameter's name in any case."""
    return {name.upper(): value for name, value in (parameters or {}).items()}


class Session:
    """A session's state. Only the thread that uses its connection changes it, except to ask for a rollback."""

    def __init__(self, task_key: TaskKey, rules: Rules, warehouse: str | None) -> None:
        """A session that the gate only follows. `for_login` makes one whose tag and timeout the gate sets."""
        self.task_key, self.rules, self.warehouse, self._account = task_key, rules, warehouse, rules.account
        self.id, self.reuse = 0, Reuse()
        self.database: str | None = None
        self.schema: str | None = None
        self.role: str | None = None
        self._search_path = ""
        """The SEARCH_PATH that the session logged in with, if any."""
        self.is_timed = False
        """True if the gate sets its timeout."""
        self.pinned = False
        """True if the session is kept on a listed warehouse. Otherwise the gate follows it to whichever it uses."""
        self.users_timeout: int | None = None
        """Set by the task, the user or the account. The gate never sets a higher one."""
        self.timeout: int | None = None
        """The one in force; None when that is unknown. Likewise the tag."""
        self._tag: str | None = None
        self._tag_at_login: str | None = None
        self._tag_is_inherited = True
        """True if the user or the account sets a tag, or that is not known."""
        self.aborts_detached = False
        """Whether Snowflake is to abort its statements when this process has gone. Once off, it stays off."""
        self._abort_is_set, self._warehouse_known, self._autocommit = False, True, True
        self._may_have_changed = False
        """A batch or a procedure may have changed its parameters or its place in a way that no answer has shown."""
        self._variables: dict[str, str | None] = {}
        self.begun = False
        self.uncommitted = False
        """True if the session has written in its open transaction, and so holds locks."""
        self.may_be_open = False
        """A batch or a procedure has run, and the gate cannot tell whether it left a transaction open."""
        self._owes_rollback = False
        self._lost_transaction: DexRefusal | None = None
        """Why the gate rolled back a transaction that the client has not ended yet, and may believe to be open."""
        self._is_unanswered = False
        """One of the gate's statements missed its deadline, and could take effect at any later time."""
        self.has_stray_cancel = False
        """True if a cancel missed its deadline, and could end whichever statement runs when it arrives."""
        self._ran: list[str] = []
        """The query ids of the user's statements that succeeded."""
        self._committed = 0
        """How many statements in `_ran` are beyond a rollback."""
        self.last_queries = LastQueries(lambda: self._variables)
        self.set_up_at, self._set_up_took = -math.inf, 0.0

    # Logging in

    @classmethod
    def for_login(
        cls,
        holder: BudgetHolder,
        rules: Rules,
        warehouse: str | None,
        parameters: Mapping[str, Any],
        time_left: float,
        *,
        guesses: bool = False,
    ) -> Session:
        """Build the session state for a new login, which is to be made with its warehouse and `login_parameters`.

        With `guesses`, the user and the account are taken to set no tag and no timeout. `confirm` then checks that.
        """
        account, given = rules.account, with_upper_case_names(parameters)
        session = cls(holder.task_key, rules, warehouse)
        session._autocommit = str(given.get("AUTOCOMMIT", True)).lower() == "true"
        session._search_path = str(given.get("SEARCH_PATH") or "")
        with account.mode.ignore_errors_if_observing():
            if account.mode.records:
                inherited = "" if guesses else account.inherited_tag
                users = inherited if given.get(TAG) is None else str(given[TAG])
                session._tag = session._tag_at_login = query_tag(holder.task_key, users)
                session._tag_is_inherited = bool(inherited)
        if account.mode.enforces:
            session.is_timed, session.pinned = True, not rules.keeps_warehouse
            session.warehouse = warehouse or (account.policy.snowflake.warehouse if session.pinned else None)
            if not guesses or given.get(TIMEOUT) is not None:
                session._find_users_timeout(given)
            # The timeout that the first billed request will probably need spares it an ALTER SESSION.
            limit = rules.budget if rules.budget and rules.budget.unit == "seconds" else None
            own_budget = holder.seconds_left(limit, 1) + ROUNDING
            session.timeout = max(1, int(min(own_budget, session.unbudgeted_timeout(time_left))))
            session.aborts_detached = session._abort_is_set = ABORT_DETACHED not in given
        return session

    def login_parameters(self) -> dict[str, object]:
        parameters = {TAG: self._tag, TIMEOUT: self.timeout, ABORT_DETACHED: self._abort_is_set}
        return {name: value for name, value in parameters.items() if value}

    def logged_in(self, connection: Any) -> None:
        """Take the session's id, role and place from the connector's connection."""
        self.id, self.role = connection.session_id, connection.role or None
        self.move_to(connection.database, connection.schema)
        self._account.note_roles(self.role)
        if self.is_timed:
            self.reuse = self.rules.reuse_in(self, connection)
        if not self.pinned:
            self.warehouse = connection.warehouse or None

    def confirm(self, parameters: Mapping[str, Any]) -> bool:
        """Whether a session that was made on a guess has logged in as it should have."""
        given = with_upper_case_names(parameters)
        with self._account.mode.ignore_errors_if_observing():
            self._tag_is_inherited = bool(self._account.inherited_tag)
            if self.is_timed:
                self._find_users_timeout(given)
            hides_tag = self._tag_is_inherited and given.get(TAG) is None
            return not (hides_tag or (self.timeout or 0) > (self.users_timeout or math.inf))
        return False

    def _find_users_timeout(self, given: Mapping[str, Any]) -> None:
        if given.get(TIMEOUT) is None:
            self.users_timeout = self._account.inherited_timeout
        else:
            self.users_timeout = int(given[TIMEOUT]) or MAX_TIMEOUT

    def use_warehouse(self, warehouse: str | None) -> None:
        """Note the warehouse that a request names itself, as the SQL API's do."""
        self.warehouse = warehouse

    def move_to(self, database: str | None, schema: str | None) -> None:
        self.database, self.schema = database, schema

    @property
    def search_path(self) -> str:
        return self._search_path or self._account.inherited_search_path

    @property
    def metadata(self) -> MetadataSession:
        """The gate's own session, with this session's role."""
        return self._account.metadata.as_role(self.role)

    def look_up(self, read: Callable[..., T], *arguments: Any) -> T:
        """Read the catalog with this session's role. `read` takes a metadata session first."""
        return self._account.insist(lambda: read(self.metadata, *arguments))

    # Its transaction

    def is_plumbing(self, sql: str) -> bool:
        return len(sql) <= 40 and sql in _PLUMBING

    def require_rollback(self) -> None:
        """Note that the session's work was stopped. Anything but a ROLLBACK could commit the half that was done."""
        self._owes_rollback = True

    def forget_lost_transaction(self) -> None:
        self._lost_transaction = None

    def with_progress(self, refusal: DexRefusal, *, is_of_dbt: bool = False) -> DexRefusal:
        """Add to a refusal which of the session's statements ran, since a script stops midway.

        A session of dbt's has also run dbt's own look-ups and other nodes, so their count would mislead.
        """
        done, undone = self._ran[: self._committed], len(self._ran) - self._committed
        if done and not is_of_dbt:
            which = (
                "Statement 1 ran and stands"
                if len(done) == 1
                else f"Statements 1 to {len(done)} ran and stand"
            )
            ids = ["...", *done[-5:]] if len(done) > 5 else done
            refusal = refusal.adding(f"{which} (query ids: {', '.join(ids)}).")
        if undone:
            return refusal.adding(f"The open transaction was rolled back, with its {undone} statement(s).")
        if self.may_be_open:
            return refusal.adding(
                "Any transaction that a batch or a procedure had left open was rolled back."
            )
        return refusal

    def roll_back(self, send: Send, cause: DexRefusal | None = None) -> None:
        """Roll back what may be open, after the refusal or stop that is the `cause`. A failed ROLLBACK stays owed."""
        if self.begun or self.uncommitted:
            self._lost_transaction = cause
        if self.begun or self.uncommitted or self.may_be_open or self._owes_rollback:
            self._owes_rollback = True
            with suppress(Exception):
                self._owes_rollback = not self._ask(send, "rollback").ok
            del self._ran[self._committed :]
            self.begun = self.uncommitted = self.may_be_open = False

    def finish_rollback(self, send: Send, cause: DexRefusal | None = None) -> None:
        """Send a ROLLBACK that is owed. Refuses the next request while that fails."""
        if self._is_unanswered:
            raise DexRefusal(
                "snowflake_unreachable",
                "Snowflake did not answer one of the gate's statements on this connection, so it sends nothing "
                "more. Closing it rolls back. Retry on a new connection.",
            )
        if self._owes_rollback:
            self.roll_back(send, cause)
        if self._owes_rollback:
            raise DexRefusal(
                "stopped",
                "This connection's work was stopped and could not be rolled back, so it sends nothing more. "
                "Closing it rolls back. Retry on a new connection.",
            )

    def refuse_rest_of_transaction(self, sql: str, verdict: Verdict) -> None:
        """A client that caught the refusal must not go on to commit the other half. It may read and tidy up."""
        if not (cause := self._lost_transaction):
            return
        verb, then, *_ = *tokenize(sql)[:2], ";", ";"
        begins = verb in ("BEGIN", "START") and then in (";", "TRANSACTION", "WORK", "NAME")
        if begins or verb in ("ROLLBACK", "COMMIT"):
            self._lost_transaction = None
        changes = verdict.writes_rows or verdict.runs_code or verdict.transaction == "end"
        tidies = verdict.statements == 1 and (verb == "DROP" or verdict.autocommit is not None)
        if changes and not (begins or tidies or verb == "ROLLBACK"):
            raise DexRefusal(
                cause.code,
                "This statement belongs to a transaction that was rolled back, so it was not sent. Send "
                f"ROLLBACK or BEGIN first. The cause was: {cause.message}",
                cause.budget,
            )

    # Its parameters

    @property
    def wanted_tag(self) -> str:
        return query_tag(self.task_key, self._tag or "")

    def tag_for(self, verdict: Verdict, given: str | None) -> str | None:
        """The tag to send with a request, which may have been `given` one. None leaves that to the session.

        Our keys go with each request, so the session's own tag stays as its user set it. They are left off a request
        that may set a tag midway, which they might then hide.
        """
        if given is not None:
            return query_tag(self.task_key, given)
        sets_one = verdict.runs_code or verdict.sets_unknown or verdict.query_tag is not None
        if sets_one or self._tag is None or (self._tag == self._tag_at_login and self._tag):
            return None
        return wanted if (wanted := self.wanted_tag) != self._tag else None

    def variable(self, name: str, send: Send | None) -> str | None:
        """Only in enforce mode is the session asked, since observe mode adds no statement to it."""
        if self._variables.get(name) is None and send and self.is_timed:
            rows = self._ask(send, "show variables").rows
            self._variables = {row["name"].upper(): row["value"] for row in rows}
        return self._variables.get(name)

    def refresh(self, send: Send) -> None:
        """Ask the session what it holds, if that is in doubt. If it does not say, the gate sets it anew."""
        if not (self._may_have_changed and self.is_timed):
            return
        reply, ours = self._ask(send, "show parameters"), self.timeout
        self._may_have_changed, self.timeout = False, None
        self._note_place(reply)
        self._warehouse_known |= reply.ok and reply.warehouse == self.warehouse
        for row in reply.rows:
            is_true = str(row["value"]).lower() == "true"
            if row["key"] == TAG:
                self._tag = row["value"] or ""
            elif row["key"] == TIMEOUT:
                self.timeout = ours
                if row["level"] != "SESSION" or int(row["value"]) != ours:
                    self._follow_timeout(row["value"] if row["level"] == "SESSION" else "")
            elif row["key"] == "AUTOCOMMIT":
                self._autocommit = is_true
            elif row["key"] == ABORT_DETACHED and not is_true:
                self.aborts_detached = self._abort_is_set = False

    def unbudgeted_timeout(self, time_left: float) -> int:
        return max(1, int(min(time_left - MARGIN, self.users_timeout or _SNOWFLAKES_DEFAULT)))

    def timeout_to_send(self, timeout: int) -> int:
        """A request with steps may outlast the user's timeout, but none of its steps may."""
        return min(timeout, self.users_timeout or timeout)

    def keep_detached_queries(self) -> None:
        """Turn ABORT_DETACHED_QUERY off before the next request."""
        self.aborts_detached = False

    @property
    def must_unset_abort(self) -> bool:
        return self._abort_is_set and not self.aborts_detached

    @property
    def set_up_takes(self) -> float:
        """How long setting the timeout is likely to take. One slow answer is soon forgotten."""
        is_recent = self._account.clock.now() < self.set_up_at + self._set_up_took + 1
        return self._set_up_took if is_recent else min(self._set_up_took, self._account.round_trip)

    def settings_for(self, timeout: int | None) -> list[str]:
        """The statements that put this timeout and the session's warehouse in force."""
        statements = (
            [f"alter session set {TIMEOUT} = {timeout}"] if timeout and timeout != self.timeout else []
        )
        if self.must_unset_abort:
            statements.append(f"alter session unset {ABORT_DETACHED}")
        if self.warehouse and not self._warehouse_known:
            statements.append(f"use warehouse {quote(self.warehouse)}")
        return statements

    def set_up(self, send: Send, timeout: int | None) -> None:
        clock = self._account.clock
        began, statements = clock.now(), self.settings_for(timeout)
        timeout, self.timeout = timeout or self.timeout, None
        for statement in statements:
            if not (reply := self._ask(send, statement)).ok:
                raise DexRefusal(
                    "stopped",
                    f"The session's timeout or warehouse could not be set (query {reply.query_id}), so "
                    "nothing was sent. Look the query up in Snowflake's history, then retry.",
                )
        self.timeout, self._warehouse_known = timeout, True
        self._abort_is_set, self.set_up_at = self.aborts_detached, clock.now()
        self._set_up_took = self.set_up_at - began

    # Its requests

    def note_capped_timeout(self, timeout: int | None) -> None:
        """Note that the last request's own timeout was lowered to this one, which is not the user's."""
        self.timeout = timeout if self._may_have_changed else None

    def note_stray_cancel(self) -> None:
        self.has_stray_cancel = True

    def note(self, sql: str, verdict: Verdict, reply: Reply, *, by_client: bool = True) -> bool:
        """Follow what a request did to the session. Says whether it was the user's and not the connector's."""
        if by_client:
            self.last_queries.note_request(
                sql, verdict, reply.query_id, has_ended_well=reply.ok and not reply.running
            )
        else:
            self.last_queries.note(reply.query_id, by_client=False)
        self._note_place(reply, verdict)
        self._note_settings(verdict, reply)
        users = by_client and not self.is_plumbing(sql)
        if reply.ok and users:
            self._ran.append(reply.query_id)
        if reply.ok and verdict.autocommit is not None:
            self._autocommit = verdict.autocommit
        if verdict.transaction == "begin":
            self.begun = True
        if verdict.transaction == "end" and reply.ok:
            self.begun = self.uncommitted = False
        elif (verdict.writes_rows or verdict.runs_code) and (self.begun or not self._autocommit):
            self.uncommitted = True
        if verdict.statements > 1 or verdict.runs_code:
            self.may_be_open = True
        elif verdict.transaction == "end" and reply.ok:
            self.may_be_open = False
        if not (self.uncommitted or self.begun):
            self._committed = len(self._ran)
        return users

    def send_own(self, send: Send, sql: str) -> Reply:
        """Send one of the gate's statements. After a missed deadline, the session sends nothing more."""
        if not self._is_unanswered:
            with suppress(DeadlineMissed):
                return self._account.ask(partial(send, sql, False), IN_SESSION_DEADLINE)
        self._is_unanswered = True
        raise refusals.snowflake_unreachable(IN_SESSION_DEADLINE)

    def _ask(self, send: Send, sql: str) -> Reply:
        reply = self.send_own(send, sql)
        self.last_queries.note(reply.query_id, by_client=False)
        return reply

    def _note_settings(self, verdict: Verdict, reply: Reply) -> None:
        has_run = reply.ok and not reply.running
        if verdict.runs_code and self.is_timed:
            self._variables.clear()
        self._variables |= {name: value if has_run else None for name, value in verdict.variables}
        sets_some = verdict.query_tag is not None or verdict.timeout is not None
        is_cut_short = not has_run and (verdict.has_steps or (reply.running and sets_some))
        if verdict.runs_code or verdict.sets_unknown or is_cut_short:
            self._may_have_changed, self._tag = True, None
        elif has_run:
            if verdict.query_tag is not None:  # An empty one may be the user's or the account's again.
                self._tag = verdict.query_tag or (None if self._tag_is_inherited else "")
                self._may_have_changed |= self._tag is None
            if verdict.timeout is not None and self.is_timed:
                self._follow_timeout(verdict.timeout)

    def _follow_timeout(self, value: str) -> None:
        """The user's SQL has set it, or unset it. The next billed request lowers it again if a budget is shorter."""
        self.timeout = (int(value) or MAX_TIMEOUT) if value.strip().isdecimal() else None
        self.users_timeout = self.timeout or self._account.inherited_timeout

    def _note_place(self, reply: Reply, verdict: Verdict | None = None) -> None:
        """A pinned session that a procedure has taken to an unlisted warehouse is brought back."""
        if reply.database:
            self.database, self.schema = reply.database, reply.schema
        self.role = reply.role or self.role
        self._account.note_roles(reply.role)
        leaves = verdict.leaves_warehouse if verdict else None
        now_on = reply.warehouse or (leaves if reply.ok else None) or self.warehouse
        has_strayed = not self._account.policy.snowflake.lists(now_on) and (not verdict or verdict.has_steps)
        if not (self.pinned and has_strayed):
            self.warehouse = now_on
        if not self.pinned:
            return
        if now_on != self.warehouse or (verdict and verdict.runs_code) or (leaves and not reply.ok):
            self._warehouse_known = False
        elif leaves:
            self._warehouse_known = True
