"""Public Snowflake SQL: sqlfluff's fixtures and the TPC-H queries."""

import logging
import re
from pathlib import Path

import pytest
import sqlglot
from sqlglot import exp

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import OUTSIDE_SPEND, Sources, check, relations, split

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the public SQL in ../shared/data is absent")

READS = re.compile(r"[(\s]*(select|with|show|desc|explain|set|unset|use|alter\s+session)\b", re.IGNORECASE)
# These start like a query, but one cancels a task's runs and the other runs a procedure.
NOT_READS = re.compile(r"SYSTEM\$USER_TASK_CANCEL_ONGOING_EXECUTIONS|AS PROCEDURE")


@pytest.fixture(scope="module")
def statements():
    found = [sql for path in sorted(DATA.rglob("*.sql")) for sql in split(path.read_text())]
    assert len(found) > 500
    return found


def passes(sql, access, **options):
    try:
        check(sql, access, **options)
    except DexRefusal:
        return False
    return True


def test_read_access_admits_the_reads_and_nothing_else(statements):
    wrong = [s for s in statements if passes(s, "read") != bool(READS.match(s) and not NOT_READS.search(s))]
    assert wrong == []


def test_write_access_admits_every_statement_and_file(statements):
    files = [path.read_text() for path in DATA.rglob("*.sql")]
    assert [sql for sql in statements + files if not passes(sql, "write", allow=OUTSIDE_SPEND)] == []


def test_a_list_of_what_a_statement_reads_admits_it(statements):
    def admitted(sql):
        sources = Sources((("NONE",), *relations(sql, "D", "S")), "D", "S")
        return passes(sql, "write", allow=OUTSIDE_SPEND, sources=sources)

    assert [sql for sql in statements if not admitted(sql)] == []


def test_the_relations_of_a_query_are_those_that_sqlglot_finds(statements, caplog):
    caplog.set_level(logging.ERROR, "sqlglot")
    compared = 0
    for sql in statements:
        try:
            tree = sqlglot.parse_one(sql, dialect="snowflake")
        except sqlglot.errors.SqlglotError:
            continue
        if isinstance(tree, exp.Query):
            tables = {t.name.upper() for t in tree.find_all(exp.Table) if isinstance(t.this, exp.Identifier)}
            ctes = {cte.alias.upper() for cte in tree.find_all(exp.CTE)}
            assert {name[-1].upper() for name in relations(sql, "D", "S")} == tables - ctes - {"DUAL"}, sql
            compared += 1
    assert compared > 100
