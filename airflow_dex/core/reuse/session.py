"""One session's requests, as reuse follows them.

Each statement is judged by itself: it is left unsent only if it would leave everything as it is. So any mix of sent
and unsent statements gives what sending them all would.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from airflow_dex.core.gate.holder import BudgetHolder
from airflow_dex.core.gate.session import MAX_TIMEOUT, Reply, Reuse, ReuseDecision, Send, Session
from airflow_dex.core.gate.subject import Definition, Subject
from airflow_dex.core.gate.work import Reservation
from airflow_dex.core.ledger.builds import Key
from airflow_dex.core.reuse import answers, revisions
from airflow_dex.core.reuse.age import WRITES_ROWS, Age
from airflow_dex.core.reuse.attempt import CHANGED_ROWS, FAILED, Attempt, key_of_table
from airflow_dex.core.reuse.reading import Reader
from airflow_dex.core.reuse.task import TaskReuse
from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Cost, Verdict, display, fingerprint, lexer, quote
from airflow_dex.guard.builds import Build, build_in

log = logging.getLogger(__name__)

_MAX_ALIKE = 20
"""Of the statements in a task that differ only in their literals, later ones are just sent."""

_COMMITS_WITHIN = 600.0
"""Seconds after its statement's timeout for which DML still counts as building, since its commit comes later."""

_A_QUERY = Verdict(Cost.LIGHT)
_ROLLBACK = Verdict(Cost.FREE, transaction="end")


class OwnStatements(Protocol):
    """Runs the gate's SQL in a client's session."""

    last_id: str

    def rows(self, sql: str) -> list[Row]: ...
    def result(self, query_id: str) -> list[Row]: ...


