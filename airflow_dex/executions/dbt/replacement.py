"""Keeps one relation whole while dbt replaces it in several statements.

| dbt would | Instead |
|---|---|
| Drop a relation | The DROP waits for what dbt builds next |
| Create a table, and then fill it with a seed's rows or with more batches | The table is built beside the old one |
| Build the relation in a way that cannot be sent to another name | The old one is saved first |
| Truncate a seed's table, and commit each batch of rows | The transaction stays open |

The old relation is dropped only on proof that the new one is whole: the node's result, or the success of the one
statement that builds all of it. If something needs the new relation before that, it is put in place and the old one
is saved. A failure or a stop then puts the old one back. None of it needs a warehouse or Time Travel.
"""

from __future__ import annotations

import logging
import threading
from typing import Protocol

from airflow_dex.core.gate.session import Session
from airflow_dex.executions.dbt.invocation import Node
from airflow_dex.executions.dbt.relations import COPY, SAVED, Relations, Unfinished
from airflow_dex.executions.dbt.statements import Statement
from airflow_dex.guard import Name, display, quote

log = logging.getLogger(__name__)


class Client(Protocol):
    """One of dbt's sessions."""

    session: Session

    def run(self, sql: str) -> object:
        """Send one of the gate's statements in the session. Raises Unfinished if it fails."""

    def note_seed_loaded(self, node: Node) -> None: ...


def replaced_by(statement: Statement, node: Node, session: Session, written: set[str]) -> Name:
    """The relation whose replacement this statement begins, if any. The node has filled the `written` tables."""
    if node.is_microbatch and statement.python_model and "__dbt_tmp" not in statement.sql.lower():
        return node.relation
    name, table = statement.name, "".join(statement.name[-1:]).upper()
    if len(name) != 3 or "__DBT_" in table:
        return ()
    if not (node.builds(name) or not (node.relation or written)):  # With no manifest, it may have an alias.
        return ()
    if statement.removes:  # Once the relation is written, any DROP of it is a post-hook's.
        begins = node.id.startswith(("model.", "seed.", "test.")) and (
            table not in written or statement.verb != "drop"
        )
    elif node.is_seed:
        begins = statement.creates_table or (statement.verb == "truncate" and session.begun)
    else:
        begins = node.is_microbatch and statement.verb == "create" and "EXISTS" not in statement.words[:7]
    return name if begins else ()


