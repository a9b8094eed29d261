"""Decides whether a dbt table model's last build is young enough to stand, under its `fresh_for`."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from airflow_dex.core.billing.amounts import show_seconds
from airflow_dex.core.gate.holder import TableAge
from airflow_dex.core.gate.refusals import when
from airflow_dex.core.gate.subject import Ancestor, Freshness
from airflow_dex.core.reuse import revisions
from airflow_dex.core.reuse.reading import Reader
from airflow_dex.core.reuse.records import NO_RECORD, Fresh, change_in_facts, digest
from airflow_dex.core.reuse.relations import about
from airflow_dex.core.reuse.task import TaskReuse
from airflow_dex.guard import Name
from airflow_dex.guard.stability import stability

WRITES_ROWS = "a hook or a macro of it writes rows"

_EARLY = 600.0
"""A build is due this much before its target, or a tenth of the target if that is less, since runs start unevenly."""


class Age:
    """The age of one model's table, before and after its build."""

    def __init__(
        self, task: TaskReuse, reader: Reader, account: str, table: Name, freshness: Freshness
    ) -> None:
        self._task, self._reader, self._account, self._table = task, reader, account, table
        self._freshness, self._clock = freshness, task.gate.clock
        self.obstacle = freshness.obstacle
        """Why the model can never be skipped for its age, if so."""
        self._new: Fresh | None = None

    def why_built(self, old: Fresh | None, tokens: list[str], facts: dict[str, str]) -> str:
        """Return nothing if the last build can stand. `facts` are those of the model's SQL and config."""
        if self.obstacle:
            return f"fresh_for has no effect, as {self.obstacle}"
        now, freshness, query = self._clock.now(), self._freshness, stability(tokens)
        context, outline = self._reader.outline(self._table)
        variables = self._reader.variables() if query.reads_variable else ()
        facts = facts | {
            "session": digest(self._reader.settings(), context["role"], context["secondary_roles"], variables)
        }
        if query.reads_date or query.reads_clock or freshness.views_read_date:
            # SYSDATE gives the time in UTC, whatever the session's zone.
            facts["date"] = digest(context["date"], now // 86400 if query.reads_clock else None)
        # Counting from the run's time keeps a model on the same runs, however long the work before it takes.
        self._new = new = Fresh(
            now, min(now, self._task.run_after), facts, self._as_seen(freshness.ancestors)
        )
        if not self._task.is_scheduled:
            return "only a scheduled run skips a build for its age"
        if not old:
            return NO_RECORD
        if change := old.unusable or change_in_facts(old.facts, facts):
            return change
        if changed := [node for node, seen in new.ancestors.items() if seen != old.ancestors.get(node)]:
            return f"{changed[0]} was redefined, given other variables or fully refreshed"
        if outline != old.target:
            return about(
                self._table, "was replaced or altered after it was built" if outline else "is missing"
            )
        if now >= old.since + freshness.seconds - min(_EARLY, freshness.seconds / 10):
            target = show_seconds(freshness.seconds)
            return f"it is due: it was last built for the run of {when(old.since)}, and is fresh for {target}"
        return ""

    def as_built(self) -> Fresh | None:
        """The record of the build that has just succeeded. Call it before any hook runs."""
        if not self._new or not (outline := self._reader.outline(self._table)[1]):
            return None
        return replace(self._new, target=outline)

    def after(self, old: Fresh | None, *, is_built: bool) -> TableAge | None:
        """How old the table is once the model has run, and when its next build is due."""
        if self.obstacle or not (fresh := self._new if is_built else old):
            return None
        return TableAge(fresh.at, self._clock.now() - fresh.at, fresh.since + self._freshness.seconds)

    def _as_seen(self, ancestors: Sequence[Ancestor]) -> dict[str, str]:
        """An incremental model or a snapshot gets a new table only from a full refresh, whoever runs that."""
        noted = revisions.read(self._task.database, self._account, [each.relation for each in ancestors])
        created = self._reader.created([each.relation for each in ancestors if each.accumulates])
        return {
            each.node: digest(each.definition, noted.get(each.relation), created.get(each.relation))
            for each in ancestors
        }
