"""SQL that runs a model's tests on a query in the model's place, so that nothing has to be built."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlglot
from sqlglot import exp

from airflow_dex.guard import Name, quote
from airflow_dex.tools.dbt.manifest import Node
from airflow_dex.tools.dbt.mutation.mutants import Key, Query
from airflow_dex.tools.dbt.tables import name_of

MODEL = "dex_mutant"
PASSES, WARNS, FAILS = 0, 1, 2


def sql_reading_ctes(node: Node, ctes: Mapping[Name, str]) -> str:
    """Return a node's compiled SQL, as written, with these CTEs in place of their relations.

    Raises SqlglotError for SQL that cannot be parsed.
    """
    sql = str(node.raw["compiled_code"]).strip().removesuffix(";")
    tables = sqlglot.parse_one(sql, dialect="snowflake").find_all(exp.Table)
    found = [(table, ctes[name]) for table in tables if (name := name_of(table)) and name in ctes]
    for table, cte in sorted(found, key=lambda pair: -pair[0].this.meta["start"]):
        start, end = table.parts[0].meta["start"], table.this.meta["end"] + 1
        alias = "" if table.alias else f" as {table.this.sql('snowflake')}"
        sql = f"{sql[:start]}{cte}{alias}{sql[end:]}"
    return sql


def worst_level(test: Node) -> int:
    return FAILS if test.config["severity"].lower() == "error" else WARNS


def data_test(test: Node, sql: str) -> str:
    """Build a query whose one row says whether the test passes, warns or fails."""
    config = test.config
    limits = {FAILS: config["error_if"], WARNS: config["warn_if"]}
    cases = (f"when {config['fail_calc']} {limits[n]} then {n}" for n in limits if n <= worst_level(test))
    limit = "" if config.get("limit") is None else f"limit {config['limit']}"
    level = f"case {' '.join(cases)} else {PASSES} end"
    return f"select {level} as dex_level, 0 as dex_hash from (\n{sql}\n{limit}) dex_test"


def build_check(node: Node, cte: str) -> str:
    """Build a query, shaped like a data test, that stands in for creating the node's table.

    The query computes every column, as CREATE TABLE does, and fails where a constraint would.
    """
    is_enforced = (node.config.get("contract") or {}).get("enforced")
    required = [
        quote(column["name"]) if column.get("quote") else column["name"]
        for column in (node.raw.get("columns") or {}).values()
        if is_enforced and any(rule["type"] == "not_null" for rule in column.get("constraints") or ())
    ]
    broken = " or ".join(f"count({name}) < count(*)" for name in required) or "false"
    # Only a result that is returned is sure to be computed.
    return f"select iff({broken}, {FAILS}, {PASSES}) as dex_level, hash_agg(*) as dex_hash from {cte}"


def combine(ctes: Mapping[str, str], checks: Sequence[str]) -> str:
    """Combine all checks in one statement, so that the model is computed once. Each row starts with (number, level)."""
    each = (f"select {n} as test, * from ({check}) dex_result" for n, check in enumerate(checks))
    defined = ", ".join(f"{name} as (\n{sql}\n)" for name, sql in ctes.items())
    return f"with {defined}\n" + "\nunion all\n".join(each)


def count_differences(first: str, second: str) -> str:
    """Build a query that counts the distinct rows that two queries do not return equally often."""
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
    counterparts: dict[Key, Key]
    """Maps each defect of the model to the same defect in `query`."""

    def sql(self, key: Key | None) -> str:
        return (
            f"{self.before}{self.query.mutant(self.counterparts[key]) if key else self.query.sql}{self.after}"
        )


def differs(rows: Sequence[Sequence[Any]]) -> bool:
    """True if a unit test's actual rows differ from its expected rows. The last column labels each row as either."""
    actual, expected = (
        Counter(repr(row[:-1]) for row in rows if row[-1] == side) for side in ("actual", "expected")
    )
    return actual != expected
