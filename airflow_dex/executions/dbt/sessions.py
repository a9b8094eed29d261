"""dbt's sessions. Each of dbt's threads has one, and builds one node at a time in it."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.holder import BudgetHolder
from airflow_dex.core.gate.session import Reply, Send, Session
from airflow_dex.core.gate.subject import Subject
from airflow_dex.core.policy.model import Policy
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions import connector
from airflow_dex.executions.dbt import comments, subjects
from airflow_dex.executions.dbt.increments import Increment
from airflow_dex.executions.dbt.invocation import Invocation, Node, comes_after, nodes_of
from airflow_dex.executions.dbt.leftovers import Leftovers
from airflow_dex.executions.dbt.relations import Relations, Unfinished
from airflow_dex.executions.dbt.replacement import Replacement
from airflow_dex.executions.dbt.replacements import Replacements
from airflow_dex.executions.dbt.statements import Statement

if TYPE_CHECKING:
    from airflow_dex.executions.dbt.discovery import FoundDbt

log = logging.getLogger(__name__)


class DbtSessions:
    def __init__(self, gate: Gate, *, charges_each_node: bool = False, builds: bool = True) -> None:
        """A node is charged by itself if it has a budget of its own, or with `charges_each_node`.

        For a dbt that `builds` nothing, a node's own budget adds nothing, and its history stays as it is.
        """
        self.gate, self._charges_each_node, self.builds = gate, charges_each_node, builds
        self.invocation: Invocation | None = None
        """Known where the task itself starts dbt. Without it, nodes have no budgets of their own."""
        self.is_full_refresh = False
        self.sessions: list[DbtSession] = []
        self.is_interrupted = False
        """dbt has begun to cancel its own statements, as it does on Ctrl-C."""
        self.knows_relations = False
        self.replacements, self.leftovers = Replacements(), Leftovers()
        self.failure: Exception | None = None
        """Why a relation could not be put in place, when dbt could no longer be told."""
        self._holders: dict[str, BudgetHolder] = {}
        self._found: list[FoundDbt] = []
        self._lock, self._finding = threading.Lock(), threading.Lock()

    def add(self, session: Session, send_own: Callable[[str], Reply]) -> DbtSession:
        with (
            self._finding
        ):  # A command may start dbt again, which must find the earlier one's tables settled.
            for found in [each for each in self._found if not each.process.is_running()]:
                self._end_those_of(found)
        self.is_interrupted &= bool(self.sessions)
        self.sessions.append(added := DbtSession(self, session, send_own))
        return added

    @property
    def was_stopped(self) -> bool:
        return self.is_interrupted or self.gate.stopping or self.gate.time_left() < 1

    def take_report(self, status: str, manifest: Mapping[str, Any]) -> None:
        """Take the plugin's word that a node starts or has ended. Raises Unfinished if the node must fail after all."""
        [node] = nodes_of(manifest).values()
        if status == "started":
            self.replacements.note_start(node)
            return
        self.replacements.end(node.id, node.relation, succeeded=status == "success")
        for each in list(self.sessions):
            each.end_increment(node, succeeded=status == "success")

    def read_results(self) -> None:
        """Read dbt's results. Call this once the task's own dbt has ended, while its project is still there."""
        if self.invocation and (unproved := self.replacements.open):
            self._end_by(self.invocation.statuses(), unproved)

    def close(self) -> None:
        """End the replacements for which no result has come. Every session has ended."""
        for found in list(self._found):
            self._end_those_of(found)
        self._end_by({}, self.replacements.open)

    def _end_those_of(self, found: FoundDbt) -> None:
        self._found.remove(found)
        theirs = [r for r in self.replacements.open if not r.clients.isdisjoint(found.sessions)]
        self._end_by(found.invocation.statuses() if theirs else {}, theirs)

    def _end_by(self, statuses: Mapping[str, str], replacements: list[Replacement]) -> None:
        for each in replacements:
            with self.keeping_failure():
                if (status := statuses.get(each.node.id)) is None:
                    each.end_without_result(was_stopped=self.was_stopped)
                else:
                    each.succeed() if status == "success" else each.fail()

    @contextmanager
    def keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.error("dbt's last write could not be completed: %s", error)
            self.failure = self.failure or error

    def node_ended(self, node_id: str, *, succeeded: bool) -> BudgetHolder | None:
        """Note an end that dbt has logged. Returns the node's holder, if it has one of its own."""
        with self.keeping_failure():
            self.replacements.note_logged_end(node_id, succeeded=succeeded)
        if holder := self._holders.get(node_id):
            self.gate.flush_soon(holder)
        return holder

    def nodes(self, policy: Policy) -> dict[str, Node]:
        with self.gate.mode(policy).ignore_errors_if_observing():
            return self.invocation.nodes() if self.invocation else {}
        self.invocation = None
        return {}

    def find_nodes(self, asking: DbtSession) -> dict[str, Node]:
        """The nodes of the dbt that a command is running now."""
        from airflow_dex.executions.dbt.discovery import find_dbt  # A container has no psutil.

        with self._finding:
            if not (found := find_dbt(self._found)):
                return {}
            self._found += [] if found in self._found else [found]
            found.sessions.add(asking)
            return found.nodes

    def holder_of(self, node: Node, policy: Policy) -> BudgetHolder:
        budget, refusal = None, None
        try:
            with self.gate.mode(policy).warn_on_refusal():
                budget = node.settings.budget_under(policy)
        except DexRefusal as error:
            refusal = error
        if not (node.id and (self._charges_each_node or budget or refusal)):
            return self.gate.holder
        with self._lock:
            if node.id not in self._holders:
                self._holders[node.id] = self.gate.node_holder(node.id, budget)
        if refusal:
            self._holders[node.id].refuse(refusal)
        return self._holders[node.id]