class Replacement:
    """`before` and `after` go around each of the node's statements. A microbatch sends them in several sessions."""

    def __init__(self, node: Node, name: Name, client: Client, *, awaits_result: bool) -> None:
        """With `awaits_result`, dbt will tell the node's result before it starts any node that depends on it."""
        self.node, self.name, self.clients, self.awaits_result = node, name, {client}, awaits_result
        self.has_ended = False
        self._builder, self._relations = client, Relations(client.session)
        self._lock = threading.Condition()
        self._drop: Statement | None = None
        """dbt's DROP, while it waits."""
        self._copy: Name | None = None
        self._saved: Name | None = None
        self._saved_created: float | None = None
        """When the saved relation was created. That identifies the relation under any name."""
        self._rolled_back_for: Unfinished | None = None
        """Why a seed's load was rolled back without dbt's knowledge."""
        self._holds_commit = self._is_in_place = self._has_failed = self._was_read = False
        self._replaces = False
        """dbt means to replace whatever has the name, and would not fail on it."""
        self._is_new = False
        """The name was free."""
        self._is_one_transaction = False
        """A seed's load began with INSERT OVERWRITE, so its next commit is its last."""
        self._under_way = 0

    @property
    def given_up(self) -> Unfinished:
        return Unfinished(
            f"Not every batch succeeded, so this build of {display(*self.name)} is discarded whole. "
            "Run the same command again, with a budget that covers every batch."
        )

    # The node's own statements

    def before(self, statement: Statement, client: Client) -> str | None:
        """The SQL to send, after which `after` must be called. None if there turns out to be nothing to protect."""
        with self._lock:
            if self._has_failed and statement.words[0] != "USE":
                raise self.given_up
            self.clients.add(client)
            sql = None if self.has_ended else self._rewrite(statement, client)
            self._under_way += sql is not None
            return sql

    def after(self, statement: Statement, client: Client, *, ok: bool) -> None:
        with self._lock:
            self._under_way -= 1
            self._lock.notify_all()
            if not ok or self.has_ended or self._has_failed:
                return
            is_built = statement.builds(self.name)
            if is_built and not (self.node.is_seed or self.node.is_microbatch):
                self.succeed()
            elif is_built and self._saved:  # A saved relation's time tells which successor is ours.
                self._save_again(self._saved)
            elif statement.is_commit and self._copy and self._is_one_transaction and not self.awaits_result:
                self._put_in_place_for_node(client)

    def note_failure(self) -> None:
        """One of the node's statements has failed, and its transaction is rolled back."""
        with self._lock:
            self._has_failed = self.node.is_microbatch  # dbt goes on to the other batches.
            if not self._has_failed:
                self.fail()

    def _rewrite(self, statement: Statement, client: Client) -> str | None:
        if self._is_in_place:
            self._was_read = False  # Whoever read it did not wait for the node's end.
            if statement.writes_rows:
                self._check_still_in_place()
            return statement.sql
        if not (self._copy or self._holds_commit):
            return self._begin(statement, client)
        if self._holds_commit:
            if statement.is_commit:
                return "begin"  # Within a transaction, that does nothing.
            if statement.is_begin or (statement.verb, statement.name) == ("insert", self.name):
                return statement.sql
        elif (sql := self._on_copy(statement, client)) is not None:
            return sql
        self._put_in_place_for_node(client)
        return statement.sql

    def _begin(self, statement: Statement, client: Client) -> str | None:
        is_target, drop = statement.name == self.name, self._drop
        self._replaces |= statement.removes or statement.words[:3] == ("CREATE", "OR", "REPLACE")
        if is_target and statement.removes and not drop:
            self._drop = statement
            return f"drop table if exists {quote(*self._relations.spare(self.name, COPY))}"  # For its answer.
        if is_target and statement.creates_table:
            self._copy = self._relations.spare(self.name, COPY)
            if statement.copies_grants and not drop:
                self._relations.try_to_copy(self.name, self._copy, "like")
            return statement.on(quote(*self._copy))
        if not drop:
            self._holds_commit = statement.verb == "truncate"
            if not self._holds_commit:
                self._save_clone()
            return statement.sql
        # A contract's check of the columns, or a sql_header, comes between dbt's DROP and its CREATE.
        is_own = self.node.builds(self.name)
        if statement.only_looks and not statement.mentions(self.name):
            return statement.sql
        if is_own and statement.verb and not statement.mentions(self.name[-1:]):
            return statement.sql
        if is_own or statement.builds(self.name) or statement.creates_procedure:
            self._put_in_place(is_proved=False)
            return statement.sql
        self.has_ended = True
        client.run(drop.sql)  # It was a hook's.
        return None

    def _on_copy(self, statement: Statement, client: Client) -> str | None:
        """The statement, sent to the copy. None if it is no part of the build, or might miss the copy."""
        assert self._copy, "the table is being built beside the old one"
        if statement.verb in ("create", "drop"):
            is_part = "__DBT_TMP" in statement.name[-1].upper()
        elif statement.verb:
            is_part = statement.name == self.name
            if is_part and self.node.is_seed and client.session.begun:  # Its rows are too many to read.
                self._is_one_transaction |= statement.words[1] == "OVERWRITE"
                return statement.on(quote(*self._copy))
        elif statement.describes_or_grants:
            is_part = statement.mentions(self.name)
        else:
            is_part = statement.is_begin or statement.is_commit or statement.is_query_or_setting
        return statement.redirected(self.name, quote(*self._copy)) if is_part else None

    def _put_in_place_for_node(self, client: Client) -> None:
        self._lock.wait_for(lambda: not self._under_way)
        if self._copy and client.session.begun:
            client.run("commit")
        self._put_in_place(is_proved=False)
        client.note_seed_loaded(self.node)

    # Other nodes, and the end of a session

    def make_readable(self, *, is_read: bool = False) -> None:
        """Put the relation in place for somebody who may think that the node has ended, unless it plainly has not."""
        with self._lock:
            is_busy = self._under_way or (self._copy and any(each.session.begun for each in self.clients))
            if not (self.has_ended or self._has_failed or is_busy):
                self._put_in_place(is_proved=False)
                self._was_read |= is_read

    def note_reader(self) -> None:
        self._was_read = self._is_in_place

    def release(self, client: Client, *, was_stopped: bool) -> None:
        """The session goes on to another node or ends, so its transaction cannot stay open."""
        with self._lock:
            if not (self._holds_commit and client is self._builder):
                return
            try:
                self.fail() if was_stopped else self._put_in_place(is_proved=False)
            except Unfinished as error:
                self._rolled_back_for, self._holds_commit = error, False
                client.run("rollback")

    # The node's end

    def succeed(self) -> None:
        with self._lock:
            if self._has_failed:
                self.fail()
            if self.has_ended:
                return
            try:
                self._check_still_in_place()
                self._put_in_place(is_proved=True)
            except Exception:
                self.fail()
                raise
            self.has_ended = True
            self._builder.note_seed_loaded(self.node)
            if old := self._relations.find(self._saved):
                self._relations.drop(old.kind, old.name)

    def fail(self) -> None:
        """Discard the new relation, and put the old one back. What this cannot undo, the next dbt does."""
        with self._lock:
            if self.has_ended:
                return
            self.has_ended, holds_commit, self._holds_commit = True, self._holds_commit, False
            try:
                if holds_commit and self._builder.session.begun:
                    self._builder.run("rollback")
                if self._copy:
                    self._relations.drop("TABLE", self._copy)
                self._restore()
            except Exception as error:
                log.error("The failed build of %s could not be undone: %s", display(*self.name), error)

    def end_without_result(self, *, was_stopped: bool) -> None:
        with self._lock:
            if (
                self.has_ended
                or self._has_failed
                or self.awaits_result
                or (was_stopped and not self._was_read)
            ):
                self.fail()
                return
            self._put_in_place(is_proved=False)
            self.has_ended = True
            if old := self._relations.find(self._saved):
                why = f"dbt gave no result for {self.node.id}, so the earlier {display(*self.name)} is kept."
                self._relations.keep(old, self.name, why)

    # The steps in Snowflake

    def _check_still_in_place(self) -> None:
        """A dbt that cannot tell that this task runs may have put the saved relation back."""
        present = self._relations.find(self.name) if self._is_in_place and self._saved else None
        if present and present.created == self._saved_created:
            raise Unfinished(
                f"Another dbt began to build {display(*self.name)}, and put the earlier relation back. "
                "Run this node again once that dbt has ended."
            )

    def _put_in_place(self, *, is_proved: bool) -> None:
        if self._rolled_back_for:
            raise self._rolled_back_for
        if self._is_in_place:
            return
        if self._holds_commit:
            if not is_proved:
                self._save_clone()
            self._holds_commit = False
            self._builder.run("commit")
        elif self._copy:
            self._put_copy_in_place(self._copy, is_proved=is_proved)
        else:
            self._save()
        self._is_in_place = True

    def _put_copy_in_place(self, copy: Name, *, is_proved: bool) -> None:
        old = self._relations.find(self.name) if self._replaces else None
        self._copy = None  # If the swap gets no answer, that name may hold the old table.
        if old and old.kind == "TABLE" and self._relations.try_to_swap(self.name, copy):
            self._saved, self._saved_created = copy, old.created
            if not is_proved:
                self._save_again(copy)
            return
        self._copy = copy
        if old and (self._drop or old.kind == "TABLE"):  # CREATE OR REPLACE replaces no other kind.
            self._save()
        self._relations.rename("TABLE", copy, self.name)
        self._copy, self._is_new = None, not old

    def _save(self) -> None:
        """Rename the old relation. An Iceberg table that cannot be renamed is dropped, as dbt would have."""
        if not (old := self._relations.find(self.name)):
            self._is_new = True
            return
        self._saved, self._saved_created = self._relations.spare(self.name, SAVED), old.created
        if not self._relations.try_to_rename(old.kind, self.name, self._saved):
            if not old.is_iceberg:
                self._saved = None
                raise self._not_saved("rename")
            log.warning("%s cannot be renamed, so it is dropped before its node ends.", display(*self.name))
            self._saved = self._copy = None  # From here on a copy is all that there is.
            self._relations.drop(old.kind, self.name)

    def _save_clone(self) -> None:
        """Save the old table's committed rows, and leave the table where it is."""
        old, saved = self._relations.find(self.name), self._relations.spare(self.name, SAVED)
        if old and self._relations.try_to_copy(self.name, saved, "clone"):
            self._saved, clone = saved, self._relations.find(saved)
            self._saved_created = clone.created if clone else None
        elif old and (old.is_iceberg or old.is_hybrid):
            log.warning("%s cannot be cloned, so a stop could not put it back.", display(*self.name))
        elif old:
            raise self._not_saved("clone")
        self._is_in_place, self._is_new = not self._holds_commit, not old

    def _not_saved(self, step: str) -> Unfinished:
        return Unfinished(
            f"Snowflake refused to {step} {display(*self.name)}, so it stays as it was: a failed build could not "
            "have put it back. The task's log has Snowflake's error. Check that the role owns the relation and may "
            "create one of its kind in the schema, or drop the relation yourself."
        )

    def _save_again(self, saved: Name) -> None:
        new_name = self._relations.spare(self.name, SAVED)
        if new_name != saved and (old := self._relations.find(saved)):
            self._relations.rename(old.kind, saved, new_name)
            self._saved = new_name

    def _restore(self) -> None:
        old = self._relations.find(self._saved)
        new = self._relations.find(self.name) if old or self._is_new else None
        if (
            old
            and new
            and old.kind == new.kind == "TABLE"
            and self._relations.try_to_swap(self.name, old.name)
        ):
            self._relations.drop("TABLE", old.name)
        else:
            if new:
                self._relations.drop(new.kind, self.name)
            if old:
                self._relations.rename(old.kind, old.name, self.name)
        if old or self.node.is_microbatch:
            log.warning("%s did not finish, so %s is as it was before.", self.node.id, display(*self.name))
