"""Runs one batch of mutants, under one estimate and one budget."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from snowflake.connector.errors import ProgrammingError

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task.options import Options
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.manifest import Manifest, Node
from airflow_dex.tools.dbt.mutation import probes
from airflow_dex.tools.dbt.mutation.compiling import compile_model
from airflow_dex.tools.dbt.mutation.mutants import Key, Query
from airflow_dex.tools.dbt.mutation.suite import Rows, Suite
from airflow_dex.tools.dbt.project import Project
from airflow_dex.tools.dbt.target import Target, target_of
from airflow_dex.tools.dbt.workspace import Workspace, workspace

STATUSES = ("survived", "undecided", "not_run", "equivalent", "errored", "killed")

_UNIT_TEST_SECONDS = 0.5
_INTERRUPTED = (604, 606, 630, 90064, 90073)
"""A cancel, a timeout, or a warehouse that will not run: errors that say nothing of the mutant."""


@dataclass(frozen=True)
class Batch:
    model: str
    max_mutants: int = 50
    check_equivalence: bool = False


@dataclass
class Outcome:
    query: Query
    figures: dict[str, Any]
    mutants: dict[Key, dict[str, Any]]
    stopped: DexRefusal | None = None

    def report(self, *, literals: bool) -> dict[str, Any]:
        """Build the report. Without `literals`, descriptions show each literal as `?`."""
        mutants = [
            {
                "kind": key[0],
                "line": self.query.line(key),
                "description": self.query.describe(key, literals=literals),
                **found,
            }
            for key, found in sorted(self.mutants.items(), key=lambda pair: STATUSES.index(pair[1]["status"]))
        ]
        counts = {status: sum(mutant["status"] == status for mutant in mutants) for status in STATUSES}
        stopped = self.stopped.code if self.stopped else None
        passed = not (counts["survived"] or counts["undecided"] or stopped)
        return {"passed": passed, "stopped": stopped, **self.figures, "counts": counts, "mutants": mutants}


def mutate(project: Project, context: ToolContext, batch: Batch) -> Outcome:
    target = target_of(project, context)
    with workspace(project, context, target) as dbt:
        manifest, model, query = _compile(dbt, context, target, batch)
        if not (keys := query.chosen(batch.max_mutants)):
            raise DexRefusal(
                "bad_argument", f"{model.name} has no logic to plant a defect in. Choose another model."
            )
        suite, written = Suite(manifest, model, query), model.raw["compiled_code"]
        suite.must_have_tests()
        # As for dbt itself, what the project builds is readable whatever the policy's sources are.
        context.gate_context.gate.guard.allow_created(manifest.built_relations())

        statements = suite.statements(keys)
        if batch.check_equivalence:  # Priced as if every mutant survives.
            statements += [
                probes.count_differences(written, sql) for sql in (query.sql, *map(query.mutant, keys))
            ]
        units = len(suite.unit_nodes) * (len(keys) + 3) * _UNIT_TEST_SECONDS
        quote = context.quote_total(statements or [query.sql], target.warehouse, units)
        options = context.confirm(quote)

        figures = {"model": model.name, "estimate": quote, "mutants_left_out": len(query.defects) - len(keys)}
        unrun = {"status": "not_run", "killed_by": [], "not_tried": [], "equivalence": "not_checked"}
        outcome = Outcome(query, figures, {key: dict(unrun) for key in keys})
        try:
            suite.capture_unit_tests(dbt, replace(options, access="write"))
            with closing(context.connect(options, target.warehouse)) as connection:
                rows = partial(_fetch, connection)
                suite.keep_passing(rows)
                for key in keys:
                    outcome.mutants[key] |= _test_mutant(suite, key, rows)
                if batch.check_equivalence:
                    _compare_survivors(outcome, written, rows)
        except DexRefusal as refusal:
            if not (refusal.budget or refusal.retryable):
                raise
            outcome.stopped = refusal
    figures |= {"tests": suite.names, "tests_left_out": suite.left_out}
    return outcome


def _compile(
    dbt: Workspace, context: ToolContext, target: Target, batch: Batch
) -> tuple[Manifest, Node, Query]:
    """Compile the model. A command may spend nothing before its user confirms, so it first tries a budget of 0."""
    try:
        return compile_model(dbt, batch.model, Options(budget=0) if context.ask else context.options)
    except DexRefusal as refusal:
        if not (context.ask and refusal.budget):
            raise
    # A macro queries the warehouse, so the batch cannot be priced without waking it.
    waking = context.quote_total(["select count(*) from values (1)"], target.warehouse)
    return compile_model(dbt, batch.model, context.confirm(waking))


def _fetch(connection: Any, sql: str) -> list[Any]:
    try:
        return list(connection.cursor().execute(sql).fetchall())
    except ProgrammingError as error:
        if error.errno not in _INTERRUPTED:
            raise
        cause = f"Snowflake stopped a statement, or would not run it (error {error.errno:06d})."
        raise DexRefusal("stopped", f"{cause} Check the warehouse and its timeout, then retry.") from None


def _test_mutant(suite: Suite, key: Key, rows: Rows) -> dict[str, Any]:
    try:
        return suite.verdict(key, rows)
    except ProgrammingError as error:
        return {"status": "errored", "error": error.errno}


def _compare_survivors(outcome: Outcome, written: str, rows: Rows) -> None:
    def changes_rows(sql: str) -> bool | None:
        try:
            return bool(rows(probes.count_differences(written, sql))[0][0])
        except ProgrammingError:
            return None

    survivors = {key: found for key, found in outcome.mutants.items() if found["status"] == "survived"}
    # A model that differs from itself, as with RANDOM(), would differ from every mutant.
    repeatable = bool(survivors) and changes_rows(outcome.query.sql) is False
    for key, found in survivors.items():
        changes = changes_rows(outcome.query.mutant(key)) if repeatable else None
        found["equivalence"] = {None: "unknown", True: "changes_rows", False: "same_rows"}[changes]
        found["status"] = "equivalent" if changes is False else "survived"