class DbtSession:
    def __init__(self, all_: DbtSessions, session: Session, send_own: Callable[[str], Reply]) -> None:
        self._all, self._gate, self.session = all_, all_.gate, session
        self._send: Send = lambda sql, _: send_own(sql)
        self._policy, self._node, self._holder = session.rules.account.policy, Node(), all_.gate.holder
        self._written: set[str] = set()
        """The tables that the node has filled so far, without their schemas."""
        self._increment = Increment(session, self.run)
        self._subject, self._has_inserted = subjects.other_than_a_build(self._node), False

    def execute(self, sql: str, send: Send, how: connector.RequestOptions) -> None:
        node_id, sql = comments.read(sql)
        statement = Statement.read(sql, (self.session.database, self.session.schema))
        try:
            self._enter(self._node_of(node_id, statement))
            self._allow_what_is_built()
        except DexRefusal as refusal:
            raise self._gate.refuse(refusal) from None
        if self._holder.refusal and self._holder.refusal.code == "policy_invalid":
            raise self._holder.refusal
        if (
            self._holder.refusal
            and self._all.builds
            and (not self._node.id or "-on-run-end-" in self._node.id)
        ):
            how = how._replace(is_cleanup=True)
        how = self._for_reuse(statement, how)
        run = partial(connector.execute_for_dbt, self._gate, self.session, holder=self._holder, how=how)
        if not (self.session.is_timed and self._all.builds) or how.describe_only:
            run(sql, send, node=self._node.id)
            return
        self._all.is_interrupted |= statement.words[:2] == ("SELECT", "SYSTEM$CANCEL_ALL_QUERIES")
        try:
            if not self._all.is_interrupted:
                self._all.replacements.before_other_nodes(statement, self._node, self._comes_after)
            self._all.leftovers.before(statement, self._node, Relations(self.session))
            ok = self._protect(statement, partial(run, node=self._node.id), send)
            # dbt goes on after a DESCRIBE or a SHOW of what is not there.
            if not ok and statement.words[0] not in ("DESCRIBE", "DESC", "SHOW"):
                self._note_failure()
        except Exception:
            self._note_failure()
            raise

    def _protect(self, statement: Statement, run: Callable[[str, Send], bool], send: Send) -> bool:
        """Run one of dbt's statements so that no stop can leave a table half written. Returns whether it succeeded."""
        answers: list[dict[str, Any]] = []

        def send_and_keep(sql: str, is_clients: bool) -> Reply:
            reply = send(sql, is_clients)
            answers.extend([reply.data] if is_clients else ())
            return reply

        sql, replacement = self._all.replacements.rewrite(statement, self._node, self, self._written)
        ok = False
        try:
            self._increment.before(statement, self._node)
            ok = run(sql, send_and_keep)
        finally:
            if replacement:
                replacement.after(statement, self, ok=ok)
        if not ok:
            return False
        if statement.words[:3] == ("SHOW", "OBJECTS", "IN"):
            has_ended = partial(self._gate.tries.has_ended, self.session.rules.account)
            self._all.leftovers.note_listing(answers[-1], self._try, Relations(self.session), has_ended)
        if statement.verb in ("create", "insert"):
            self._written.add(statement.name[-1].upper().partition("__DBT_")[0])
        elif python_model := statement.python_model:
            self._written.add(python_model)
        if statement.verb == "create":  # It may have been built under another name.
            self._gate.guard.allow_created([statement.name])
        self._has_inserted |= statement.verb == "insert" and self._is_load(statement)
        if self._writes_relation(statement):
            self.session.reuse.relation_written()
        if statement.is_commit and self._has_inserted:
            self._subject = subjects.other_than_a_build(self._node)  # What follows a seed's load is a hook.
            if not replacement:
                self.note_seed_loaded(self._node)
        return True

    def _writes_relation(self, statement: Statement) -> bool:
        """An increment's new rows are a change in the data, so any of its writes will do."""
        if self._node.is_seed:
            return statement.is_commit and bool(self._written)
        if self._node.is_incremental or self._node.id.startswith("snapshot."):
            return statement.writes_rows or statement.builds(self._node.relation)
        return statement.builds(self._node.relation)

    def _is_load(self, statement: Statement) -> bool:
        return subjects.of_statement(self._subject, self._node, statement).seed is not None

    def note_seed_loaded(self, node: Node) -> None:
        if self._has_inserted and self._node.id == node.id:
            self.session.reuse.seed_loaded()

    def end_increment(self, node: Node, *, succeeded: bool) -> None:
        """Close the transaction of a node that has ended, where a custom materialization has left it open."""
        if self._increment.is_open and (self._node.id, self._node.relation) == (node.id, node.relation):
            self._increment.finish() if succeeded else self.session.roll_back(self._send)

    def end(self, *, in_order: bool) -> None:
        """End the session. Unless that is `in_order`, dbt may have died in the middle of its node."""
        self._all.sessions.remove(self)
        was_stopped = self._all.was_stopped or not in_order
        replacement = self._all.replacements.of(self._node, self)
        self._enter(Node(), was_stopped=was_stopped)
        if replacement and not (was_stopped or replacement.awaits_result):
            replacement.make_readable()

    def _comes_after(self, other: Node) -> bool | None:
        return comes_after(self._all.nodes(self._policy), self._node.id, other.id)

    @cached_property
    def _found_nodes(self) -> dict[str, Node]:
        return self._all.find_nodes(self) if self.session.is_timed and not self._all.invocation else {}

    def _node_of(self, node_id: str, statement: Statement) -> Node:
        """dbt 2 leaves the comment off a seed's rows, and off statements that need no warehouse."""
        if not self._all.builds:
            return Node()
        if node_id:
            known = self._all.nodes(self._policy).get(node_id) or self._all.replacements.announced(node_id)
            if not known and node_id.startswith(("model.", "seed.")):
                known = self._found_nodes.get(node_id)
            return known or Node(node_id)
        if statement.verb == "insert" and statement.name != self._node.relation:
            seeds = (node for node in self._all.nodes(self._policy).values() if node.id.startswith("seed."))
            if seed := next((node for node in seeds if node.relation == statement.name), None):
                return seed
        is_bare = not statement.sql.rstrip("; \n").endswith("*/") and not statement.sql.startswith("/*")
        return (
            self._node if is_bare and statement.words[0] in ("INSERT", "BEGIN", "COMMIT", "SHOW") else Node()
        )

    def _enter(self, node: Node, *, was_stopped: bool = False) -> None:
        if node.id == self._node.id:
            self._node = node
            return
        was_stopped |= self._all.is_interrupted
        try:
            # An increment that is still open when its session ends was cut short.
            if node.id and not was_stopped:
                self._increment.finish()
            if replacement := self._all.replacements.of(self._node, self):
                replacement.release(self, was_stopped=was_stopped)
        finally:
            self._forget_node(succeeded=True)
            if self._holder is not self._gate.holder:
                self._gate.flush_soon(self._holder)
            self._node, self._holder = node, self._all.holder_of(node, self._policy)
            self._subject = self._subject_of(node)
            self._note_definition(node)

    def _note_failure(self) -> None:
        self.session.roll_back(self._send)
        if replacement := self._all.replacements.of(self._node, self):
            replacement.note_failure()
        self._forget_node(succeeded=False)

    def _forget_node(self, *, succeeded: bool) -> None:
        self._increment.reset()
        self.session.reuse.node_ended(succeeded=succeeded)
        self._has_inserted, self._written = False, set()

    def _subject_of(self, node: Node) -> Subject:
        if not self.session.reuse.wants(
            subject := subjects.wanted_by(node, self._policy.snowflake.fresh_for)
        ):
            return subjects.other_than_a_build(node)
        return subjects.of_node(
            subject, node, self._all.invocation, is_full_refresh=self._all.is_full_refresh
        )

    def _note_definition(self, node: Node) -> None:
        invocation, is_full_refresh = self._all.invocation, self._all.is_full_refresh
        if not (node.is_declared and invocation and self.session.is_timed):
            return
        is_needed = self.session.rules.has_freshness_targets() or invocation.has_freshness_targets
        if is_needed and (found := subjects.definition_of(node, invocation, is_full_refresh=is_full_refresh)):
            self.session.reuse.note_definition(found)

    def _for_reuse(self, statement: Statement, how: connector.RequestOptions) -> connector.RequestOptions:
        if not self.session.reuse.wants(self._subject):
            return how._replace(subject=self._subject)
        if how.only_describe and subjects.only_wants_columns(statement):
            how.only_describe()
            return how._replace(describe_only=True)
        return how._replace(subject=subjects.of_statement(self._subject, self._node, statement))

    def _allow_what_is_built(self) -> None:
        """The project may read every relation that it builds."""
        if (self.session.rules.sources or self._node.id) and not self._all.knows_relations:
            self._gate.guard.allow_created(node.relation for node in self._all.nodes(self._policy).values())
            self._all.knows_relations = True

    def _try(self, sql: str) -> Reply:
        """One of the gate's own steps. They need no warehouse, so no budget can stop them."""
        return connector.execute_own(self._gate, self.session, sql, self._send, self._holder)

    def run(self, sql: str) -> Reply:
        if not (reply := self._try(sql)).ok:
            self.session.roll_back(self._send)
            raise Unfinished(f"`{sql}` failed: {reply.message}")
        return reply
