"""What a project's graph means for `fresh_for`: which models may be skipped for their age, and what they follow."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, cached_property

from airflow_dex.core.gate.subject import Ancestor, Freshness
from airflow_dex.executions.dbt.declared import Declared
from airflow_dex.guard import Name
from airflow_dex.guard.stability import CLOCKS

_ACCUMULATE = {"incremental": "an incremental model", "snapshot": "a snapshot"}
_PASS_THROUGH = ("view", "ephemeral", "function")
_KEEP_NO_HISTORY = ("table", "dynamic_table", "materialized_view", "seed", "test", *_PASS_THROUGH)

_WRITES = re.compile(
    r"\b(insert\s+(overwrite\s+)?(into|all|first)|update\s[^;]{1,200}?\sset|delete\s+from|(merge|copy)\s+into"
    r"|truncate\s+(?!on\b)\S+|(?<!%\s)(?<!%-\s)(?<!%)call\s+\S+|execute\s+(immediate|task|dbt)|swap\s+with"
    r"|create\s+(or\s+replace\s+)?(\w+\s+){0,2}table\s+(?!on\b)\S+)(?!\w)",
    re.IGNORECASE,
)
_READS_ITSELF = re.compile(r"\b(from|join)\s+\{\{-?\s*this\b|\bdbt\.this\b", re.IGNORECASE)
_READS_DATE = re.compile("|".join(sorted({*CLOCKS, "CURRENT_DATE"})), re.IGNORECASE)


class Lineage:
    def __init__(self, declared: Declared) -> None:
        self._declared = declared
        self._definition = cache(self._read_definition)

    def freshness(self, node_id: str, seconds: float) -> Freshness:
        declared = self._declared
        if obstacle := self.obstacle(node_id):
            return Freshness(seconds, obstacle)
        ancestors = tuple(
            Ancestor(
                key, declared.relation(key), self._definition(key), declared.materialized(key) in _ACCUMULATE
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
        if how := self._keeps_history(node_id):
            return f"it {how}"
        keeper = self._keepers.get(node_id)
        return f"{keeper} depends on it and {self._keeps_history(keeper)}" if keeper else ""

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
        if declared.materialized(node_id) in _ACCUMULATE:
            return declared.code(node_id)
        return declared.code(node_id) + declared.variables_of(node_id)

    def _passes_through(self, node_id: str) -> bool:
        return self._declared.materialized(node_id) in _PASS_THROUGH

    def _keeps_history(self, node_id: str) -> str:
        """How the node keeps rows from one run to the next, if it may."""
        declared = self._declared
        if any(map(_writes_rows, declared.hook_texts(node_id))):
            return "has a hook that writes rows"
        if (kind := declared.materialized(node_id)) not in _KEEP_NO_HISTORY:
            return f"is {_ACCUMULATE.get(kind, f'materialized as {kind}')}"
        reads_itself = kind == "table" and any(map(_READS_ITSELF.search, declared.code_texts(node_id)))
        return "reads its own table" if reads_itself else ""

    @cached_property
    def _keepers(self) -> dict[str, str]:
        """By node, a descendant that keeps history, and so would miss the rows of a skipped build."""
        keepers: dict[str, str] = {}
        pending = [(key, key) for key in self._declared.nodes if self._keeps_history(key)]
        for key, keeper in pending:
            new = dict.fromkeys((each for each in self._declared.parents(key) if each not in keepers), keeper)
            keepers |= new
            pending += new.items()
        return keepers


@cache
def _writes_rows(text: str) -> bool:
    """
    >>> _writes_rows("update {{ this }} set a = 1"), _writes_rows("grant insert, update, truncate on t to r")
    (True, False)
    """
    return bool(_WRITES.search(text))
