from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from tests.sandbox.support import TPCH, fails, rows

TYPES = "i int, n number(6, 2), f float, s varchar, b boolean, x binary, d date, t time, ts timestamp, tz timestamp_ltz"
VALUES = (
    *(
        -1,
        Decimal("12.50"),
        0.25,
        "it's \\ ? :1 $a\n",
        True,
        b"\0\xff",
        date(1969, 7, 20),
        time(1, 2, 3, 4000),
    ),
    *(datetime(1960, 1, 2, 3, 4, 5, 250000), datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC)),
)


@pytest.mark.parametrize(
    ("style", "marks"),
    [("qmark", ["?"] * 10), ("numeric", [f":{n}" for n in range(1, 11)]), ("pyformat", ["%s"] * 10)],
)
def test_values_and_nulls_round_trip_in_every_bind_style(sandbox, style, marks):
    cursor, nulls = sandbox.connect(paramstyle=style).cursor(), (None,) * 10
    insert = f"insert into t values ({', '.join(marks)})"
    cursor.execute(f"create table t ({TYPES})")
    assert cursor.execute(insert, VALUES).rowcount == 1
    assert cursor.executemany(insert, [VALUES, nulls]).rowcount == 2
    assert cursor.execute("select * from t order by i").fetchall() == [VALUES, VALUES, nulls]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (f"select sum(l_quantity), count(*) from {TPCH}.lineitem where l_orderkey = 1", [(Decimal(145), 6)]),
        ("""select parse_json('{"a": [1, 2]}'):a[1]::int""", [(2,)]),
        ("with c as (select 1 a) select c.a, d.a from (c), ((c)) d", [(1, 1)]),
        (
            "select width_bucket(column1, 0, 10, 5) from values (-9), (0), (2), (99), (null)",
            [(0,), (1,), (2,), (6,), (None,)],
        ),
        ("select value::int from table(flatten(input => [1, 2]))", [(1,), (2,)]),
        ("select $2 from values (1, 'a')", [("a",)]),
        ("select current_date = current_timestamp()::date", [(True,)]),
        (f"with region as (select * from {TPCH}.region limit 1) select count(*) from region", [(1,)]),
        ("with r (n) as (select 1 union all select n + 1 from r where n < 3) select max(n) from r", [(3,)]),
        (f"select max({TPCH}.region.r_regionkey) from identifier('{TPCH}.region')", [(4,)]),
    ],
)
def test_queries(sql, query, expected):
    assert sql(query) == expected


def test_columns_are_named_as_in_snowflake(sandbox, connection):
    described = connection.cursor().describe(f'select count(*), 1 a, 2 "b" from {TPCH}.region')
    assert [column.name for column in described] == ["COUNT(*)", "A", "b"]
    assert sandbox.statements()[-1].warehouse is None


def test_merge_counts_each_action(connection, sql):
    sql("create table t as select * from values (1, 0), (2, 0) v (k, v)")
    merge = """merge into t using (select * from values (1), (2), (3), (4)) s on t.k = s.column1
               when matched and k = 1 then delete when matched then update set t.v = 9
               when not matched then insert (k, v) values (s.column1, 1)"""
    assert rows(connection, merge) == [
        {"number of rows inserted": 2, "number of rows updated": 1, "number of rows deleted": 1}
    ]
    assert sql("select * from t order by k") == [(2, 9), (3, 1), (4, 1)]


def test_a_temporary_table_hides_a_table_from_its_own_session_only(sql, other):
    sql("create table t as select 1 a", "create temporary table analytics.public.t as select 2 a")
    assert (sql("select * from t"), other("select * from t")) == ([(2,)], [(1,)])
    assert sql("drop table t", "select * from t") == [(1,)]


def test_clone_like_swap_and_rename(sql):
    sql("create table a (n int default 7, m int)", "insert into a (m) values (1)")
    sql(
        "create transient table b clone a copy grants",
        "create table c like a",
        "insert into b (m) values (2)",
    )
    sql("create view v as select * from a", "alter table a swap with b", "alter table b rename to d")
    tables = [sql(f"select * from {name} order by m") for name in "vcd"]
    assert tables == [[(7, 1), (7, 2)], [], [(7, 1)]]


def test_altering_columns_keeps_the_rows(connection, sql):
    sql("create table t (a int, b varchar(1), c int)", "insert into t values (1, 'x', 2)")
    with fails(100078):
        sql("update t set b = 'xy'")
    sql(
        "alter table t alter b set data type varchar(2)",
        "update t set b = 'xy'",
        "alter table t drop column c",
    )
    sql("alter table t add column d int default 5, e date", "alter table t rename column a to z")
    assert rows(connection, "select * from t") == [{"Z": 1, "B": "xy", "D": 5, "E": None}]


def test_a_wait_in_a_view_is_paid_by_each_reader(sandbox, sql):
    sql("create view v as select 1 a where system$wait(0.2) is not null", "create table t as select * from v")
    last = sandbox.statements()[-1]
    assert last.ended - last.started >= 0.2


@pytest.mark.parametrize(
    "statement",
    [
        "grant select on table t to role transformer with grant option",
        "create stream s on table t",
        "create materialized view m as select * from t",
        "put file://data.csv @%t",
        "alter table t set tag a = 'b'",
        "alter table t add constraint k unique (a)",
        "create table u (a int) change_tracking = true",
        "alter session set week_start = 1",
        "alter warehouse transforming_xs set tag a = 'b'",
        "select 1 ->> delete from t",
        "select system$pipe_status('k')",
        "select * from t at (offset => -60)",
        "select * from information_schema.load_history",
        "select * from table(information_schema.login_history())",
        "begin if (true) then delete from t; end if; end",
        "explain select 1",
    ],
)
def test_what_is_not_modelled_is_rejected(sql, statement):
    with fails(2, "does not model"):
        sql("create table t (a int)", statement)


@pytest.mark.parametrize(
    ("statement", "code"),
    [
        ("select from where", 1003),
        ("select 'open", 1003),
        ("-- nothing", 900),
        ("select nope", 904),
        ("select * from nope", 2003),
        ("select $nope", 2211),
        ("select ?", 2049),
        ("select 1 / 0", 100051),
        ("use warehouse nope", 2043),
        ("show objects in analytics.nope", 2043),
        ("create schema public", 2002),
        (f"delete from {TPCH}.orders", 3001),
        (f"drop table {TPCH}.orders", 3001),
        ("alter session set statement_timeout_in_seconds = 604801", 1008),
        ("alter session set statement_timeout_in_seconds = 1.5", 1008),
        (f"alter session set query_tag = '{'x' * 2001}'", 1008),
        ("alter warehouse transforming_xs set warehouse_size = huge", 1008),
    ],
    ids=lambda value: str(value)[:60],
)
def test_errors_have_snowflakes_codes(sql, statement, code):
    with fails(code):
        sql(statement)


def test_sql_cannot_read_the_hosts_files(sandbox, sql):
    with fails(100000, "disabled"):
        sql(f"select * from read_parquet('{sandbox.data_directory}/region.parquet')")
