import pytest

from tests.sandbox.support import fails


@pytest.fixture(autouse=True)
def relations(sql):
    sql("create table t as select 1 a", "create view v as select 2 a", "create temp table tmp (a int)")


@pytest.mark.parametrize("start", ["alter view", "alter table", "alter table if exists"])
def test_either_alter_renames_a_view(sql, start):
    assert sql(f"{start} v rename to w", "select * from w") == [(2,)]
    assert [row[1] for row in sql("show views")] == ["W"]


@pytest.mark.parametrize(
    ("statement", "code"),
    [
        ("alter table absent rename to x", 2003),
        ("alter view absent rename to x", 2003),
        ("alter view t rename to x", 2203),
        ("alter table t rename to v", 2002),
        ("alter view v rename to t", 2002),
        ("alter table t rename to t", 2002),
        ("alter table t rename to absent.x", 2003),
        ("alter table t swap with absent", 2003),
        ("alter table absent swap with t", 2003),
        ("alter table t swap with v", 2203),
        ("alter table v swap with t", 2203),
        ("alter table t swap with tmp", 1486),
        ("alter view v swap with v", 1003),
        ("create or replace table v (a int)", 1998),
        ("create or replace table v as select 3 a", 1998),
        ("create or replace view t as select 3 a", 1998),
    ],
)
def test_a_refusal_changes_nothing(sql, statement, code):
    with fails(code):
        sql(statement)
    assert sql("select t.a, v.a from t, v") == [(1, 2)]
