from contextlib import contextmanager

import pytest
from snowflake.connector import DictCursor
from snowflake.connector.errors import DatabaseError

from tests.support.programs import until

XS, XL = "TRANSFORMING_XS", "TRANSFORMING_XL"
TPCH = "snowflake_sample_data.tpch_sf1"
#: Hours of real work for DuckDB.
ENDLESS = f"""select count(*) n from {TPCH}.lineitem a, {TPCH}.lineitem b, {TPCH}.orders
              where a.l_comment || o_comment < b.l_comment || o_clerk"""


@contextmanager
def fails(code, match=None):
    with pytest.raises(DatabaseError, match=match) as caught:
        yield
    assert caught.value.errno == code, caught.value


def rows(connection, statement):
    return connection.cursor(DictCursor).execute(statement).fetchall()


def warehouse(connection, name=XS):
    return rows(connection, f"show warehouses like '{name}'")[0]


def record(sandbox, query_id):
    return next(each for each in sandbox.statements() if each.query_id == query_id)


def start(sandbox, connection, statement):
    """Submits a statement, and returns its id once it is on a warehouse."""
    query_id = connection.cursor().execute_async(statement)["queryId"]
    until(lambda: record(sandbox, query_id).warehouse)
    return query_id


def ended(sandbox, query_id):
    until(lambda: record(sandbox, query_id).ended)
    return record(sandbox, query_id)
