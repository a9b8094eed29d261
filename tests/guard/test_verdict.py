"""What a verdict says about a request that passes."""

import pytest

from airflow_dex.guard import Sources, WarehouseChange, check

SIZE = ("WAREHOUSE_SIZE", "X-Large")


@pytest.mark.parametrize(
    ("sql", "field", "expected"),
    [
        ("-- nothing", "statements", 0),
        ("begin; select 1 ->> select 2; begin select 1; end; commit;", "statements", 4),
        ("select 1", "warehouses", (None,)),
        ("use warehouse xl; select 1", "warehouses", ("XL",)),
        ("select 1; use warehouse xl; select 1; use warehouse xs", "warehouses", (None, "XL")),
        ("begin if (a) then use warehouse xl; end if; end", "warehouses", (None, "XL")),
        ("use warehouse xl; select 1; use warehouse xs", "leaves_warehouse", "XS"),
        ("select 1", "leaves_warehouse", None),
        ("call p()", "runs_code", True),
        ("begin select 1; end", "runs_code", True),
        ("execute immediate 'select 1'", "runs_code", True),
        ("create procedure p() returns int as begin call q(); end", "runs_code", False),
        ("begin; insert into t values (1)", "transaction", "begin"),
        ("begin; create table t (a int)", "transaction", "end"),
        ("begin; rollback", "transaction", "end"),
        ("alter session set autocommit = false", "transaction", "end"),
        ("select 1", "transaction", None),
        ("alter session set autocommit = false", "autocommit", False),
        ("alter session unset autocommit", "autocommit", True),
        ("merge into t using u on a when matched then delete", "writes_rows", True),
        ("create table t as select 1", "writes_rows", False),
        ("alter session set query_tag = 'it''s'", "query_tag", "it's"),
        ("alter session unset timezone, query_tag", "query_tag", ""),
        ("alter session set timezone = 'UTC'", "query_tag", None),
        ("alter table t cluster by (a)", "outside_spend", {"clustering"}),
        ("select * from t", "explainable", True),
        ("insert into t select * from u", "explainable", True),
        ("create table t as (select * from u)", "explainable", True),
        ("update t set a = 1", "explainable", True),
        ("insert into t values (1)", "explainable", False),
        ("create view v as select * from u", "explainable", False),
        ("select * from table(result_scan(-1))", "explainable", False),
        ("select * from information_schema.tables", "explainable", False),
        ("select * from t; select * from u", "explainable", False),
        (
            "create temp table t (a int); create view x.v as select 1",
            "creates",
            (("D", "S", "T"), ("D", "X", "V")),
        ),
        ("create table t (a int); alter table t rename to u", "creates", (("D", "S", "U"),)),
        ("create table t (a int); drop table t", "creates", ()),
        ("create table if not exists t (a int)", "creates", ()),
    ],
)
def test_field(sql, field, expected):
    verdict = check(sql, "write", warehouses=("XS", "XL"), sources=Sources((), "D", "S"))
    assert getattr(verdict, field) == expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select * from d.s.t join u", True),
        ("select * from s.t", True),
        ("create table t as with c as (select * from d.s.u join d..v) select * from c", False),
    ],
)
def test_whether_the_session_completes_a_name(sql, expected):
    assert check(sql, "write", sources=Sources((), "D", "S"), collects=True).reads_short_name == expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (
            "alter warehouse if exists xs set warehouse_size = 'X-Large' auto_suspend = null",
            WarehouseChange("XS", (SIZE, ("AUTO_SUSPEND", None))),
        ),
        ("alter warehouse set warehouse_size = 'X-Large'", WarehouseChange(None, (SIZE,))),
        ("alter warehouse xs unset auto_suspend", WarehouseChange("XS", (("AUTO_SUSPEND", None),))),
        ("alter warehouse resume if suspended", WarehouseChange(None, resumes=True)),
        ("use warehouse xl; alter warehouse suspend", WarehouseChange("XL")),
        ("execute immediate 'alter warehouse xl resume'", WarehouseChange("XL", resumes=True)),
        (
            "create or replace warehouse xs warehouse_size = 'X-Large'",
            WarehouseChange("XS", (SIZE,), resumes=True, creates=True),
        ),
    ],
)
def test_warehouse_change(sql, expected):
    assert check(sql, "write", warehouses=("XS", "XL"), allow=["warehouses"]).warehouse_changes == (expected,)
