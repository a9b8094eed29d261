"""What the gate knows of a client's Snowflake session."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.clock import Clock
from airflow_dex.core.gate.reusing import Reuse
from airflow_dex.core.gate.tags import query_tag
from airflow_dex.core.snowflake.metadata import MetadataSession, Row
from airflow_dex.core.snowflake.text import literal
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Access, Name, Verdict, quote
from airflow_dex.guard.lexer import tokenize

TIMEOUT, TAG = "STATEMENT_TIMEOUT_IN_SECONDS", "QUERY_TAG"
ABORT_DETACHED = "ABORT_DETACHED_QUERY"
MAX_TIMEOUT = 604_800

CANCELLED, TIMED_OUT = "000604", "000630"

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
    """It was submitted asynchronously."""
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


@dataclass(frozen=True)
class Rules:
    """What a task asked for, within its policy."""

    account: AccountContext
    access: Access = "read"
    budget: Amount | None = None
    sources: tuple[Name, ...] = ()
    """What it may read; empty for everything."""
    ignore_estimate: bool = False
    keeps_warehouse: bool = False
    """Its sessions stay on the warehouse that they have, and never go to the pin."""
    also_check: Callable[[Session, Verdict], None] | None = None
    """Refuses what the guard allows but this gate cannot run."""
    has_own_access: bool = True
    """False where it is the policy's `default_access`."""
    is_scoped: bool = False
    """`sources` come from its own `scope`."""
    reuses: bool = False
    """Whether a build is left unsent if nothing that it depends on has changed."""


def in_upper_case(parameters: Mapping[str, Any] | None) -> dict[str, Any]:
    """Snowflake takes a parameter's name in any case."""
    return {name.upper(): value for name, value in (parameters or {}).items()}


def users_timeout(account: AccountContext, parameters: Mapping[str, Any]) -> int | None:
    """The timeout that a login with these upper-case parameters would have had without the gate."""
    if parameters.get(TIMEOUT) is not None:
        return int(parameters[TIMEOUT]) or MAX_TIMEOUT
    return account.inherited_timeout


