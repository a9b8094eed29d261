"""Reads a statement before it is admitted: the guard's verdict in its session, and an estimate of its time."""

from __future__ import annotations

import json
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from airflow_dex.core.clock import Call
from airflow_dex.core.estimator import Estimate, Sample, Statement, estimate
from airflow_dex.core.gate.account import DEADLINE, AccountContext
from airflow_dex.core.gate.session import Send, Session
from airflow_dex.core.gate.work import UNREAD
from airflow_dex.core.snowflake import catalog
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import (
    OUTSIDE_SPEND,
    Access,
    Cost,
    Known,
    Name,
    Sources,
    Verdict,
    check,
    display,
    exact_hash,
    fingerprint,
)
from airflow_dex.guard.builds import build_in
from airflow_dex.guard.names import Pattern
from airflow_dex.guard.sources import Reader, candidates
from airflow_dex.guard.stability import stability, tokens_of

if TYPE_CHECKING:
    from airflow_dex.core.ledger.ledger import Ledger

log = logging.getLogger(__name__)

_ANY_WAREHOUSE = (Pattern("*"),)
_MAX_RELATIONS = 100
"""Of one task's reads, those beyond this are noted by their schema."""

_LONGEST_EXPLAINED = 200_000
_LOOKUPS_AT_FIRST, _STATEMENTS_PER_LOOKUP = 10, 50
"""A task that sends thousands of statements must not pay a round trip or two for each."""


class Guard:
    """The guard, with what only a running task knows. It also notes what each request needs of the policy.

    Several threads add to its sets, so no loop may run over those.
    """

    def __init__(self) -> None:
        self._created: set[Name] = set()
        self._created_in: set[str] = set()
        self._unambiguous: set[Name] = set()
        self._read: set[Name] = set()

    def allow_created(self, relations: Iterable[Name]) -> None:
        """Let the task read relations that it builds, and their databases' INFORMATION_SCHEMA."""
        names = [name for name in relations if name]
        self._created.update(names)
        self._created_in.update([name[0] for name in names])

    def check(self, session: Session, sql: str, send: Send | None = None) -> Verdict:
        """Return the verdict, or refuse the SQL. With `send`, the session can be asked for its variables."""
        rules, policy = session.rules, session.rules.account.policy
        listed = policy.snowflake
        try:
            verdict = self._judge(
                session, sql, send, rules.access, listed.warehouses, listed.allow_outside_spend, rules.sources
            )
        except DexRefusal as refusal:
            raise DexRefusal(refusal.code, policy.located(refusal.message)) from None
        for name in set(verdict.fallbacks) - self._unambiguous:
            self._check_search_path(session, name)
            self._unambiguous.add(name)
        if rules.also_check:
            rules.also_check(session, verdict)
        return self._noted(session, sql, verdict, may_write=rules.access == "write")

    def _check_search_path(self, session: Session, name: Name) -> None:
        """Refuse a bare name if the first relation of that name on the search path is not allowed."""
        account, reader = session.rules.account, Reader(Sources(session.rules.sources, own=self._created))
        searched = list(candidates(name, session.search_path))
        for index, other in enumerate(searched):
            if other in self._created:
                return
            if reader.covers(other) or not session.look_up(catalog.exists, other):
                continue
            if not any(session.look_up(catalog.exists, earlier) for earlier in searched[:index]):
                account.note_needs(("source", display(*other)))
                why = (
                    "does not exist"
                    if name in searched[:index]
                    else "is not first on the session's SEARCH_PATH"
                )
                raise DexRefusal(
                    "source_not_allowed",
                    f"{display(*name)} {why}, so Snowflake would read {display(*other)}, which is not allowed. "
                    f"Correct the name, or add that schema to {account.policy.located('snowflake.databases')}.",
                )
            return

    def read(self, session: Session, sql: str) -> Verdict:
        """Return a refused request's verdict under a policy that allows all, and note what it would take."""
        rules = session.rules
        access: Access = rules.access if rules.has_own_access else "write"
        sources = rules.sources if rules.is_scoped else ()
        try:
            verdict = self._judge(session, sql, None, access, _ANY_WAREHOUSE, OUTSIDE_SPEND, sources)
        except DexRefusal as refusal:
            rules.account.note_needs(("objection", json.dumps([refusal.code, refusal.message[:1000]])))
            try:
                verdict = self._judge(session, sql, None, "write", None, OUTSIDE_SPEND, ())
            except DexRefusal:
                return UNREAD
        return self._noted(session, sql, verdict, may_write=True)

    def _judge(
        self,
        session: Session,
        sql: str,
        send: Send | None,
        access: Access,
        warehouses: Collection[str] | None,
        allow: Collection[str],
        allowed: tuple[Name, ...],
    ) -> Verdict:
        known = Known(
            partial(session.variable, send=send),
            partial(session.look_up, catalog.has),
            partial(session.look_up, catalog.has_hybrid_tables),
            lambda: session.search_path,
        )
        sources = Sources(allowed, session.database, session.schema, self._created)
        return check(
            sql, access, warehouses=warehouses, allow=allow, sources=sources, known=known, collects=True
        )

    def _noted(self, session: Session, sql: str, verdict: Verdict, *, may_write: bool) -> Verdict:
        account = session.rules.account
        account.note_roles(*verdict.roles)
        account.note_needs(*(("warehouse", name) for name in verdict.needs_listing))
        account.note_needs(*(("outside_spend", kind) for kind in verdict.needs_allowing))
        if verdict.reads_unknown:
            account.note_needs(("source", ""))
        for name in set(verdict.reads).difference(verdict.creates) - self._created - self._read:
            self._read.add(name)
            if name[1:2] != ("INFORMATION_SCHEMA",) or name[0] not in self._created_in:
                account.note_needs(
                    ("source", display(*name[: 3 if len(self._read) <= _MAX_RELATIONS else 2]))
                )
        if may_write and not session.rules.has_own_access and ("write", "") not in account.needs:
            try:
                self._judge(session, sql, None, "read", _ANY_WAREHOUSE, OUTSIDE_SPEND, ())
            except DexRefusal as refusal:
                if refusal.code in ("not_read_only", "multiple_statements"):
                    account.note_needs(("write", ""))
        if verdict.statements > 1 and session.warehouse:
            # A batch needs the session's warehouse whatever is in it, and may keep that up throughout.
            within = verdict.warehouses if verdict.cost else ()
            return replace(verdict, cost=Cost.BILLED, warehouses=tuple(dict.fromkeys([*within, None])))
        return verdict


