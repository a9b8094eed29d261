"""dbt's sessions. Each of dbt's threads has one, and builds one node at a time in it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.holder import BudgetHolder
from airflow_dex.core.gate.session import Reply, Send, Session, Subject
from airflow_dex.core.policy.model import Policy
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions import connector
from airflow_dex.executions.dbt import comments, subjects
from airflow_dex.executions.dbt.increments import Increment
from airflow_dex.executions.dbt.invocation import Invocation, Node, comes_after
from airflow_dex.executions.dbt.leftovers import Leftovers
from airflow_dex.executions.dbt.replacing import Replacement, Unfinished
from airflow_dex.executions.dbt.statements import Statement

_ONLY_OF_REUSE = ({"reuse_unchanged": True}, {"reuse_unchanged": False})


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
        self.leftovers = Leftovers()
        self._holders: dict[str, BudgetHolder] = {}
        self._lock = threading.Lock()

    def add(self, session: Session, send_own: Callable[[str], Reply]) -> DbtSession:
        self.is_interrupted &= bool(self.sessions)  # A command may start dbt again.
        self.sessions.append(added := DbtSession(self, session, send_own))
        return added

    def node_ended(self, node_id: str, *, succeeded: bool) -> BudgetHolder | None:
        """For a caller that reads dbt's log. Returns the node's holder, if it has one of its own."""
        for each in list(self.sessions):
            each.leave(node_id, succeeded=succeeded)
        if holder := self._holders.get(node_id):
            self.gate.flush_soon(holder)
        return holder

    def nodes(self, policy: Policy) -> dict[str, Node]:
        with self.gate.mode(policy).ignore_errors_if_observing():
            return self.invocation.nodes() if self.invocation else {}
        self.invocation = None
        return {}

    def holder_of(self, node: Node, policy: Policy) -> BudgetHolder:
        if not (node.id and (self._charges_each_node or node.meta not in (None, *_ONLY_OF_REUSE))):
            return self.gate.holder
        budget, refusal = None, None
        try:
            with self.gate.mode(policy).warn_on_refusal():
                budget = node_budget(policy, node.id, node.meta)
        except DexRefusal as error:
            refusal = error
        with self._lock:
            if node.id not in self._holders:
                self._holders[node.id] = self.gate.node_holder(node.id, budget)
        if refusal:
            self.gate.refuse(refusal, self._holders[node.id])
        return self._holders[node.id]


class DbtSession:
    def __init__(self, all_: DbtSessions, session: Session, send_own: Callable[[str], Reply]) -> None:
        self._all, self._gate, self._session = all_, all_.gate, session
        self._send: Send = lambda sql, _: send_own(sql)
        self._policy, self._node, self._holder = session.rules.account.policy, Node(), all_.gate.holder
        self._replacement = Replacement(session, self._run, self._try)
        self._increment = Increment(session, self._run)
        self._subject, self._has_inserted = subjects.other_than_a_build(self._node), False
        self._lock = threading.RLock()

    def execute(self, sql: str, send: Send, how: connector.RequestOptions) -> None:
        node_id, sql = comments.read(sql)
        statement = Statement.read(sql)
        last = self._node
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
        run = partial(connector.execute_for_dbt, self._gate, self._session, holder=self._holder, how=how)
        if not (self._session.is_timed and self._all.builds) or how.describe_only:
            run(sql, send, node=self._node.id)
            return
        self._all.is_interrupted |= statement.words[:2] == ("SELECT", "SYSTEM$CANCEL_ALL_QUERIES")
        is_first = self._node != last and not self._node.id.startswith("seed.")
        answers: list[dict[str, Any]] = []

        def send_and_keep(sql: str, is_clients: bool) -> Reply:
            reply = send(sql, is_clients)
            answers.extend([reply.data] if is_clients else ())
            return reply

        try:
            for other in list(self._all.sessions):
                if other._node != self._node and not self._all.is_interrupted:
                    is_later = partial(self._comes_after, other._node)
                    other._replacement.before_another_node(statement, is_later, is_first=is_first)
            if not self._session.begun:
                self._all.leftovers.before(statement, self._node, self._try)
            self._increment.before(statement, self._node)
            if not run(self._replacement.before(statement, self._node), send_and_keep, node=self._node.id):
                if not statement.only_looks:  # dbt goes on after a DESCRIBE of what is not there.
                    self._undo(succeeded=False)
                return
            self._replacement.after(statement)
            if statement.words[:3] == ("SHOW", "OBJECTS", "IN"):
                self._all.leftovers.note_listing(answers[-1], self._try)
            self._has_inserted |= statement.verb == "insert" and how.subject.seed is not None
            if self._has_inserted and statement.is_commit and not self._replacement.is_loading:
                self._session.reuse.seed_loaded()
            if statement.verb == "create":  # It may have been built under another name.
                self._gate.guard.allow_created([statement.name])
        except Exception:
            self._undo(succeeded=False)
            raise

    def leave(self, node_id: str, *, succeeded: bool) -> None:
        if self._node.id != node_id:  # Without the lock, which another node's last steps may hold.
            return
        with self._lock:
            if self._node.id == node_id and self._replacement.is_undecided:
                self._enter(Node(), succeeded=succeeded)

    def end(self, *, in_order: bool) -> None:
        """Unless it is `in_order`, dbt may have died in the middle of its node."""
        self._all.sessions.remove(self)
        was_stopped = self._all.is_interrupted or self._gate.stopping or self._gate.time_left() < 1
        self._enter(Node(), succeeded=in_order and not was_stopped)

    def _comes_after(self, other: Node) -> bool | None:
        return comes_after(self._all.nodes(self._policy), self._node.id, other.id)

    def _node_of(self, node_id: str, statement: Statement) -> Node:
        """dbt 2 leaves the comment off a seed's rows, and off statements that need no warehouse."""
        if not self._all.builds:
            return Node()
        if node_id:
            return self._all.nodes(self._policy).get(node_id) or Node(node_id)
        if statement.verb == "insert" and statement.name != self._node.relation:
            seeds = (node for node in self._all.nodes(self._policy).values() if node.id.startswith("seed."))
            if seed := next((node for node in seeds if node.relation == statement.name), None):
                return seed
        is_bare = not statement.sql.rstrip("; \n").endswith("*/") and not statement.sql.startswith("/*")
        return (
            self._node if is_bare and statement.words[0] in ("INSERT", "BEGIN", "COMMIT", "SHOW") else Node()
        )

    def _enter(self, node: Node, *, succeeded: bool = True) -> None:
        with self._lock:
            if node == self._node:
                return
            try:
                if succeeded and not self._all.is_interrupted:
                    if node.id:  # An increment that is still open when its session ends was cut short.
                        self._increment.finish()
                    self._replacement.finish()
            finally:
                self._undo(succeeded=True)
                if self._holder is not self._gate.holder:
                    self._gate.flush_soon(self._holder)
                self._node, self._holder = node, self._all.holder_of(node, self._policy)
                self._subject = self._subject_of(node)

    def _undo(self, *, succeeded: bool) -> None:
        self._increment.reset()
        self._replacement.undo()
        self._session.reuse.node_ended(succeeded=succeeded)
        self._has_inserted = False

    def _subject_of(self, node: Node) -> Subject:
        if not self._session.reuse.wants(subjects.wanted_by(node)):
            return subjects.other_than_a_build(node)
        return subjects.of_node(node, self._all.invocation, is_full_refresh=self._all.is_full_refresh)

    def _for_reuse(self, statement: Statement, how: connector.RequestOptions) -> connector.RequestOptions:
        if self._subject.wanted is False:
            return how._replace(subject=self._subject)
        if how.only_describe and subjects.only_wants_columns(statement):
            how.only_describe()
            return how._replace(describe_only=True)
        return how._replace(subject=subjects.of_statement(self._subject, self._node, statement))

    def _allow_what_is_built(self) -> None:
        """The project may read every relation that it builds."""
        if (self._session.rules.sources or self._node.id) and not self._all.knows_relations:
            self._gate.guard.allow_created(node.relation for node in self._all.nodes(self._policy).values())
            self._all.knows_relations = True

    def _try(self, sql: str) -> Reply:
        """One of the gate's own steps. They need no warehouse, so no budget can stop them."""
        return connector.execute_own(self._gate, self._session, sql, self._send, self._holder)

    def _run(self, sql: str) -> Reply:
        if not (reply := self._try(sql)).ok:
            self._session.roll_back(self._send)
            raise Unfinished(f"`{sql}` failed: {reply.message}")
        return reply


def node_budget(policy: Policy, node: str, meta: Any) -> Amount | None:
    """`meta` is the node's `meta.dex`."""
    if meta is None:
        return None
    is_known = isinstance(meta, dict) and meta and meta.keys() <= {"budget", "reuse_unchanged"}
    if not (is_known and isinstance(meta.get("reuse_unchanged", False), bool)):
        raise DexRefusal(
            "policy_invalid",
            f"{node}: write meta.dex as {{budget: 10m}}, {{reuse_unchanged: true}}, or both.",
        )
    return policy.budget_of(meta.get("budget"), f"{node}: meta.dex.budget")
