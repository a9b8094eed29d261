"""The state of reuse that a task's sessions share, and the savings and grants that it writes to the ledger."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from msgspec import structs

from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.holder import BudgetHolder, Decided, TableAge
from airflow_dex.core.ledger import builds, reuses
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.reuse import grants
from airflow_dex.core.reuse.records import Record
from airflow_dex.core.reuse.token_cost import TokenCost
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Name, is_under
from airflow_dex.guard.sources import Place

log = logging.getLogger(__name__)


@dataclass
class _Granting:
    table: Name
    record: Record
    nodes: Collection[str]
    given: set[str] = field(default_factory=set)


class TaskReuse:
    def __init__(self, gate: Gate, ledger: Callable[[], Ledger], must_run: str = "") -> None:
        self.gate, self._ledger, self.must_run = gate, ledger, must_run
        self.is_scheduled, self.run_after = False, math.inf
        """Whether the scheduler started the task's run, and the time for which it was due."""
        self.token_cost = TokenCost(gate, ledger)
        self.sent: Counter[str] = Counter()
        """How often the task has sent each shape of statement."""
        self.written: dict[Name, float] = {}
        """When the task last changed each table. Its other sessions may not see that at once."""
        self._granting: dict[builds.Key, _Granting] = {}
        self._saved: list[reuses.Saved] = []
        self._counted: set[str] = set()

    @property
    def database(self) -> Database:
        return self._ledger().database

    def note_built(
        self, holder: BudgetHolder, name: str, why: str, requests: int, age: TableAge | None
    ) -> None:
        if not any(each.name == name and each.why_built for each in holder.decided[-3:]):
            log.info("dex: %s is built: %s.%s", name, why, f" It is then {age}." if age else "")
        holder.note_build(Decided(name, why, requests, age=age))

    def note_reused(
        self, holder: BudgetHolder, name: str, node: str, record: Record, requests: int, age: TableAge | None
    ) -> None:
        is_new, credits = name not in self._counted, record.seconds * record.rate / 3600
        if is_new and age:
            log.info("dex: %s is skipped: it is %s.", name, age)
        elif is_new:
            log.info("dex: %s is reused: nothing that it depends on has changed.", name)
        self._counted.add(name)
        holder.note_build(Decided(name, "", requests, record.seconds, credits, age))
        task_key, now = self.gate.task_key, self.gate.clock.now()
        task_key = replace(task_key, task_id=holder.shown_by or task_key.task_id)
        self._saved.append(
            reuses.Saved(task_key, now, node, record.warehouse, int(is_new), record.seconds, credits)
        )

    def follow_grants(self, key: builds.Key, table: Name, record: Record, nodes: Collection[str]) -> None:
        """From now on, what these nodes grant on the table is something that they would grant after any build."""
        self._granting[key] = _Granting(table, record, nodes)

    def note_grant(self, sql: str, place: Place, node: str) -> None:
        if followed := [each for each in list(self._granting.values()) if node in each.nodes]:
            subject, given = grants.given_by(sql, place)
            for each in followed:
                if is_under(each.table, subject):
                    each.given |= given

    def write(self) -> None:
        """Write the savings and grants to the ledger. A failure only understates the saving, or costs one build."""
        saved, self._saved = self._saved, []
        changed = {key: each for key, each in self._granting.items() if each.given != each.record.granted}
        if not (saved or changed):
            return
        try:
            with self.database.transaction() as batch:
                reuses.add(batch, saved)
                for key, each in changed.items():
                    old = each.record
                    each.record = structs.replace(old, granted=frozenset(each.given))
                    builds.amend(batch, key, old.text, each.record.text)
        except DexRefusal as error:
            log.warning("What reuse saved is not in the ledger: %s", error)