class SessionReuse(Reuse):
    def __init__(self, task: TaskReuse, session: Session, own: OwnStatements) -> None:
        self._task, self._session, self._own, self._clock = task, session, own, task.gate.clock
        self._reader = Reader(self._ask, self._ask_for_tokens)
        self._holder, self._requests = task.gate.holder, 0
        self._lock = self._clock.new_lock()
        self._writes: list[_Decision] = []
        """The writes that are under way, or belong to the open transaction."""
        self._of_node: list[Attempt] = []
        self._seed: Attempt | None = None
        self._is_seed_loaded = self._has_async_write = False
        self._node_has_written = False
        """True if the dbt node has written rows besides those of its build."""
        self._keep_revision: Callable[[], None] | None = None

    def wants(self, subject: Subject) -> bool:
        return bool(subject.freshness) or self._follows_inputs(subject)

    def _follows_inputs(self, subject: Subject) -> bool:
        return self._session.rules.reuses if subject.wanted is None else subject.wanted

    def decide(self, sql: str, verdict: Verdict, holder: BudgetHolder, subject: Subject) -> ReuseDecision:
        verb = _first_word(sql)
        decision = _Decision(self, sql, verdict, verb, subject.node)
        with self._lock:
            self._holder, self._requests = holder, 0
            if not self._is_in_transaction:
                self._end_transaction(committed=False)
            elif verdict.transaction == "end" and not decision.has_steps:
                self._roll_back_if_nothing_changed()
            has_written = self._has_async_write or not all(each.changed_nothing for each in self._writes)
            is_unknown = verdict.cost is Cost.BILLED and verb not in ("SELECT", "WITH", "(", "CREATE")
            if verdict.writes_rows or decision.has_steps or is_unknown:
                self._writes.append(decision)
            if self.wants(subject) and not self._task.gate.stopping:
                decision.attempt = self._attempt(sql, verdict, subject, has_written=has_written)
            may_write = (
                verdict.writes_rows
                or verdict.runs_code
                or is_unknown
                or (verb == "CREATE" and verdict.cost is Cost.BILLED)
            )
            if subject.node and may_write and not decision.attempt:
                self._note_other_write()
        return decision

    def _note_other_write(self) -> None:
        """Note that a hook or a macro of the dbt node writes rows."""
        self._node_has_written = True
        if self._seed and self._seed.why and not self._is_seed_loaded:  # It is still under a temporary name.
            self._is_seed_loaded = True
            self._seed.finish("a hook wrote rows before its last load could be recorded")
        for attempt in self._of_node:
            attempt.note_other_write()

    def note_definition(self, definition: Definition) -> None:
        try:
            account = self._session.rules.account.name
            self._keep_revision = revisions.begin(self._task.database, account, self._clock.now(), definition)
        except DexRefusal as error:
            log.warning("The ledger was not told how %s is defined: %s", display(*definition.relation), error)

    def relation_written(self) -> None:
        keep, self._keep_revision = self._keep_revision, None
        if keep:
            keep()

    def seed_loaded(self) -> None:
        if (seed := self._seed) and not self._is_seed_loaded:
            self._is_seed_loaded = True
            if seed.why:
                seed.finish()

    def node_ended(self, *, succeeded: bool) -> None:
        for attempt in self._of_node:
            if not succeeded:
                attempt.finish(FAILED)
            elif attempt is self._seed and attempt.why and not self._is_seed_loaded:
                attempt.finish("the end of its last load could not be told")
        self._of_node, self._seed, self._is_seed_loaded = [], None, False
        self._node_has_written, self._keep_revision = False, None

    # Deciding

    def _attempt(self, sql: str, verdict: Verdict, subject: Subject, *, has_written: bool) -> Attempt | None:
        session = self._session
        build: Build | None
        if subject.seed:
            if self._seed:
                return None if self._is_seed_loaded else self._seed
            build = Build("seed", subject.seed[0])
        else:
            build = build_in(sql, verdict, (session.database, session.schema), subject.node)
        if not (build and (key := self._key(build, sql, subject))):
            return None
        attempt, doubt = Attempt(self._task, session, self._reader, key, build, subject), subject.doubt
        attempt.follows_inputs = self._follows_inputs(subject)
        if subject.freshness:
            attempt.age = Age(self._task, self._reader, key.account, build.target, subject.freshness)
            attempt.age.obstacle = attempt.age.obstacle or (WRITES_ROWS if self._node_has_written else "")
        if has_written or (build.kind in ("table", "scratch") and self._is_in_transaction):
            doubt = "it is part of a transaction that has other work in it"
        elif "__DEX_" in "".join(build.target[-1:]):
            doubt = "dbt drops it first"
        if build.kind == "scratch":
            self._reader.temporary.add(build.target)
        attempt.decide(sql, verdict, doubt)
        if build.kind == "scratch" and not attempt.why:
            attempt.why = self._make_empty(sql, build)
        if subject.node:
            self._of_node.append(attempt)
        self._seed = attempt if subject.seed else None
        self._report(attempt)
        return attempt

    def _key(self, build: Build, sql: str, subject: Subject) -> Key | None:
        account, task_key = self._session.rules.account.name, self._task.gate.task_key
        if build.replaces:
            *schema, table = build.target  # A copy of dbt's table has a new name in each run.
            return Key(account, key_of_table((*schema, "".join(table.partition("__DEX_")[:2]))))
        whose = subject.node or f"{task_key.dag_id} {task_key.task_id} {task_key.map_index}"
        self._task.sent[shape := f"{build.kind} {whose} {fingerprint(sql)}"] += 1
        count = self._task.sent[shape]
        return Key(account, f"{shape} {count}") if count <= _MAX_ALIKE else None

    def _make_empty(self, sql: str, build: Build) -> str:
        """Makes the temporary table that a query with no rows would. Returns why it could not, if so."""
        matches = lexer.pattern("").finditer(sql)
        query = sql[[next(matches) for _ in range(build.body + 1)][-1].end() :]
        # A view's names resolve in its own schema, and the query's in the session's.
        place = (self._session.database, self._session.schema) if self._session.schema else build.target[:2]
        view = quote(*map(str, place), f"{build.target[-1]}__DEX_EMPTY")
        replace_it = "or replace " if lexer.tokenize(sql[:2000])[1:2] == ["OR"] else ""
        try:
            self._ask(f"create or replace temporary view {view} as {query}")
            try:
                self._ask(f"create {replace_it}temporary table {quote(*build.target)} like {view}")
            finally:
                with suppress(Exception):
                    self._ask(f"drop view {view}")
        except Exception as error:
            log.info("No empty table could be made: %s", error)
            return "its temporary table could not be made without a warehouse"
        return ""

    def _report(self, attempt: Attempt) -> None:
        name = attempt.subject.node or display(*attempt.build.target)
        old = attempt.record.fresh if attempt.record else None
        age = attempt.age.after(old, is_built=bool(attempt.why)) if attempt.age else None
        if attempt.why:
            self._task.note_built(self._holder, name, attempt.why, self._requests, age)
            return
        assert attempt.record, "only what is on record is reused"
        self._task.note_reused(
            self._holder, name, attempt.subject.node, attempt.record, self._requests + 1, age
        )
        self._follow_grants(attempt)

    def _follow_grants(self, attempt: Attempt) -> None:
        if attempt.build.revokes and attempt.subject.steady and attempt.record:
            self._task.follow_grants(
                attempt.key, attempt.build.target, attempt.record, attempt.subject.steady
            )

    # After a request

    def _ended(self, decision: _Decision, reply: Reply | None) -> None:
        with self._lock:
            session, ok = self._session, bool(reply and reply.ok and not reply.running)
            self._has_async_write |= bool(reply and reply.running and decision in self._writes)
            if not (reply and reply.ok) and self._writes and decision not in self._writes:
                self._writes.append(decision)  # Snowflake may have rolled the transaction back with it.
            if decision.has_steps or _changes_settings(decision):
                self._reader.forget_settings()
            if ok and decision.verb == "GRANT" and not decision.has_steps:
                self._task.note_grant(decision.sql, (session.database, session.schema), decision.node)
            if (attempt := decision.attempt) and attempt.why and decision.was_sent:
                if reply and ok:
                    self._built(decision, attempt, reply)
                else:
                    attempt.finish(FAILED)
            if not self._is_in_transaction:
                # DDL commits too, but may have changed the target by the time that it is read.
                self._end_transaction(committed=ok and (decision.verb == "COMMIT" or decision.awaits_commit))
            elif decision in self._writes and decision.is_other_work:
                # One of these says all that is needed, however long the transaction is.
                self._writes = [each for each in self._writes if each is decision or not each.is_other_work]

    def _built(self, decision: _Decision, attempt: Attempt, reply: Reply) -> None:
        kind, counts = attempt.build.kind, answers.counts_in(reply.data)
        attempt.type_id = int(reply.data.get("statementTypeId") or 0)
        attempt.stats = answers.stats_in(reply.data) if kind != "seed" else {}
        changed_no_row = kind == "change" and counts is not None and not any(counts.values())
        # A statement in doubt may have read a stream, whose offset only a commit moves on.
        decision.changed_nothing = changed_no_row and not attempt.is_in_doubt
        if kind in ("table", "overwrite", "change") and not changed_no_row:
            self._task.written[attempt.build.target] = self._clock.now()
        if kind == "seed":
            if decision.verb == "INSERT":
                attempt.counts = {name: attempt.counts.get(name, 0) + n for name, n in (counts or {}).items()}
        elif kind == "test":
            attempt.finish(
                "" if self._has_passed(reply.query_id) else "it failed, warned or found rows last time"
            )
        elif kind in ("table", "scratch"):
            attempt.finish()
            self._follow_grants(attempt)
        elif decision.changed_nothing or (kind == "overwrite" and counts):
            attempt.counts, decision.awaits_commit = counts or {}, True
        else:
            attempt.finish("" if changed_no_row else CHANGED_ROWS)

    def _has_passed(self, query_id: str) -> bool:
        with suppress(Exception):
            return answers.has_passed(self._own.result(query_id))
        return False

    # Transactions

    @property
    def _is_in_transaction(self) -> bool:
        return self._session.begun or self._session.uncommitted

    def _roll_back_if_nothing_changed(self) -> None:
        """A commit might move the tables' tokens, and then no later run could tell that nothing had changed."""
        writes = self._writes
        is_all_known = not (self._session.may_be_open or self._has_async_write)
        if (
            is_all_known
            and all(each.changed_nothing for each in writes)
            and any(each.was_sent for each in writes)
        ):
            with suppress(Exception):
                self._own.rows("rollback")
                self._session.note("rollback", _ROLLBACK, Reply(True, self._own.last_id), by_client=False)
                self._end_transaction(committed=True)

    def _end_transaction(self, *, committed: bool) -> None:
        ended = [each for each in self._writes if each.has_ended]
        self._writes = [each for each in self._writes if not each.has_ended]
        changing = [each for each in (*ended, *self._writes) if not each.changed_nothing]
        for decision in ended:
            if decision.attempt and decision.awaits_commit:
                is_alone = changing in ([], [decision])
                decision.attempt.finish(
                    "" if committed and is_alone else "its transaction had other work, or failed"
                )

    # Its own statements

    def _ask(self, sql: str) -> list[Row]:
        self._requests += 1
        try:
            return self._own.rows(sql)
        finally:
            self._session.last_queries.note(self._own.last_id, by_client=False)

    def _ask_for_tokens(self, sql: str) -> list[Row]:
        session, sent, rows = self._session, self._clock.now(), self._ask(sql)
        ran = (sent, self._clock.now())
        self._task.token_cost.check(
            session.rules.account, session.warehouse, self._holder, sql, self._own.last_id, ran
        )
        return rows


