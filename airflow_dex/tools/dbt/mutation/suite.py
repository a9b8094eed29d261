"""A model's tests, as they can be run on its mutants."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from snowflake.connector.errors import ProgrammingError
from sqlglot.errors import SqlglotError

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task.options import Options
from airflow_dex.tools.dbt.manifest import Node
from airflow_dex.tools.dbt.mutation import probes
from airflow_dex.tools.dbt.mutation.mutants import Key, Query
from airflow_dex.tools.dbt.workspace import Workspace

log = logging.getLogger(__name__)

Rows = Callable[[str], list[Any]]


class Suite:
    def __init__(self, model: Node, query: Query, tests: list[Node]) -> None:
        self.query = query
        self.unit_nodes = [test for test in tests if test.kind == "unit_test"]
        self.data: dict[str, str] = {}
        self.units: dict[str, probes.UnitTest] = {}
        self.left_out: dict[str, str] = {}
        """The tests that cannot judge a mutant, and why."""
        for test in tests:
            try:
                if test.kind == "test" and (sql := probes.data_test(test, model)):
                    self.data[test.name] = sql
                elif test.kind == "test":
                    self.left_out[test.name] = "its SQL does not read the model"
            except SqlglotError:
                self.left_out[test.name] = "its SQL cannot be parsed"

    def statements(self, keys: list[Key]) -> list[str]:
        """The data tests' SQL, for pricing: each test on the unchanged model, then all tests on each mutant."""
        tests = list(self.data.values())
        baseline = [probes.data_tests(self.query.sql, [test]) for test in tests]
        return baseline + [probes.data_tests(self.query.mutant(key), tests) for key in keys if tests]

    def capture_unit_tests(self, dbt: Workspace, options: Options) -> None:
        """dbt writes a unit test's SQL only when it runs it, so it runs each once."""
        if not self.unit_nodes:
            return
        selection = [
            f"--select=unit_test:{test.raw['package_name']}.{test.raw['name']}" for test in self.unit_nodes
        ]
        dbt.run("test", *selection, gated=options, check=False)
        for test in self.unit_nodes:
            paths = (
                next((dbt.output / part).rglob(f"*.y*ml/**/{test.name}.sql"), None)
                for part in ("compiled", "run")
            )
            model, statement = (path.read_text() if path else "" for path in paths)
            before, found, after = statement.partition(model.strip() or "\0")
            try:
                self.units[test.name] = probes.UnitTest(before, Query(found), after)
            except SqlglotError:
                self.left_out[test.name] = "dbt could not run it, or its SQL cannot be parsed"

    def keep_passing(self, rows: Rows) -> None:
        """A test that fails on the model as it is would seem to notice every defect."""
        for name in [*self.units, *self.data]:
            try:
                if name in self.units and probes.differs(rows(self.units[name].sql(None))):
                    self.left_out[name] = "it fails on the model as it is"
                elif name in self.data and rows(probes.data_tests(self.query.sql, [self.data[name]]))[0][1]:
                    self.left_out[name] = "it fails or warns on the model as it is"
            except ProgrammingError as error:
                log.warning("%s cannot run: %s", name, error)
                self.left_out[name] = f"it cannot run (error {error.errno:06d})"
            if name in self.left_out:
                self.units.pop(name, None)
                self.data.pop(name, None)
        self.must_have_tests()

    def must_have_tests(self) -> None:
        if not (self.data or any(test.name not in self.left_out for test in self.unit_nodes)):
            reasons = "".join(f" {name}: {why}." for name, why in list(self.left_out.items())[:5])
            raise DexRefusal(
                "bad_argument",
                f"The model has no passing test, so every mutant would survive.{reasons} "
                "Add or correct one, and build the models that this one reads.",
            )

    def noticing(self, key: Key, rows: Rows) -> list[str]:
        """The tests that notice this defect. Unit tests scan nothing, so they go first."""
        for name, unit in self.units.items():
            if key in unit.query.defects and probes.differs(rows(unit.sql(key))):
                return [name]
        if not (names := list(self.data)):
            return []
        found = rows(probes.data_tests(self.query.mutant(key), list(self.data.values())))
        return sorted(names[number] for number, noticed in found if noticed)