class Estimator:
    """Gathers the evidence for an estimate. Whatever goes wrong here, the statement still runs."""

    def __init__(self, ledger: Callable[[], Ledger], *, rationed: bool = True) -> None:
        """With `rationed`, only some of a busy task's statements have their bytes looked up."""
        self._ledger, self._rationed = ledger, rationed
        self._asked: Counter[str] = Counter()
        self._looked_up: Counter[str] = Counter()
        self._history: dict[tuple[str, str, str], list[Sample]] = {}

    def estimate(
        self, session: Session, sql: str, verdict: Verdict, size: int, node: str, now: float
    ) -> tuple[Statement, Estimate]:
        account, explaining = session.rules.account, None
        self._asked[node] += 1 if self._rationed else _STATEMENTS_PER_LOOKUP
        allowed = _LOOKUPS_AT_FIRST + self._asked[node] // _STATEMENTS_PER_LOOKUP
        if verdict.explainable and len(sql) <= _LONGEST_EXPLAINED and self._looked_up[node] < allowed:
            self._looked_up[node] += 1
            explaining = Call(account.clock, partial(_bytes, session, sql))
        writes = verdict.writes_rows or bool(verdict.creates)
        statement = Statement(fingerprint(sql), exact_hash(sql), size, None, writes, node)
        history = self._history_of(account, statement)
        try:
            statement = replace(statement, bytes=explaining.result(DEADLINE) if explaining else None)
        except Exception as error:
            log.debug("The bytes are unknown, after %s.", type(error).__name__)
        return statement, estimate(statement, history, now)

    def repeats(self, session: Session, sql: str, verdict: Verdict, statement: Statement, now: float) -> bool:
        """Whether reuse would probably have left the SQL unsent: a build with the SQL and the bytes of its last run."""
        if (session.rules.reuses and session.is_timed) or (verdict.reads and statement.bytes is None):
            return False
        last = max(self._history_of(session.rules.account, statement), key=lambda each: each.at, default=None)
        if (
            not last
            or last.killed
            or (last.statement.exact, last.statement.bytes) != (statement.exact, statement.bytes)
        ):
            return False
        build = build_in(sql, verdict, (session.database, session.schema), statement.node)
        if not build or build.kind in ("scratch", "change"):
            return False
        found = stability(tokens_of(sql)[build.body :])
        return not (
            found.doubt or found.reads_clock or (found.reads_date and last.at // 86400 != now // 86400)
        )

    def _history_of(self, account: AccountContext, statement: Statement) -> list[Sample]:
        key = (account.name, statement.fingerprint, statement.node)
        if key not in self._history:
            try:
                self._history[key] = self._ledger().history(account.name, statement)
            except Exception as error:
                log.debug("No history for the estimate: %s", error)
                return []
        return self._history[key]


def _bytes(session: Session, sql: str) -> int | None:
    """The bytes that a statement reads, by EXPLAIN or else by its tables' sizes."""
    try:
        return session.metadata.planned_bytes(sql, session.database, session.schema)
    except Exception as error:
        log.debug("EXPLAIN failed with %s; trying table sizes.", type(error).__name__)
    return catalog.stored_bytes(session.metadata, sql, session.database, session.schema)
