"""Puts the SQL of tasks and dynamic tables through the guard, to find what they spend besides their own warehouse."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.work import UNREAD
from airflow_dex.core.snowflake import catalog
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.inside.graph import Graph
from airflow_dex.guard import OUTSIDE_SPEND, Known, Name, Sources, Verdict, check, display

log = logging.getLogger(__name__)

_COST_REFUSALS = ("warehouse_not_listed", "outside_spend", "dynamic_sql")


class Definitions:
    def __init__(self, account: AccountContext, refuse: Callable[[DexRefusal], None]) -> None:
        """Take a `refuse` callback for whatever the policy forbids. If the callback returns, the SQL is allowed."""
        self._account, self.refuse = account, refuse
        self.verdict = UNREAD
        """The outside spend and warehouse changes of all definitions read so far."""

    def read_graph(self, graph: Graph) -> Graph:
        """Return the graph with the warehouses that each task's body uses or alters."""
        tasks = dict(graph.tasks)
        for name, task in graph.tasks.items():
            if not task.runs:
                continue
            found = self._read((*graph.root[:2], name), task.definition, OUTSIDE_SPEND)
            # A warehouse that the body creates has no price yet, and counts as outside spend.
            created = {change.warehouse for change in found.warehouse_changes if change.creates}
            changes = [
                replace(change, warehouse=warehouse)
                for change in found.warehouse_changes
                if (warehouse := change.warehouse or task.warehouse) not in (None, *created)
                and (change.resumes or change.settings)
            ]
            self.verdict = replace(
                self.verdict, warehouse_changes=(*self.verdict.warehouse_changes, *changes)
            )
            named = dict.fromkeys([*found.warehouses, *(change.warehouse for change in changes)])
            others = (each for each in named if each and each not in (task.warehouse, *created))
            tasks[name] = replace(task, other_warehouses=tuple(others))
        return replace(graph, tasks=tasks)

    def read_relation(self, name: Name, text: str) -> None:
        """Check the definition of a dynamic table or a view. A refresh runs only its query."""
        self._read(name, text, ("ai_functions",))

    def _read(self, name: Name, sql: str, kinds: Collection[str]) -> Verdict:
        """Run the guard on one definition. Only the given `kinds` of outside spend count."""
        account, policy = self._account, self._account.policy
        known = Known(exists=partial(catalog.has, account))
        judge = partial(check, sql, "write", sources=Sources((), name[0], name[1]), known=known)
        allowed = {*policy.snowflake.allow_outside_spend, *OUTSIDE_SPEND.keys() - kinds}
        try:
            found = judge(warehouses=policy.snowflake.warehouses, allow=allowed)
        except DexRefusal as refusal:
            if refusal.code in _COST_REFUSALS:
                message = f"In the definition of {display(*name)}: {policy.located(refusal.message)}"
                self.refuse(DexRefusal(refusal.code, message))
            try:
                found = judge(allow=OUTSIDE_SPEND)
            except DexRefusal as error:  # Snowflake accepted the SQL, so it runs unread, as a procedure does.
                log.warning("The definition of %s cannot be read: %s", display(*name), error)
                return UNREAD
        account.note_needs(*(("outside_spend", kind) for kind in found.needs_allowing.intersection(kinds)))
        outside = self.verdict.outside_spend | found.outside_spend.intersection(kinds)
        self.verdict = replace(self.verdict, outside_spend=outside)
        return found
