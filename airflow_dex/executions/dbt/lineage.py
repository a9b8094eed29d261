"""What a project's graph means for `fresh_for`: which models may be skipped for their age, and what they follow."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache

from airflow_dex.core.gate.subject import Ancestor, Freshness
from airflow_dex.executions.dbt.declared import Declared
from airflow_dex.executions.dbt.keepers import ACCUMULATE, PASS_THROUGH, Keepers
from airflow_dex.guard import Name
from airflow_dex.guard.stability import CLOCKS

_READS_DATE = re.compile("|".join(sorted({*CLOCKS, "CURRENT_DATE"})), re.IGNORECASE)


class Lineage:
    def __init__(self, declared: Declared) -> None:
        self._declared, self._keepers = declared, Keepers(declared)
        self._definition = cache(self._read_definition)

    def freshness(self, node_id: str, seconds: float) -> Freshness:
        declared = self._declared
        if obstacle := self.obstacle(node_id):
            return Freshness(seconds, obstacle)
        ancestors = tuple(
            Ancestor(
                key, declared.relation(key), self._definition(key), declared.materialized(key) in ACCUMULATE
            )
            for key in self.ancestors(node_id)
        )
        views = filter(self._passes_through, self.ancestors(node_id, self._passes_through))
        reads_date = any(_READS_DATE.search(text) for key in views for text in declared.code_texts(key))
        return Freshness(seconds, "", ancestors, reads_date)

    def obstacle(self, node_id: str) -> str:
        """Why skipping the node for its age could lose a row, or cannot be done. Empty if nothing stands in the way."""
        declared = self._declared
        if not node_id.startswith("model.") or declared.materialized(node_id) != "table":
            return "it is not a table model"
        if declared.nodes[node_id].get("language") == "python":
            return "it is a Python model"
        if declared.overrides("materialization_table_"):
            return "the project has its own table materialization"
        if declared.always_refreshes(node_id):
            return "its config has full_refresh: true"
        if how := self._keepers.how(node_id):
            return f"it {how}"
        keeper = self._keepers.of(node_id)
        return f"{keeper} reads it and {self._keepers.how(keeper)}" if keeper else ""

    def definition(self, node_id: str) -> tuple[str, tuple[Name, ...]]:
        """A hash of the node's source and variables, and the relations that it reads, also through views."""
        parents = map(self._declared.relation, self.ancestors(node_id, self._passes_through))
        return self._definition(node_id), tuple(filter(None, parents))

    def ancestors(self, node_id: str, goes_past: Callable[[str], bool] = lambda _: True) -> list[str]:
        """The nearest come first. Sources are left out."""
        found = dict.fromkeys(self._declared.parents(node_id))
        for key in (pending := list(found)):
            new = (
                [each for each in self._declared.parents(key) if each not in found] if goes_past(key) else []
            )
            found |= dict.fromkeys(new)
            pending += new
        return list(found)

    def _read_definition(self, node_id: str) -> str:
        """A variable only chooses the new rows of a model that accumulates, as a run's interval does."""
        declared = self._declared
        if declared.materialized(node_id) in ACCUMULATE:
            return declared.code(node_id)
        return declared.code(node_id) + declared.variables_of(node_id)

    def _passes_through(self, node_id: str) -> bool:
        return self._declared.materialized(node_id) in PASS_THROUGH
