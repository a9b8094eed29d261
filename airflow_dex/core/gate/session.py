"""What the gate knows of a client's Snowflake session."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.clock import Clock
from airflow_dex.core.gate.tags import query_tag
from airflow_dex.core.snowflake.text import literal
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Access, Name, Verdict, quote
from airflow_dex.guard.lexer import tokenize

TIMEOUT, TAG = "STATEMENT_TIMEOUT_IN_SECONDS", "QUERY_TAG"
ABORT_DETACHED = "ABORT_DETACHED_QUERY"
MAX_TIMEOUT = 604_800

CANCELLED = "000604"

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
    wanted_tag: str = ""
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
    warehouse_known: bool = True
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
                reply = send("rollback", False)
                self.history.append((reply.query_id, False))
                self.owes_rollback = not reply.ok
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

    def want_tag(self, users: str) -> None:
        self.wanted_tag = query_tag(self.task_key, users)

    def settings_for(self, timeout: int | None) -> list[str]:
        """The statements that put this timeout, the tag and the session's warehouse in force."""
        settings = [f"{TIMEOUT} = {timeout}"] if timeout and timeout != self.timeout else []
        settings += [f"{TAG} = {literal(self.wanted_tag)}"] if self.wanted_tag != self.tag else []
        statements = [f"alter session set {', '.join(settings)}"] if settings else []
        if self.abort_is_set > self.aborts_detached:
            statements.append(f"alter session unset {ABORT_DETACHED}")
        if self.warehouse and not self.warehouse_known:
            statements.append(f"use warehouse {quote(self.warehouse)}")
        return statements

    def set_up(self, send: Send, timeout: int | None, clock: Clock) -> None:
        began, statements = clock.now(), self.settings_for(timeout)
        timeout, self.timeout = timeout or self.timeout, None
        for statement in statements:
            reply = send(statement, False)
            self.history.append((reply.query_id, False))
            if not reply.ok:
                raise DexRefusal(
                    "stopped",
                    f"The session's timeout or warehouse could not be set (query {reply.query_id}), so "
                    "nothing was sent. Look the query up in Snowflake's history, then retry.",
                )
        self.timeout, self.tag, self.warehouse_known = timeout, self.wanted_tag, True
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
        self.database, self.schema = reply.database or self.database, reply.schema or self.schema
        self._note_warehouse(verdict, reply)
        if verdict.runs_code:
            self.timeout = self.tag = None
        if verdict.query_tag is not None and reply.ok:
            self.tag = verdict.query_tag
            self.want_tag(verdict.query_tag)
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

    def _note_warehouse(self, verdict: Verdict, reply: Reply) -> None:
        policy = self.rules.account.policy
        now_on = reply.warehouse or (verdict.leaves_warehouse if reply.ok else None) or self.warehouse
        if not self.pinned:
            self.warehouse = now_on
            return
        if now_on in policy.snowflake.warehouses:
            self.warehouse = now_on
        if now_on != self.warehouse or verdict.runs_code or (verdict.leaves_warehouse and not reply.ok):
            self.warehouse_known = False
        elif verdict.leaves_warehouse:
            self.warehouse_known = True
