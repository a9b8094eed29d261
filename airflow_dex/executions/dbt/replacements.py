"""The replacements that are under way, and the proofs that end them.

dbt 1 tells each node's result through our plugin, before it starts the nodes that depend on it. Of any other dbt, the
proxy learns from such a node's first statement, from the log, or from run_results.json.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from airflow_dex.executions.dbt.invocation import Node
from airflow_dex.executions.dbt.relations import Unfinished
from airflow_dex.executions.dbt.replacement import Client, Replacement, replaced_by
from airflow_dex.executions.dbt.statements import Statement
from airflow_dex.guard import Name


class Replacements:
    def __init__(self) -> None:
        self._open: list[Replacement] = []
        self._started: dict[str, list[Node]] = {}
        """The nodes that dbt has announced, by id. Two dbts of one command may run the same node for two targets."""
        self._unfinished: dict[str, Exception] = {}
        """By node id, a failure to put a relation in place that dbt has yet to be told of."""
        self._lock = threading.Lock()

    @property
    def open(self) -> list[Replacement]:
        return [each for each in self._open if not each.has_ended]

    # What dbt tells

    def note_start(self, node: Node) -> None:
        with suppress(Unfinished):
            self.end(node.id, node.relation, succeeded=False)  # An earlier dbt has died in it.
        with self._lock:
            self._started[node.id] = [*self._started.get(node.id, ()), node]

    def announced(self, node_id: str) -> Node | None:
        nodes = self._started.get(node_id) or ()
        return (nodes[0] if len(nodes) == 1 else replace(nodes[0], relation=())) if nodes else None

    def end(self, node_id: str, relation: Name = (), *, succeeded: bool) -> None:
        """Take dbt's result for a node. Raises Unfinished if its relation cannot be put in place."""
        with self._lock:
            known = self._started.pop(node_id, [])
            others = [each for each in known if relation not in ((), each.relation)]
            self._started |= {node_id: others} if others else {}
        for each in self.open:
            if each.node.id == node_id and not any(each.name == other.relation for other in others):
                each.succeed() if succeeded else each.fail()
                if each.node.is_microbatch and each.awaits_result and not succeeded:
                    raise each.given_up  # dbt must not keep any of its batches on record as done.
        if error := self._unfinished.pop(node_id, None):
            raise error

    def note_logged_end(self, node_id: str, *, succeeded: bool) -> None:
        """Take a result from dbt's log. There, the end of each batch looks like the end of its node."""
        for each in self.open:
            if each.node.id != node_id:
                continue
            try:
                if not each.node.is_microbatch:
                    each.succeed() if succeeded else each.fail()
                elif succeeded and not each.awaits_result:
                    each.make_readable()
            except Exception as error:
                self._unfinished[node_id] = error
                raise

    # dbt's statements

    def of(self, node: Node, client: Client, name: Name = ()) -> Replacement | None:
        for each in self.open:
            if each.node.id == node.id and (node.relation or client in each.clients or name == each.name):
                return each
        return None

    def rewrite(
        self, statement: Statement, node: Node, client: Client, written: set[str]
    ) -> tuple[str, Replacement | None]:
        """The SQL to send, and the replacement that it is a part of."""
        found = self.of(node, client, statement.name)
        if found and (sql := found.before(statement, client)) is not None:
            return sql, found
        if not (name := replaced_by(statement, node, client.session, written)):
            return statement.sql, None
        begun = Replacement(node, name, client, awaits_result=node.id in self._started)
        with self._lock:
            self._open = [*self.open, begun]
        return begun.before(statement, client) or statement.sql, begun

    def before_other_nodes(
        self, statement: Statement, node: Node, comes_after: Callable[[Node], bool | None]
    ) -> None:
        """Put in place what this node may need, of a dbt that tells no results.

        `comes_after` says whether dbt starts this node only when another has succeeded. None if that is not known.
        """
        for each in self.open:
            if each.awaits_result or each.node.id == node.id or statement.words[0] == "USE":
                continue
            if is_later := comes_after(each.node):
                each.succeed()
            elif is_later is None:  # It may read the relation through a view.
                each.make_readable(is_read=statement.mentions(each.name))
            elif statement.mentions(each.name):
                each.note_reader()
