import gzip
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from snowflake.connector.pandas_tools import write_pandas

from tests.sandbox.support import XS, fails


@pytest.fixture
def csv(tmp_path):
    (tmp_path / "a.csv").write_text("1,x\n2,y\n")
    return tmp_path / "a.csv"


@pytest.mark.parametrize("stage", ["@named", "@analytics.public.temp", "@~"])
def test_a_file_goes_up_and_comes_down_without_a_warehouse(sandbox, sql, csv, tmp_path, stage):
    sql("create stage named", "create temporary stage temp")
    assert sql(f"put file://{tmp_path}/*.csv {stage}/In")[0][6] == "UPLOADED"
    assert sql(f"list {stage}")[0][0].endswith("In/a.csv.gz")
    assert sql(f"get {stage}/In 'file://{tmp_path}'")[0][2] == "DOWNLOADED"
    assert gzip.decompress((tmp_path / "a.csv.gz").read_bytes()) == csv.read_bytes()
    assert sql(f"remove {stage}/In", f"list {stage}") == []
    assert sandbox.billed_seconds(XS) == 0


def test_a_temporary_stage_is_its_sessions_and_a_users_stage_its_users(sandbox, sql, other, csv):
    sql("create temp stage s", f"put file://{csv} @~ auto_compress = false")
    with fails(2003):
        other("list @s")
    assert [row[0] for row in other("list @~")] == ["a.csv"]
    assert sandbox.connect(user="AIRFLOW").cursor().execute("list @~").fetchall() == []


@pytest.mark.parametrize(("stage", "code"), [("@absent", 2003), ("@outside", 91003), ("@~/../up", 2)])
def test_a_put_needs_a_place_in_an_internal_stage(sql, csv, stage, code):
    with fails(code):
        sql("create stage outside url = 's3://bucket/'", f"put file://{csv} {stage}")


def test_copy_transforms_and_purges(sql, csv):
    sql("create table t (note text, id int)", f"put file://{csv} @~")
    sql("copy into t from (select $2 || '$1', $1::int + 1 from @~) purge = true")
    assert sql("select * from t") == [("x$1", 2), ("y$1", 3)]
    assert sql("list @~") == []


def test_write_pandas_creates_appends_and_overwrites(connection, sql):
    row = (1, "a", 0.5, True, Decimal("1.25"), date(2026, 1, 2), datetime(2026, 1, 2, 3), b"\x00")
    frame = pd.DataFrame([row, row], columns=["id", 'a "b"', "F", "B", "N", "D", "TS", "RAW"])
    options = {"use_logical_type": True, "chunk_size": 1}
    assert write_pandas(connection, frame, "T", auto_create_table=True, **options)[:3] == (True, 2, 2)
    write_pandas(connection, frame, "T", database="ANALYTICS", schema="PUBLIC", **options)
    assert sql("select * from t") == [row] * 4
    write_pandas(connection, frame, "T", overwrite=True, **options)
    assert sql("select * from t") == [row] * 2
    write_pandas(connection, pd.DataFrame({"X": ["a", None]}), "T", auto_create_table=True, overwrite=True)
    assert sql("select * from t") == [("a",), (None,)]


def test_many_binds_go_through_a_stage(sandbox):
    connection = sandbox.connect(
        paramstyle="qmark", session_parameters={"CLIENT_STAGE_ARRAY_BINDING_THRESHOLD": 4}
    )
    rows = [
        (1, 'a,"b"\n', date(2026, 1, 2), datetime(2026, 1, 2, 3)),
        (None, "", None, None),
        (3, None, None, None),
    ]
    cursor = connection.cursor().execute("create table t (id int, note text, d date, ts timestamp_ntz)")
    cursor.executemany("insert into t values (?, ?, ?, ?)", rows)
    assert cursor.execute("select * from t").fetchall() == rows
    assert any(each.sql.startswith("PUT") for each in sandbox.statements())


def test_parquet_is_loaded_by_name_or_as_one_variant(sql, tmp_path):
    pq.write_table(pa.table({"note": ["a"], "id": [1]}), tmp_path / "f")
    sql("create stage s file_format = (type = parquet)", f"put file://{tmp_path}/f @s")
    sql("create table t (id int, note text, absent int)", "create table v (v variant)")
    with fails(2019):
        sql("copy into t from @s")
    sql("copy into t from @s match_by_column_name = case_insensitive", "copy into v from @s")
    assert sql("select t.*, v:note::text from t, v") == [(1, "a", None, "a")]


def test_adbc_puts_a_file(adbc, sql, csv):
    with adbc.cursor() as cursor:
        cursor.execute(f"put file://{csv} @~")
    assert sql("create table t (id int, note text)", "copy into t from @~", "select * from t") == [
        (1, "x"),
        (2, "y"),
    ]
