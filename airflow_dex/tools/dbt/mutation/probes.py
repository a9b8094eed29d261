"""SQL that runs a model's tests on a query in the model's place, so that nothing has to be built."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlglot
from sqlglot import exp

from airflow_dex.tools.dbt.manifest import Node
from airflow_dex.tools.dbt.mutation.mutants import Key, Query

_MODEL = "dex_mutant"


def data_test(test: Node, model: Node) -> str | None:
    """A query of one row: whether the test fails or warns. None if it does not read the model.

    Raises SqlglotError for SQL that cannot be parsed.
    """
    sql, config = test.raw["compiled_code"].strip().removesuffix(";"), test.config
    tables = [
        t for t in sqlglot.parse_one(sql, dialect="snowflake").find_all(exp.Table) if _is_model(t, model)
    ]
    # The rest of the test stays as it is written.
    for table in sorted(tables, key=lambda table: -table.this.meta["start"]):
        start, end = table.parts[0].meta["start"], table.this.meta["end"] + 1
        alias = "" if table.alias else f" as {table.this.sql('snowflake')}"
        sql = f"{sql[:start]}{_MODEL}{alias}{sql[end:]}"
    limits = [config["warn_if"], *([config["error_if"]] if config["severity"].lower() == "error" else [])]
    noticed = " or ".join(f"({config['fail_calc']} {limit})" for limit in dict.fromkeys(limits))
    limit = "" if config.get("limit") is None else f"limit {config['limit']}"
    return f"select {noticed} as noticed from (\n{sql}\n{limit}) dex_test" if tables else None


def data_tests(query: str, tests: Sequence[str]) -> str:
    """One statement for all of them, so that the model is computed once. Its rows are (number, noticed)."""
    each = (f"select {number} as test, noticed from ({test}) dex_result" for number, test in enumerate(tests))
    return f"with {_MODEL} as (\n{query}\n)\n" + "\nunion all\n".join(each)


def difference(first: str, second: str) -> str:
    """Counts the distinct rows that are not in both equally often."""
    counted = "select *, count(*) as dex_times from (\n{}\n) dex_rows group by all"
    return (
        f"with dex_a as ({counted.format(first)}), dex_b as ({counted.format(second)})\n"
        "select count(*) from ((select * from dex_a except select * from dex_b) "
        "union all (select * from dex_b except select * from dex_a)) dex_changed"
    )


@dataclass(frozen=True)
class UnitTest:
    """The statement that dbt ran for a unit test, split around the model's query so that a mutant can replace it."""

    before: str
    query: Query
    after: str

    def sql(self, key: Key | None) -> str:
        return f"{self.before}{self.query.mutant(key) if key else self.query.sql}{self.after}"


def differs(rows: Sequence[Sequence[Any]]) -> bool:
    """dbt's statement labels each row, in its last column, as actual or expected."""
    actual, expected = (
        Counter(repr(row[:-1]) for row in rows if row[-1] == side) for side in ("actual", "expected")
    )
    return actual != expected


def _is_model(table: exp.Table, model: Node) -> bool:
    if not all(isinstance(part, exp.Identifier) for part in table.parts):
        return False
    name = tuple(part.name if part.args.get("quoted") else part.name.upper() for part in table.parts)
    return name == (model.relation or (f"__dbt__cte__{model.raw['alias']}".upper(),))
