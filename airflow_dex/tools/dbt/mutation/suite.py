"""Runs a model's tests on its mutants."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from snowflake.connector.errors import ProgrammingError
from sqlglot.errors import SqlglotError

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task.options import Options
from airflow_dex.tools.dbt.compiling import selecting
from airflow_dex.tools.dbt.manifest import Manifest, Node
from airflow_dex.tools.dbt.mutation import probes
from airflow_dex.tools.dbt.mutation.compiling import can_be_inlined, models_between
from airflow_dex.tools.dbt.mutation.mutants import Key, Query
from airflow_dex.tools.dbt.workspace import Workspace

log = logging.getLogger(__name__)

Rows = Callable[[str], list[Any]]

_NULL_IN_REQUIRED_COLUMN = 100072


@dataclass
class Check:
    """A data test, or the building of a table."""

    node: Node
    sql: str
    children: dict[str, str]
    """The models between the mutant and the check, as CTEs."""
    level: int = probes.PASSES
    """The check's result on the unchanged model."""

    @property
    def is_test(self) -> bool:
        return self.node.kind == "test"


class Suite:
    def __init__(self, manifest: Manifest, model: Node, query: Query) -> None:
        self.query, self._manifest, self._model = query, manifest, model
        tests = manifest.tests_of(model)
        self.unit_nodes = [test for test in tests if test.kind == "unit_test" and test.parents[0] == model.id]
        self.units: dict[Node, probes.UnitTest] = {}
        self.checks: list[Check] = []
        self.left_out: dict[str, str] = {}
        """The tests that cannot judge a mutant, and why."""
        self.doubts: list[str] = []
        """The checks that a build would run but the suite cannot. They make an unnoticed mutant undecided."""
        if not model.is_view:
            self.checks.append(Check(model, probes.build_check(model, probes.MODEL), {}))
        for test in (test for test in tests if test.kind == "test"):
            try:
                self._add_data_test(test)
            except SqlglotError:
                self._leave_out(test, "its SQL, or that of a model that it reads, cannot be parsed")

    @property
    def names(self) -> list[str]:
        return [test.name for test in self.units] + [
            check.node.name for check in self.checks if check.is_test
        ]

    def statements(self, keys: list[Key]) -> list[str]:
        """Return the checks' SQL, for pricing: each check on the unchanged model, then all of them on each mutant."""
        baseline = [_combined_sql(self.query.sql, [check]) for check in self.checks]
        return baseline + [_combined_sql(self.query.mutant(key), self.checks) for key in keys if self.checks]

    def capture_unit_tests(self, dbt: Workspace, options: Options) -> None:
        """Run each unit test once to get its SQL, which dbt writes only when it runs the test."""
        if not self.unit_nodes:
            return
        dbt.run("test", *selecting(self.unit_nodes), gated=options, check=False)
        for test in self.unit_nodes:
            model, statement = (_read_output(dbt.output / part, test) for part in ("compiled", "run"))
            before, found, after = statement.partition(model.strip() or "\0")
            try:
                copy = Query(found)
                self.units[test] = probes.UnitTest(before, copy, after, self.query.counterparts(copy))
            except SqlglotError:
                self._leave_out(test, "dbt could not run it, or its SQL cannot be parsed")

    def keep_passing(self, rows: Rows) -> None:
        """Drop the tests that fail on the unchanged model, since they would seem to notice every defect."""
        for test, unit in list(self.units.items()):
            found = self._try_query(test, unit.sql(None), rows)
            if found is not None and probes.differs(found):
                self.left_out[test.name] = "it fails on the model as it is"
            if found is None or probes.differs(found):
                del self.units[test]
        for check in list(self.checks):
            found = self._try_query(check.node, _combined_sql(self.query.sql, [check]), rows)
            check.level = found[0][1] if found else probes.FAILS
            if check.level >= (probes.worst_level(check.node) if check.is_test else probes.FAILS):
                self.checks.remove(check)
                self.left_out.setdefault(check.node.name, "it fails or warns on the model as it is")
        self.must_have_tests()

    def must_have_tests(self) -> None:
        if not (self.names or any(test.name not in self.left_out for test in self.unit_nodes)):
            reasons = "".join(f" {name}: {why}." for name, why in list(self.left_out.items())[:5])
            raise DexRefusal(
                "bad_argument",
                f"The model has no passing test that can be run on a mutant.{reasons} "
                "Add or correct one, and build the models that this one reads.",
            )

    def verdict(self, key: Key, rows: Rows) -> dict[str, Any]:
        """Test a mutant in the order of `dbt build`: unit tests, the build, data tests. Raises Snowflake's errors."""
        for test, unit in self.units.items():
            if key in unit.counterparts and probes.differs(rows(unit.sql(key))):
                return {"status": "killed", "killed_by": [test.name]}
        levels = rows(_combined_sql(self.query.mutant(key), self.checks)) if self.checks else []
        worse = [self.checks[number] for number, level, _ in levels if level > self.checks[number].level]
        if not all(check.is_test for check in worse):
            return {"status": "errored", "error": _NULL_IN_REQUIRED_COLUMN}
        if worse:
            return {"status": "killed", "killed_by": sorted(check.node.name for check in worse)}
        untried = self.doubts + [
            test.name for test, unit in self.units.items() if key not in unit.counterparts
        ]
        return {"status": "undecided" if untried else "survived", "not_tried": untried}

    def _add_data_test(self, test: Node) -> None:
        model, children = self._model, models_between(self._manifest, self._model, [test])
        if kept := [child.name for child in children if not can_be_inlined(child)]:
            self._leave_out(test, f"it reads {kept[0]}, which would have to be built from the mutant")
            return
        # dbt has already written each ephemeral model into whatever reads it.
        ctes = {model.relation or (f"__dbt__cte__{model.raw['alias']}".upper(),): probes.MODEL}
        inlined, tables = {}, []
        for child in children:
            if child.relation:
                name = f"dex_child_{self._manifest.ordered.index(child)}"
                inlined[name], ctes[child.relation] = probes.sql_reading_ctes(child, ctes), name
                if not child.is_view and all(c.node is not child for c in self.checks):
                    tables.append(Check(child, probes.build_check(child, name), dict(inlined)))
        sql = probes.sql_reading_ctes(test, ctes)
        if sql == probes.sql_reading_ctes(test, {}):
            self._leave_out(test, "its SQL does not name the model, so the mutant cannot be put in its place")
        else:
            self.checks += [*tables, Check(test, probes.data_test(test, sql), inlined)]

    def _try_query(self, node: Node, sql: str, rows: Rows) -> list[Any] | None:
        try:
            return rows(sql)
        except ProgrammingError as error:
            log.warning("%s cannot run: %s", node.name, error)
            self._leave_out(node, f"it cannot run (error {error.errno:06d})")
            return None

    def _leave_out(self, node: Node, why: str) -> None:
        self.left_out[node.name] = why
        self.doubts.append(node.name)


def _combined_sql(query: str, checks: list[Check]) -> str:
    children = {name: sql for check in checks for name, sql in check.children.items()}
    return probes.combine({probes.MODEL: query, **children}, [check.sql for check in checks])


def _read_output(output: Path, test: Node) -> str:
    """Read the SQL that dbt wrote for a unit test. A fixture may have the same name, but in a shallower folder."""
    folder = output / test.raw["package_name"] / test.raw["original_file_path"]
    paths = [path for path in folder.rglob("*.sql") if path.stem == test.name]
    return max(paths, key=lambda path: len(path.parts)).read_text() if paths else ""
