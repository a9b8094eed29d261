import pytest
from airflow.providers.snowflake.transfers.copy_into_snowflake import CopyFromExternalStageToSnowflakeOperator

from tests.sandbox.support import XS, fails


@pytest.fixture(autouse=True)
def landing(sandbox, sql):
    sql("create table t (id int, note text)", "create stage landing url = 's3://bucket/in/'")
    sandbox.stage_file("landing", "2026-01-01/a--1.csv", 'id,note\n1,"x, y"\n2,\n')
    sandbox.stage_file("landing", "2026-01-02/b.csv", "3|z\n")


def test_list_needs_no_warehouse(sandbox, sql):
    assert [row[:2] for row in sql("list @analytics.public.landing/2026-01-02")] == [
        ("s3://bucket/in/2026-01-02/b.csv", 4)
    ]
    assert len(sql("list @landing/2026-01-01/a--1")) == len(sql("ls @landing pattern = '.*b[.]csv'")) == 1
    assert sql("list @landing/2026-01-01/a--2") == []
    assert sandbox.billed_seconds(XS) == 0


def test_the_stock_operator_loads_each_file_once(sandbox, sql, monkeypatch):
    for name, value in sandbox.env.items():
        monkeypatch.setenv(name, value)
    operator = CopyFromExternalStageToSnowflakeOperator(
        task_id="load",
        table="t",
        stage="landing",
        prefix="2026-01-01/",
        file_format="(type = 'CSV', skip_header = 1, field_optionally_enclosed_by = '\"')",
    )
    operator.execute({})
    operator.execute({})
    assert sandbox.billed_seconds(XS) >= 60
    assert sql("select * from t") == [(1, "x, y"), (2, None)]


def test_a_rollback_a_truncate_or_force_lets_a_file_load_again(sql):
    copy = "copy into t (id, note) from @landing/2026-01-02/ files = ('b.csv') file_format = pipes"
    sql("create file format pipes type = csv field_delimiter = '|'", "begin", copy, "rollback")
    assert sql(copy, "select * from t") == [(3, "z")]
    assert sql("truncate table t", copy, f"{copy} force = true", "select count(*) from t") == [(2,)]


@pytest.mark.parametrize(
    ("rest", "code"),
    [
        ("@landing/2026-01-02", 100080),
        ("@landing files = ('absent.csv')", 100112),
        ("@absent", 2003),
        ("@landing file_format = (type = json)", 2),
        ("@landing on_error = continue", 2),
    ],
)
def test_a_failed_copy_loads_nothing(sql, rest, code):
    with fails(code):
        sql(f"copy into t from {rest}")
    assert sql("select * from t") == []


def test_a_dropped_stage_is_gone(sql):
    sql("drop stage landing", "drop stage if exists landing")
    with fails(2003):
        sql("list @landing")
