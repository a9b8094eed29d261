"""What every exploration starts from: a job, a connection and the sources in scope."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from airflow_dex.explore import sources
from airflow_dex.explore.progress import Progress
from airflow_dex.explore.spending import Spending
from airflow_dex.gate.link import Link
from airflow_dex.gate.quoting import quote_script
from airflow_dex.guard import Name
from airflow_dex.ledger.database import Database
from airflow_dex.runtime.job import Job, Parameters
from airflow_dex.runtime.options import Options

log = logging.getLogger(__name__)


@dataclass
class Explorer:
    job: Job
    conn_id: str
    parameters: Parameters
    options: Options = field(default_factory=Options)
    progress: Progress = field(default_factory=lambda: Progress(log.info))
    approve: Callable[[dict[str, Any]], Options] | None = None
    """Is shown the estimate before anything is spent, and gives the budget. A task has its budget already."""
    former_schemas: frozenset[Name] = frozenset()
    """Those that a scope may name even if they are gone."""

    @cached_property
    def link(self) -> Link:
        return self.job.link(self.conn_id, self.parameters)

    @cached_property
    def sources(self) -> sources.SourceSet:
        return sources.resolve(
            self.link.control, self.link.policy.snowflake, self.options.scope, self.former_schemas
        )

    @property
    def database(self) -> Database:
        return self.job.gate.desk.ledger().database

    @contextmanager
    def spending(self, planned: Sequence[str], most_rows: int | None = None) -> Iterator[Spending]:
        """Billed work under one estimate, of the `planned` statements, and one budget."""
        options = replace(self.options, access="read", scope=None)  # `sources` is narrower than the gate's.
        if self.approve and planned:
            priced = self.progress.over("Statements priced", planned, len(planned))
            quote = quote_script(self.job.gate, self.job.rules(self.link, options), priced)
            options = replace(options, budget=self.approve(quote).budget)

        def parameters() -> dict[str, Any]:
            given = self.parameters()
            cap = {"ROWS_PER_RESULTSET": most_rows} if most_rows else {}
            return {**given, "session_parameters": {**(given.get("session_parameters") or {}), **cap}}

        spending = Spending(lambda: self.job.connect(self.conn_id, parameters, options))
        try:
            yield spending
        finally:
            if spending.problems:
                self.job.gate.tab.incomplete.add("partial")
            spending.close()
