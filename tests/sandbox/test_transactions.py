import threading

import pytest

from tests.sandbox.support import ENDLESS, ended, fails, start
from tests.support.programs import until

READ = "select a from t order by a"


@pytest.fixture(autouse=True)
def table(sql):
    sql("create table t (a int not null)", "insert into t values (1)")


@pytest.mark.parametrize(
    ("write", "after"),
    [
        ("insert into t values (2)", [(1,), (2,)]),
        ("insert overwrite into t select a + 5 from t", [(6,)]),
        ("update t set t.a = 3", [(3,)]),
        ("delete from t", []),
        ("truncate table t", []),
        ("merge into t using (select 1 b) on a = b when matched then update set a = 4", [(4,)]),
    ],
)
@pytest.mark.parametrize("opening", ["begin", "alter session set autocommit = false"])
def test_a_write_is_private_until_it_commits(sql, other, opening, write, after):
    assert sql(opening, write, READ) == after
    assert other(READ) == sql("rollback", READ) == [(1,)]
    sql(opening, write, "commit")
    assert other(READ) == after


@pytest.mark.parametrize(
    ("statement", "commits"),
    [
        ("create temporary table u (a int)", True),
        ("drop table if exists u", True),
        ("alter warehouse set auto_suspend = 5", True),
        ("alter session set autocommit = true", True),
        ("alter session set query_tag = 'x'", False),
        ("use warehouse transforming_xl", False),
        ("show tables", False),
    ],
)
def test_what_commits_an_open_transaction(sql, statement, commits):
    assert sql("begin", "delete from t", statement, "rollback", READ) == ([] if commits else [(1,)])


def test_a_failed_or_killed_statement_leaves_the_transaction_open(sandbox, connection, sql, other):
    sql("begin", "update t set a = 2")
    with fails(100072):
        sql("insert into t values (7), (null)")
    connection.cursor().abort_query(
        query_id := start(sandbox, connection, f"insert overwrite into t {ENDLESS}")
    )
    assert ended(sandbox, query_id).error_code == 604
    sql("insert into t values (3)", "commit")
    assert other(READ) == [(2,), (3,)]


def test_logout_rolls_back(connection, sql, other):
    sql("begin", "delete from t")
    connection.close()
    assert other("update t set a = a + 1", READ) == [(2,)]


def test_a_writer_waits_for_the_lock_and_sees_what_was_committed(sandbox, sql):
    sql("begin", "update t set a = a + 1")
    second = sandbox.connect()
    query_id = start(sandbox, second, "update t set a = a * 10")
    until(lambda: second.get_query_status(query_id).name == "BLOCKED")
    sql("commit")
    assert ended(sandbox, query_id).error_code is None
    assert sql(READ) == [(20,)]


def test_a_lock_wait_ends_at_lock_timeout(sql, other):
    sql("begin", "delete from t")
    with fails(625):
        other("alter session set lock_timeout = 0", "delete from t")


def test_an_insert_neither_waits_nor_is_lost(sql, other):
    sql("begin", "update t set a = 2")
    other("insert into t values (9)")
    assert sql(READ) == sql("commit", READ) == [(2,), (9,)]


def test_racing_writers_lose_nothing(sandbox, sql):
    def work(cursor):
        for _ in range(10):
            cursor.execute("update t set a = a + 1 where a > 0")
            cursor.execute("insert into t values (0)")

    threads = [threading.Thread(target=work, args=(sandbox.connect().cursor(),)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sql("select max(a), count(*) from t") == [(41, 41)]