@dataclass
class Session:
    task_key: TaskKey
    rules: Rules
    warehouse: str | None
    users_timeout: int | None = None
    """Set by the task, the user or the account. The gate never sets a higher one."""
    timeout: int | None = None
    """The one in force; None when that is unknown. Likewise the tag."""
    tag: str | None = None
    tag_at_login: str | None = None
    tag_is_inherited: bool = False
    """Its user or its account sets one, or that is not known."""
    is_timed: bool = False
    """The gate sets its timeout."""
    pinned: bool = False
    """It is kept on a listed warehouse. Otherwise the gate follows it to whichever it uses."""
    aborts_detached: bool = False
    """Whether Snowflake is to abort its statements when this process has gone. Once off, it stays off."""
    abort_is_set: bool = False
    """The gate has set that parameter."""
    autocommit: bool = True
    id: int = 0
    database: str | None = None
    schema: str | None = None
    role: str | None = None
    warehouse_known: bool = True
    may_have_changed: bool = False
    """A batch or a procedure may have changed its parameters or its place in a way that no answer has shown."""
    variables: dict[str, str | None] = field(default_factory=dict)
    """As far as they are known."""
    begun: bool = False
    uncommitted: bool = False
    """It has written in its open transaction, and so holds locks."""
    may_be_open: bool = False
    """A batch or a procedure has run, and the gate cannot tell whether it left a transaction open."""
    owes_rollback: bool = False
    """Its work was stopped. Whatever it sent before a ROLLBACK could commit the half that was done."""
    lost_transaction: DexRefusal | None = None
    """Why the gate rolled back a transaction that the client has not ended yet, and may believe to be open."""
    cancelling: AbstractContextManager[object] = field(default_factory=threading.Lock)
    """Held while a cancel is on its way, which would end the session's next statement too."""
    ran: list[str] = field(default_factory=list)
    """The query ids of the user's statements that succeeded."""
    committed: int = 0
    """How many of those are beyond a rollback."""
    history: list[tuple[str, bool]] = field(default_factory=list)
    """Every query id, and whether the client sent it."""
    set_up_at: float = float("-inf")
    set_up_took: float = 0.0
    reuse: Reuse = field(default_factory=Reuse)

    @property
    def metadata(self) -> MetadataSession:
        """One of the gate's own, with this session's role."""
        return self.rules.account.metadata.as_role(self.role)

    @property
    def wanted_tag(self) -> str:
        return query_tag(self.task_key, self.tag or "")

    def take_on(self, *roles: str | None) -> None:
        self.rules.account.roles |= dict.fromkeys(role for role in roles if role is not None)

    def login_parameters(self) -> dict[str, object]:
        parameters = {TAG: self.tag, TIMEOUT: self.timeout, ABORT_DETACHED: self.abort_is_set}
        return {name: value for name, value in parameters.items() if value}

    def is_plumbing(self, sql: str) -> bool:
        return len(sql) <= 40 and sql in _PLUMBING

    def roll_back(self, send: Send, cause: DexRefusal | None = None) -> None:
        """If the ROLLBACK fails, it stays owed. `cause` is the refusal or the stop that it follows."""
        if self.begun or self.uncommitted:
            self.lost_transaction = cause
        if self.begun or self.uncommitted or self.may_be_open or self.owes_rollback:
            self.owes_rollback = True
            with suppress(Exception):
                self.owes_rollback = not self._ask(send, "rollback").ok
            del self.ran[self.committed :]
            self.begun = self.uncommitted = self.may_be_open = False

    def finish_rollback(self, send: Send, cause: DexRefusal | None = None) -> None:
        """Before each request. Raises while a ROLLBACK is still owed."""
        if self.owes_rollback:
            self.roll_back(send, cause)
        if self.owes_rollback:
            raise DexRefusal(
                "stopped",
                "This connection's work was stopped and could not be rolled back, so it sends nothing more. "
                "Closing it rolls back. Retry on a new connection.",
            )

    def refuse_rest_of_transaction(self, sql: str, verdict: Verdict) -> None:
        """A client that caught the refusal must not go on to commit the other half. It may read and tidy up."""
        if not (cause := self.lost_transaction):
            return
        verb, then, *_ = *tokenize(sql)[:2], ";", ";"
        begins = verb in ("BEGIN", "START") and then in (";", "TRANSACTION", "WORK", "NAME")
        if begins or verb in ("ROLLBACK", "COMMIT"):
            self.lost_transaction = None
        changes = verdict.writes_rows or verdict.runs_code or verdict.transaction == "end"
        tidies = verdict.statements == 1 and (verb == "DROP" or verdict.autocommit is not None)
        if changes and not (begins or tidies or verb == "ROLLBACK"):
            raise DexRefusal(
                cause.code,
                "This statement belongs to a transaction that was rolled back, so it was not sent. Send "
                f"ROLLBACK or BEGIN first. The cause was: {cause.message}",
                cause.budget,
            )

    def tag_for(self, verdict: Verdict, given: str | None) -> str | None:
        """The tag to send with a request, which may have been `given` one. None leaves that to the session.

        Our keys go with each request, so the session's own tag stays as its user set it. They are left off a request
        that may set a tag midway, which they might then hide.
        """
        if given is not None:
            return query_tag(self.task_key, given)
        sets_one = verdict.runs_code or verdict.sets_unknown or verdict.query_tag is not None
        if sets_one or self.tag is None or (self.tag == self.tag_at_login and self.tag):
            return None
        return wanted if (wanted := self.wanted_tag) != self.tag else None

    def variable(self, name: str, send: Send | None) -> str | None:
        """Only in enforce mode is the session asked, since observe mode adds no statement to it."""
        if self.variables.get(name) is None and send and self.is_timed:
            rows = self._ask(send, "show variables").rows
            self.variables = {row["name"].upper(): row["value"] for row in rows}
        return self.variables.get(name)

    def catch_up(self, send: Send) -> None:
        """Ask the session what it holds, if that is in doubt. If it does not say, the gate sets it anew."""
        if not (self.may_have_changed and self.is_timed):
            return
        reply, ours = self._ask(send, "show parameters"), self.timeout
        self.may_have_changed, self.timeout = False, None
        self._note_place(reply)
        self.warehouse_known |= reply.ok and reply.warehouse == self.warehouse
        for row in reply.rows:
            is_true = str(row["value"]).lower() == "true"
            if row["key"] == TAG:
                self.tag = row["value"] or ""
            elif row["key"] == TIMEOUT:
                self.timeout = ours
                if row["level"] != "SESSION" or int(row["value"]) != ours:
                    self._follow_timeout(row["value"] if row["level"] == "SESSION" else "")
            elif row["key"] == "AUTOCOMMIT":
                self.autocommit = is_true
            elif row["key"] == ABORT_DETACHED and not is_true:
                self.aborts_detached = self.abort_is_set = False

    def settings_for(self, timeout: int | None) -> list[str]:
        """The statements that put this timeout and the session's warehouse in force."""
        statements = (
            [f"alter session set {TIMEOUT} = {timeout}"] if timeout and timeout != self.timeout else []
        )
        if self.abort_is_set > self.aborts_detached:
            statements.append(f"alter session unset {ABORT_DETACHED}")
        if self.warehouse and not self.warehouse_known:
            statements.append(f"use warehouse {quote(self.warehouse)}")
        return statements

    def set_up(self, send: Send, timeout: int | None, clock: Clock) -> None:
        began, statements = clock.now(), self.settings_for(timeout)
        timeout, self.timeout = timeout or self.timeout, None
        for statement in statements:
            if not (reply := self._ask(send, statement)).ok:
                raise DexRefusal(
                    "stopped",
                    f"The session's timeout or warehouse could not be set (query {reply.query_id}), so "
                    "nothing was sent. Look the query up in Snowflake's history, then retry.",
                )
        self.timeout, self.warehouse_known = timeout, True
        self.abort_is_set, self.set_up_at = self.aborts_detached, clock.now()
        self.set_up_took = self.set_up_at - began

    def as_meant(self, sql: str, verdict: Verdict) -> str:
        """The SQL as written, unless a statement of ours has come between a LAST_QUERY_ID and its query."""
        if not verdict.last_query_ids:
            return sql
        everyones, clients = [i for i, _ in self.history], [i for i, by_client in self.history if by_client]
        for start, end, number in sorted(verdict.last_query_ids, reverse=True):
            index = number - (number > 0)
            if -len(clients) <= index < len(clients) and clients[index] != everyones[index]:
                sql = sql[:start] + literal(clients[index]) + sql[end:]
        return sql

    def note(self, sql: str, verdict: Verdict, reply: Reply, *, by_client: bool = True) -> bool:
        """Follow what a request did to the session. Says whether it was the user's and not the connector's."""
        self.history.append((reply.query_id, by_client))
        self._note_place(reply, verdict)
        self._note_settings(verdict, reply)
        users = by_client and not self.is_plumbing(sql)
        if reply.ok and users:
            self.ran.append(reply.query_id)
        if reply.ok and verdict.autocommit is not None:
            self.autocommit = verdict.autocommit
        if verdict.transaction == "begin":
            self.begun = True
        if verdict.transaction == "end" and reply.ok:
            self.begun = self.uncommitted = False
        elif (verdict.writes_rows or verdict.runs_code) and (self.begun or not self.autocommit):
            self.uncommitted = True
        if verdict.statements > 1 or verdict.runs_code:
            self.may_be_open = True
        elif verdict.transaction == "end" and reply.ok:
            self.may_be_open = False
        if not (self.uncommitted or self.begun):
            self.committed = len(self.ran)
        return users

    def _ask(self, send: Send, sql: str) -> Reply:
        reply = send(sql, False)
        self.history.append((reply.query_id, False))
        return reply

    def _note_settings(self, verdict: Verdict, reply: Reply) -> None:
        has_run = reply.ok and not reply.running
        if verdict.runs_code and self.is_timed:
            self.variables.clear()
        self.variables |= {name: value if has_run else None for name, value in verdict.variables}
        sets_some = verdict.query_tag is not None or verdict.timeout is not None
        is_cut_short = not has_run and (verdict.has_steps or (reply.running and sets_some))
        if verdict.runs_code or verdict.sets_unknown or is_cut_short:
            self.may_have_changed, self.tag = True, None
        elif has_run:
            if verdict.query_tag is not None:  # An empty one may be the user's or the account's again.
                self.tag = verdict.query_tag or (None if self.tag_is_inherited else "")
                self.may_have_changed |= self.tag is None
            if verdict.timeout is not None and self.is_timed:
                self._follow_timeout(verdict.timeout)

    def _follow_timeout(self, value: str) -> None:
        """The user's SQL has set it, or unset it. The next billed request lowers it again if a budget is shorter."""
        self.timeout = (int(value) or MAX_TIMEOUT) if value.strip().isdecimal() else None
        self.users_timeout = self.timeout or self.rules.account.inherited_timeout

    def _note_place(self, reply: Reply, verdict: Verdict | None = None) -> None:
        """A pinned session that a procedure has taken to an unlisted warehouse is brought back."""
        if reply.database:
            self.database, self.schema = reply.database, reply.schema
        self.role = reply.role or self.role
        self.take_on(reply.role)
        leaves = verdict.leaves_warehouse if verdict else None
        now_on = reply.warehouse or (leaves if reply.ok else None) or self.warehouse
        has_strayed = not self.rules.account.policy.snowflake.lists(now_on) and (
            not verdict or verdict.has_steps
        )
        if not (self.pinned and has_strayed):
            self.warehouse = now_on
        if not self.pinned:
            return
        if now_on != self.warehouse or (verdict and verdict.runs_code) or (leaves and not reply.ok):
            self.warehouse_known = False
        elif leaves:
            self.warehouse_known = True