class _Decision(ReuseDecision):
    def __init__(self, reuse: SessionReuse, sql: str, verdict: Verdict, verb: str, node: str) -> None:
        self._reuse, self.sql, self.verdict, self.verb, self.node = reuse, sql, verdict, verb, node
        self.has_steps = verdict.has_steps or verdict.has_chain
        self.attempt: Attempt | None = None
        self.was_sent = self.has_ended = self.changed_nothing = self.awaits_commit = False

    @property
    def is_other_work(self) -> bool:
        """True if the request may have changed rows, and is no build that waits for the commit."""
        return self.has_ended and not (self.changed_nothing or self.awaits_commit)

    def answer(self, send: Send) -> Reply | None:
        if not (attempt := self.attempt) or attempt.why or not (record := attempt.record):
            return None
        reply = send(sql := answers.stand_in(record, attempt.build.target), True)
        if reply.ok:
            answers.make_like_build(reply.data, record)
        attempt.session.note(sql, _A_QUERY, reply)
        self.changed_nothing = True
        return reply

    def begin(self, reservation: Reservation) -> None:
        self.was_sent = True
        if attempt := self.attempt:
            seconds = reservation.timeout or attempt.session.timeout or MAX_TIMEOUT
            attempt.begin(seconds + _COMMITS_WITHIN * (attempt.build.kind != "table") + 60)

    def end(self, reply: Reply | None, seconds: float = 0.0) -> None:
        self.has_ended = True
        if self.attempt:
            self.attempt.seconds += seconds
        self._reuse._ended(self, reply)


def _first_word(sql: str) -> str:
    match = lexer.pattern("").match(sql)
    return match[1].upper() if match else ""


def _changes_settings(decision: _Decision) -> bool:
    """True if the request may set a future grant, or a parameter other than the tag."""
    if decision.verb in ("GRANT", "REVOKE"):
        return "FUTURE" in lexer.tokenize(decision.sql)
    tokens = lexer.tokenize(decision.sql) if decision.verb == "ALTER" else []
    is_tag = tokens[3:4] == ["QUERY_TAG"] and len([token for token in tokens if token != ";"]) in (4, 6)
    return tokens[1:2] in (["SESSION"], ["USER"], ["ACCOUNT"]) and not (is_tag and "," not in tokens)
